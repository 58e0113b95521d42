"""Python's comparison operators on tensors, as calls of built-in ops."""

import math
import operator
from collections.abc import Callable
from typing import Any

from shaderloom.runtime.formats import Dtype

Comparison = Callable[[Any, Any], Any]

#: The built-in op for each operator.
OPS: dict[Comparison, str] = {
    operator.eq: "equal",
    operator.ne: "not_equal",
    operator.lt: "less",
    operator.le: "less_equal",
    operator.gt: "greater",
    operator.ge: "greater_equal",
}


def whole_operand(compare: Comparison, number: float, dtype: Dtype) -> int | None:
    """A value of an integer or bool dtype that compares with each element as `number` does.

    It is None where every element gives the same answer, as they do for `== 2.5`.
    """
    least, most = dtype.bounds
    if not least <= number <= most:  # or it is NaN
        return None
    if compare in (operator.eq, operator.ne):
        return int(number) if number == int(number) else None
    return math.ceil(number) if compare in (operator.lt, operator.ge) else math.floor(number)
