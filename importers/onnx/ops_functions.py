"""The less common elementwise ops. Those made of several steps are fused again in the graph."""

from collections.abc import Callable
from functools import reduce
from typing import Literal

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.nodes import Value

from .model import Node, numpy_dtype
from .table import Flag, maps
from .terms import INT64, STORED, Need, Term, cast

_PLAIN: dict[str, Callable[..., Value]] = {
    "Acos": ops.acos,
    "Acosh": ops.acosh,
    "Asin": ops.asin,
    "Asinh": ops.asinh,
    "Atan": ops.atan,
    "Atanh": ops.atanh,
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseNot": ops.bitwise_not,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
    "Cosh": ops.cosh,
    "Expm1": ops.expm1,
    "Log1p": ops.log1p,
    "Round": ops.round,
    "Sinh": ops.sinh,
    "Softplus": ops.softplus,
    "Tan": ops.tan,
    "Xor": ops.not_equal,
}


@maps("PRelu")
def _prelu(x: Term, slope: Term) -> Value:
    if x.dtype.kind == "f" and slope.constant is not None and np.isfinite(slope.constant).all():
        # With no comparison among its steps, the product before it can run them.
        return ops.add(ops.mul(ops.minimum(x.value, 0), slope.value), ops.relu(x.value))
    return ops.where(ops.less(x.value, 0), ops.mul(x.value, slope.value), x.value)


@maps(*_PLAIN)
def _plain(*inputs: Term, node: Node) -> Value:
    return _PLAIN[node.op](*(term.value for term in inputs))


@maps("Sum", "Mean")
def _sum(*inputs: Term, node: Node) -> Value:
    values = [term.value for term in inputs]
    if len(values) == 1 or (len(values) == 2 and node.op == "Sum"):
        return reduce(ops.add, values)
    total = reduce(ops.add, (cast(value, "f32") for value in values))
    return cast(total if node.op == "Sum" else ops.div(total, len(values)), values[0].dtype)


@maps("Sign")
def _sign(x: Term) -> Value:
    if x.dtype.kind != "f":
        return ops.clip(x.value, low=-1.0 if x.dtype.kind == "i" else 0.0, high=1.0)
    return ops.where(ops.greater(x.value, 0), 1, ops.where(ops.less(x.value, 0), -1, x.value))


@maps("IsInf")
def _is_inf(x: Term, *, detect_negative: Flag = 1, detect_positive: Flag = 1) -> Value:
    value = cast(x.unrounded, "f32")
    if not detect_negative and not detect_positive:
        return ops.less(value, value)
    if detect_negative:
        value = ops.abs(value) if detect_positive else ops.neg(value)
    return ops.greater(value, float(np.finfo(np.float32).max))


@maps("BitShift")
def _bit_shift(x: Term, count: Term, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    if direction == "RIGHT" or x.dtype != INT64:
        return ops.shift(x.value, count.value, left=direction == "LEFT")
    # As a product, a result that needs more than the device's 32 bits is reported.
    kept = ops.logical_and(ops.greater_equal(count.value, 0), ops.less(count.value, 64))
    value = ops.where(kept, x.value, 0)
    power = ops.where(ops.equal(value, 0), 0, count.value)
    half = ops.floor_div(power, 2)
    value = ops.checked_mul(value, ops.checked_pow(2, half))
    return ops.checked_mul(value, ops.checked_pow(2, ops.sub(power, half)))


@maps("BitCast")
def _bit_cast(x: Term, *, to: Literal[1, 2, 3, 6, 12]) -> Term:  # f32, u8, i8, i32 and u32
    dtype = np.dtype(numpy_dtype(to))
    if dtype.itemsize != x.dtype.itemsize:
        raise Error(f"{x.dtype} and {dtype} differ in width")
    value = x.stored_as(STORED[x.dtype.name])
    if dtype.kind == "f" and x.dtype.kind != "f":
        value = ops.bitcast(cast(value, "i32"), "f32")
    elif dtype.kind != "f" and x.dtype.kind == "f":
        value = ops.bitcast(value, "i32")
    return Term(x.context, "", dtype, device=cast(value, STORED[dtype.name]), need=Need.EXACT)
