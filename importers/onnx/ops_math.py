"""Elementwise ops, products and reductions."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod
from typing import Any, Literal

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.graph.nodes import Value
from shaderloom.runtime.graph.symbols import symbols_in

from .model import Node, numpy_dtype
from .table import Flag, maps
from .terms import INT64, Term, cast, last_two_swapped, ranked

Op = Callable[..., Value]

_PLAIN: dict[str, Op] = {
    "And": ops.logical_and,
    "Ceil": ops.ceil,
    "Cos": ops.cos,
    "Equal": ops.equal,
    "Erf": ops.erf,
    "Exp": ops.exp,
    "Floor": ops.floor,
    "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal,
    "HardSwish": ops.hard_swish,
    "Identity": lambda x: x,
    "IsNaN": lambda x: ops.not_equal(x, x),
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
    "Log": ops.log,
    "Max": lambda *all_: reduce(ops.maximum, all_),
    "Min": lambda *all_: reduce(ops.minimum, all_),
    "Not": ops.logical_not,
    "Or": ops.logical_or,
    "Reciprocal": ops.reciprocal,
    "Relu": ops.relu,
    "Sigmoid": ops.sigmoid,
    "Sin": ops.sin,
    "Sqrt": ops.sqrt,
    "Tanh": ops.tanh,
    "Where": ops.where,
}
#: These can take an integer past 32 bits.
_GROWING: dict[str, Op] = {
    "Abs": ops.abs,
    "Add": ops.add,
    "Div": ops.div,
    "Mul": ops.mul,
    "Neg": ops.neg,
    "Sub": ops.sub,
}
_REDUCTIONS: dict[str, Op] = {
    "ReduceMax": ops.max,
    "ReduceMean": ops.mean,
    "ReduceMin": ops.min,
    "ReduceProd": ops.prod,
    "ReduceSum": ops.sum,
}
_EXACT_IN_F32 = 2**24


@maps(*_PLAIN)
def _plain(*inputs: Term, node: Node) -> Value:
    return _PLAIN[node.op](*(term.value for term in inputs))


@maps(*_GROWING)
def _growing(*inputs: Term, node: Node) -> Value:
    x = inputs[0]
    return x.context.checked(x.dtype, _GROWING[node.op], *(term.value for term in inputs))


@maps("Mod")
def _mod(a: Term, b: Term, *, fmod: Flag = 0) -> Value:
    return (ops.fmod if fmod else ops.mod)(a.value, b.value)


@maps("Pow")
def _pow(a: Term, b: Term) -> Value:
    base, power = a.value, b.value
    if base.dtype == power.dtype:
        return a.context.checked(a.dtype, ops.pow, base, power)
    power = cast(power, "f32")
    rough = ops.pow(cast(base, "f32"), power)
    if a.dtype.kind == "f":
        return cast(rough, base.dtype)
    # Truncating a power that came out as 7.9999 would give 7.
    exact = ops.pow(base, cast(power, "i32"))
    result = ops.where(ops.equal(power, ops.floor(power)), exact, cast(rough, "i32"))
    if a.dtype == INT64:
        a.context.overflows[result] = _past_i32(rough), a.context.label
    return result


def _past_i32(x: Value) -> Value:
    return ops.logical_or(ops.greater_equal(x, 2.0**31), ops.less(x, -(2.0**31)))


@maps("Cast")
def _cast(
    x: Term,
    *,
    to: Literal[1, 6, 7, 9, 10, 11],  # f32, i32, i64, bool, f16 and, for the host alone, f64
    saturate: Flag = 1,  # these two apply only to 8-bit floats
    round_mode: Literal["up", "down", "nearest"] = "up",
) -> Value:
    dtype = np.dtype(numpy_dtype(to))
    result = cast(x.value, x.context.stored(dtype))
    if dtype == INT64 and x.value.dtype == "f32":
        x.context.overflows[result] = _past_i32(x.value), x.context.label
    return result


@maps("LeakyRelu")
def _leaky_relu(x: Term, *, alpha: float = 0.01) -> Value:
    return ops.leaky_relu(x.value, alpha=alpha)


@maps("HardSigmoid")
def _hard_sigmoid(x: Term, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ops.hard_sigmoid(x.value, alpha=alpha, beta=beta)


@maps("Gelu")
def _gelu(x: Term, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return ops.gelu(x.value, approximate=approximate)


def as_attr(term: Term) -> float | None:
    """A constant of one element, if an f32 attr holds it exactly."""
    if term.constant is None or term.constant.size != 1 or not np.isfinite(term.item):
        return None
    return None if term.dtype.kind == "i" and abs(term.item) > _EXACT_IN_F32 else float(term.item)


@maps("Clip")
def _clip(x: Term, low: Term | None = None, high: Term | None = None) -> Value:
    bounds = {name: as_attr(term) for name, term in (("low", low), ("high", high)) if term}
    # In f16 a tiny bound, which keeps a divisor from zero, has to be raised as constants are.
    tiny = x.value.dtype == "f16" and any(n and abs(n) < 1e-7 for n in bounds.values())
    if None not in bounds.values() and not tiny:
        return ops.clip(x.value, **bounds)  # type: ignore[arg-type]
    result = ops.maximum(x.value, low.value) if low else x.value
    return ops.minimum(result, high.value) if high else result


def product(a: Term, left: Value, right: Value, transposed: bool = False) -> Value:
    """left @ right, where the kernel itself takes a transpose of `right`."""
    if right.rank and right.rank > 1 and right in a.context.permuted:
        swap = last_two_swapped(right.rank)
        if a.context.undoes(right, swap):
            right, transposed = a.context.permute(right, swap), not transposed
    return ops.matmul(left, right, transpose_b=transposed)


@maps("MatMul")
def _matmul(a: Term, b: Term) -> Value:
    row, column = a.value.rank == 1, b.value.rank == 1
    left = ops.unsqueeze(a.value, [0]) if row else a.value
    result = product(a, left, ops.unsqueeze(b.value, [1]) if column else b.value)
    return ops.squeeze(result, axes=[-2] * row + [-1] * column) if row or column else result


@maps("Gemm")
def _gemm(
    a: Term,
    b: Term,
    c: Term | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    left = ops.unsqueeze(a.value, [0]) if a.rank == 1 else a.value
    if transA and a.rank > 1:
        left = a.context.permute(left, last_two_swapped(a.rank))
    result = product(a, left, b.value, bool(transB))
    if a.rank == 1:
        result = ops.squeeze(result, axes=[0])
    if alpha != 1:
        result = ops.mul(result, alpha)
    if c is None or beta == 0:
        return result
    return ops.add(result, c.value if beta == 1 else ops.mul(c.value, beta))


@maps(*_REDUCTIONS)
def _reduce(
    x: Term,
    axes: Term | None = None,
    *,
    keepdims: Flag = 1,
    noop_with_empty_axes: Flag = 0,
    node: Node,
) -> Value:
    chosen = axes.listed if axes else []
    if not chosen and noop_with_empty_axes:
        return x.value
    context, value, rank = x.context, x.value, x.value.rank
    op = partial(_REDUCTIONS[node.op], axes=chosen, keepdims=bool(keepdims))
    if value.dtype == "bool":
        result = ops.greater(op(cast(value, "i32")), 0)
    elif value.dtype == "i32" and node.op == "ReduceMean":
        total = context.checked(INT64, partial(ops.sum, **op.keywords), value)
        result = ops.div(total, context.graph.host(_count, x.shape, chosen))
    elif node.op in ("ReduceMax", "ReduceMin") and not symbols_in(x.shape) and all(x.shape):
        result = op(value)  # only the extreme of nothing is past 32 bits
    else:
        result = context.checked(x.dtype, op, value)
    return ranked(result, rank if keepdims or rank is None else rank - (len(chosen) or rank))


def _count(shape: Sequence[int], axes: Sequence[int]) -> int:
    return prod([shape[axis] for axis in axes] or shape)


@maps("ArgMax", "ArgMin")
def _arg(
    x: Term, *, axis: int = 0, keepdims: Flag = 1, select_last_index: Flag = 0, node: Node
) -> Value:
    op: Any = ops.argmax if node.op == "ArgMax" else ops.argmin
    last = bool(select_last_index)
    result: Value = op(x.value, axis=axis, keepdims=bool(keepdims), select_last_index=last)
    return result


@maps("CumSum")
def _cumsum(x: Term, axis: Term, *, exclusive: Flag = 0, reverse: Flag = 0) -> Value:
    op = partial(ops.cumsum, axis=axis.item, exclusive=bool(exclusive), reverse=bool(reverse))
    return ranked(x.context.checked(x.dtype, op, x.value), x.value.rank)
