"""Reductions and running totals."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.nodes import Value
from shaderloom.runtime.graph.symbols import symbols_in

from .model import Node
from .table import Flag, maps
from .terms import INT64, Term, cast, ranked

Function = Callable[..., Value]

_REDUCTIONS: dict[str, Function] = {
    "ReduceMax": ops.max,
    "ReduceMean": ops.mean,
    "ReduceMin": ops.min,
    "ReduceProd": ops.prod,
    "ReduceSum": ops.sum,
}
_CHECKED_REDUCTIONS: dict[str, Function] = {
    "ReduceProd": ops.checked_prod,
    "ReduceSum": ops.checked_sum,
}
_NORMS = {"ReduceL1": "l1", "ReduceL2": "l2", "ReduceSumSquare": "squares"}
_LARGEST_F32 = float(np.finfo(np.float32).max)


@maps(*_REDUCTIONS, *_NORMS, "ReduceLogSumExp")
def _reduce(
    x: Term,
    axes: Term | None = None,
    *,
    keepdims: Flag = 1,
    noop_with_empty_axes: Flag = 0,
    node: Node,
) -> Value:
    chosen = axes.listed if axes else []
    if not chosen and noop_with_empty_axes:  # each value is reduced alone
        if node.op in _NORMS:
            alone = Term(x.context, x.name, x.dtype, device=ops.unsqueeze(x.value, [-1]))
            return _norm(alone, _NORMS[node.op], axes=[-1])
        return x.value
    context, value, rank = x.context, x.value, x.value.rank
    op = partial(_REDUCTIONS.get(node.op, ops.sum), axes=chosen, keepdims=bool(keepdims))
    if node.op in _NORMS:
        result = _norm(x, _NORMS[node.op], **op.keywords)
    elif node.op == "ReduceLogSumExp":
        result = cast(_log_sum_exp(cast(x.unrounded, "f32"), **op.keywords), value.dtype)
    elif value.dtype == "bool":
        result = ops.greater(op(cast(value, "i32")), 0)
    elif value.dtype == "u32" and node.op != "ReduceMean":
        # Sums and products wrap alike in i32, and flipping the top bit keeps the order.
        flip = 0 if node.op in _CHECKED_REDUCTIONS else -(2**31)
        result = cast(ops.bitwise_xor(op(ops.bitwise_xor(cast(value, "i32"), flip)), flip), "u32")
    elif value.dtype == "i32" and node.op == "ReduceMean":
        total = ops.checked_sum(value, **op.keywords)
        result = ops.checked_div(total, context.graph.host(_count, x.shape, chosen))
    elif x.dtype != INT64:
        result = op(value)
    elif node.op in _CHECKED_REDUCTIONS:
        result = _CHECKED_REDUCTIONS[node.op](value, **op.keywords)
    else:
        result = op(value)
        if symbols_in(x.shape) or not all(x.shape):
            result = ops.add(result, context.graph.host(_zero_unless_empty, x.shape, chosen))
    return ranked(result, rank if keepdims or rank is None else rank - (len(chosen) or rank))


def _norm(x: Term, kind: Any, **settings: Any) -> Value:
    if x.dtype.kind == "f":
        return ops.vector_norm(x.value, kind=kind, **settings)
    if kind == "l2":
        return cast(ops.vector_norm(cast(x.value, "f32"), **settings), x.value.dtype)
    if x.dtype == INT64:
        terms = ops.checked_abs(x.value) if kind == "l1" else ops.checked_mul(x.value, x.value)
        return ops.checked_sum(terms, **settings)
    terms = ops.abs(x.value) if kind == "l1" else ops.mul(x.value, x.value)
    return cast(ops.sum(cast(terms, "i32"), **settings), terms.dtype)


def _log_sum_exp(x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    """With the largest value taken out first, unless that is infinite."""
    largest = ops.max(x, axes=axes, keepdims=True)
    shift = ops.where(ops.greater(ops.abs(largest), _LARGEST_F32), 0.0, largest)
    total = ops.sum(ops.exp(ops.sub(x, shift)), axes=axes, keepdims=keepdims)
    return ops.add(ops.log(total), shift if keepdims else ops.squeeze(shift, axes=axes))


def _count(shape: Sequence[int], axes: Sequence[int]) -> int:
    return prod([shape[axis] for axis in axes] or shape)


def _zero_unless_empty(shape: Sequence[int], axes: Sequence[int]) -> int:
    if not _count(shape, axes):
        raise Error("the int64 maximum or minimum of no values does not fit in the device's i32")
    return 0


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
    op = ops.checked_cumsum if x.dtype == INT64 else ops.cumsum
    result = op(x.value, axis=axis.item, exclusive=bool(exclusive), reverse=bool(reverse))
    return ranked(result, x.known_rank)


@maps("CumProd")
def _cumprod(x: Term, axis: Term, *, exclusive: Flag = 0, reverse: Flag = 0) -> Value:
    op = partial(ops.cumprod, axis=axis.item, exclusive=bool(exclusive), reverse=bool(reverse))
    result = cast(op(x.value if x.dtype.kind == "f" else cast(x.value, "i32")), x.value.dtype)
    if x.dtype == INT64:  # the same products in f32 tell whether one has wrapped
        gap = ops.abs(ops.sub(op(cast(x.value, "f32")), cast(result, "f32")))
        result = ops.checked_add(
            result, ops.checked_cast(ops.where(ops.greater(gap, 2.0**30), 2.0**32, 0.0))
        )
    return ranked(result, x.known_rank)
