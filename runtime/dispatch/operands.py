"""A call's operands, as the user gives them. Eager calls and graphs share this."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES
from shaderloom.runtime.registry_v1 import Input, Op

from .launches import Dispatch

T = TypeVar("T")
U = TypeVar("U")

NUMBERS = (int, float, np.generic)


def gather(
    op: Op, inputs: Sequence[Any], adopt: Callable[[Input, Any], T]
) -> list[T | list[T] | None]:
    """Pass each argument, and each item of a variadic one, through `adopt`."""
    found: list[T | list[T] | None] = []
    for operand, given in zip(op.inputs, inputs, strict=True):
        if given is None:
            found.append(None)
        elif not operand.variadic:
            found.append(adopt(operand, given))
        elif isinstance(given, list | tuple) and given:
            found.append([adopt(operand, item) for item in given])
        else:
            raise Error(f"{op.name}: `{operand.name}` takes a list of one or more tensors")
    return found


def mapped(function: Callable[[T], U], given: T | list[T] | None) -> U | list[U] | None:
    if isinstance(given, list):
        return [function(item) for item in given]
    return None if given is None else function(given)


def flat(operands: Iterable[T | list[T] | None]) -> list[T]:
    found: list[T] = []
    for given in operands:
        if isinstance(given, list):
            found += given
        elif given is not None:
            found.append(given)
    return found


def scalar_dtype(op: Op, operand: Input, inputs: Sequence[Any]) -> str | None:
    """The dtype that a Python number takes as an operand: that of the tensors beside it."""
    if operand.dtype in DTYPES:
        return operand.dtype
    for other, given in zip(op.inputs, inputs, strict=True):
        for item in given if isinstance(given, list | tuple) else (given,):
            if other.dtype == operand.dtype and hasattr(item, "_apply"):
                return str(item.dtype)
    return None


def bound_to(dispatch: Dispatch, given: T | list[T] | None, item: int = 0) -> T | None:
    """What a binding takes. `item` is the binding's own."""
    return given[min(dispatch.item + item, len(given) - 1)] if isinstance(given, list) else given
