"""Conversions between dtypes."""

from typing import Literal

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES
from shaderloom.runtime.graph.nodes import Value

from .model import numpy_dtype
from .recording import converted
from .table import Flag, maps
from .terms import INT64, Term, cast

Rounding = Literal["up", "down", "nearest"]


@maps("Cast")
def _cast(
    x: Term,
    *,
    # f32, u8, i8, i32, i64, bool, f16, f64, u32 and bf16
    to: Literal[1, 2, 3, 6, 7, 9, 10, 11, 12, 16],
    saturate: Flag = 1,  # these two apply only to 8-bit floats
    round_mode: Rounding = "up",
) -> Value:
    dtype = np.dtype(numpy_dtype(to))
    if dtype == np.float64 and x.dtype.kind in "iu":
        raise Error("float64 tensors are not supported, except those made from narrower floats")
    stored, value = x.context.stored(dtype), x.unrounded
    if dtype == INT64 and value.dtype == "u32":
        return ops.require(signed := cast(value, "i32"), ops.greater_equal(signed, 0))
    if dtype == INT64 and value.dtype in ("f32", "bf16"):
        return ops.checked_cast(cast(value, "f32"))
    if stored in ("i8", "u8") and DTYPES[value.dtype].kind == "float":
        value = cast(value, "i32")  # past the range, ONNX Runtime and NumPy wrap around
    return x.context.cast(value, stored)


@maps("CastLike")
def _cast_like(x: Term, like: Term, *, saturate: Flag = 1, round_mode: Rounding = "up") -> Term:
    return converted(x, like.dtype)
