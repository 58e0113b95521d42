"""The functions and operators: their signatures, and their results on constants."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

from .types import BOOL, FLOAT, INT, INTS, STR

#: Each function's signatures, as argument types and then the result. `min` and `max` also take
#: any number of numbers.
FUNCTIONS: dict[str, list[tuple[str, ...]]] = {
    "abs": [(INT, INT), (FLOAT, FLOAT)],
    "all": [("list[bool]", BOOL)],
    "any": [("list[bool]", BOOL)],
    "broadcast_runs": [(INTS, INTS, INTS)],
    "ceil_div": [(INT, INT, INT)],
    "float": [(FLOAT, FLOAT)],
    "int": [(FLOAT, INT)],
    "len": [("list", INT)],
    "log2": [(INT, INT)],
    "max": [(INTS, INT)],
    "min": [(INTS, INT)],
    "nchw": [(INTS, INTS)],
    "prod": [(INTS, INT)],
    "range": [(INT, INTS), (INT, INT, INTS), (INT, INT, INT, INTS)],
    "round_up": [(INT, INT, INT)],
    "sorted": [(INTS, INTS)],
    "sqrt": [(FLOAT, FLOAT)],
    "strides": [(INTS, INTS)],
    "sum": [(INTS, INT)],
    "texels": [(INTS, STR, INTS)],
}

#: Operators whose results can grow without bound. Each becomes a call that checks its result.
CHECKED_OPERATORS: dict[type, str] = {ast.LShift: "shift_left", ast.Pow: "power"}
BIT_OPERATORS = (ast.LShift, ast.RShift, ast.BitAnd, ast.BitOr, ast.BitXor)


def _log2(number: int) -> int:
    if number < 1:
        raise ValueError("log2 of a number below 1")
    return number.bit_length() - 1


def _shift_left(number: int, count: int) -> int:
    return number << min(count, 64)  # any further shift is as surely past the limit


FOLDS: dict[Any, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.USub: operator.neg,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: _shift_left,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
    "ceil_div": lambda a, b: -(-a // b),
    "round_up": lambda a, b: -(-a // b) * b,
    "log2": _log2,
    "prod": math.prod,
    "sqrt": math.sqrt,
    **{fn.__name__: fn for fn in (abs, all, any, float, int, len, max, min, sum)},
}
