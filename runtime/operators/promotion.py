"""The dtype in which an operator computes: NumPy's, narrowed to those that a device has."""

import math
from typing import Any

import numpy as np

from shaderloom.runtime import formats
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES, Array, Dtype

#: The kinds of dtype. Each holds the values of those before it.
KINDS = ("bool", "integer", "float")

_BY_NUMPY_NAME = {record.host.partition(":")[2]: name for name, record in DTYPES.items()}
_NARROWED = {"float64": "f32", "int16": "i32"}


def of_tensors(a: str, b: str) -> str:
    if a == b or b == "bool":
        return a
    if a == "bool":
        return b
    if "bf16" in (a, b):
        return "f32"
    name = np.promote_types(DTYPES[a].numpy, DTYPES[b].numpy).name
    if found := _BY_NUMPY_NAME.get(name) or _NARROWED.get(name):
        return found
    raise Error(f"no dtype holds every value of both {a} and {b}: convert one with ops.cast")


def with_number(dtype: str, kind: type | None) -> str:
    """A number takes the tensor's dtype, unless that is of a lower kind. None is for any number."""
    if kind is float and DTYPES[dtype].kind != "float":
        return "f32"
    return "i32" if kind is int and dtype == "bool" else dtype


def with_array(dtype: str, array: Array) -> str:
    """An array of a type that no device has is narrowed first."""
    own = _BY_NUMPY_NAME.get(array.dtype.type.__name__)
    if own is None and dtype == "u32" and formats.kind_of(array) == "integer":
        return dtype
    return of_tensors(dtype, own or formats.natural_dtype(array))


def whole_operand(sign: str, number: Any, dtype: Dtype) -> int | None:
    """A value of an integer or bool dtype that compares with each element as `number` does.

    It is None where every element gives the same answer, as they do for `== 2.5`.
    """
    least, most = dtype.bounds
    if not least <= number <= most:  # or it is NaN
        return None
    if sign in ("==", "!="):
        return int(number) if number == int(number) else None
    whole: int = math.ceil(number) if sign in ("<", ">=") else math.floor(number)
    return whole
