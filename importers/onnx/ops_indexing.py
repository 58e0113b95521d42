"""Ops that read or write at places that a tensor of indices gives."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, Literal

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Array
from shaderloom.runtime.graph.nodes import Value
from shaderloom.runtime.graph.symbols import Symbol

from .table import maps
from .terms import INT64, Context, Term, cast

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]


def counting(context: Context, count: Any, trailing: int = 0) -> Value:
    """0, 1, 2 and so on, along an axis that `trailing` axes of size 1 follow."""
    steps = context.upload(context.graph.host(np.arange, count), INT64, (count,))
    return ops.reshape(steps, [count, *[1] * trailing])


def filled(context: Context, number: int, dtype: str, shape: Sequence[Any]) -> Value:
    return ops.expand(context.graph.tensor(np.array(number), dtype, ()), shape)


@maps("GatherElements")
def _gather_elements(x: Term, indices: Term, *, axis: int = 0) -> Value:
    return ops.gather_elements(x.value, indices.value, axis=axis)


def _rows(x: Term, indices: Term, batch_dims: int = 0) -> tuple[Value, Value]:
    """`x` with the axes that tuples of indices name merged into one, and each tuple's row there."""
    depth, context = indices.shape[-1], x.context
    if isinstance(depth, Symbol) or not 0 <= batch_dims <= x.rank - depth:
        most = x.rank - batch_dims
        raise Error(f"the last axis of `{indices.name}` must have a fixed size of at most {most}")
    end = batch_dims + depth
    rows = ops.reshape(x.value, [prod(x.shape[:end]), *x.shape[end:]])
    if indices.host is not None and not indices.fed and not batch_dims:
        places = context.graph.host(_flat_places, indices.array, x.shape[:end])
        return rows, context.upload(places, INT64, indices.shape[:-1])
    sizes = x.shape[batch_dims:end]
    if batch_dims:
        sizes = context.sizes(depth, _past_batches, x.shape, indices.shape, batch_dims)
    return rows, ops.ravel_indices(indices.value, sizes, batch_dims=batch_dims)


def _past_batches(shape: Sequence[int], picked: Sequence[int], batch_dims: int) -> Sequence[int]:
    if tuple(shape[:batch_dims]) != tuple(picked[:batch_dims]):
        raise Error(f"the batch axes of GatherND differ: {list(shape)} and {list(picked)}")
    return shape[batch_dims:]


def _flat_places(indices: Array, sizes: Sequence[int]) -> Array:
    limits = np.array(sizes, np.int64)
    if np.any((indices < -limits) | (indices >= limits)):
        raise Error(f"an index is out of range for the sizes {list(sizes)}")
    strides = np.array([prod(sizes[axis + 1 :]) for axis in range(len(sizes))], np.int64)
    return np.asarray(np.where(indices < 0, indices + limits, indices) @ strides)


@maps("GatherND")
def _gather_nd(x: Term, indices: Term, *, batch_dims: int = 0) -> Value:
    return ops.gather(*_rows(x, indices, batch_dims))


def _scattered(
    op: Callable[..., Value], x: Term, rows: Value, places: Value, updates: Value, reduction: str
) -> Value:
    if reduction == "none":
        return op(rows, places, updates)
    if rows.dtype == "bool":
        whole = _scattered(op, x, cast(rows, "i32"), places, cast(updates, "i32"), reduction)
        return cast(whole, "bool")
    if reduction != "mean":
        return op(rows, places, updates, reduction=reduction, checked=x.dtype == INT64)
    wide = "f32" if x.dtype.kind == "f" else "i32"
    total = op(cast(rows, wide), places, cast(updates, wide), reduction="add", checked=True)
    ones = partial(filled, x.context, 1, wide)
    count = op(ones(rows.shape), places, ones(updates.shape), reduction="add")
    return cast((ops.div if wide == "f32" else ops.floor_div)(total, count), rows.dtype)


@maps("ScatterElements")
def _scatter_elements(
    x: Term, indices: Term, updates: Term, *, axis: int = 0, reduction: Reduction = "none"
) -> Value:
    op = partial(ops.scatter_elements, axis=axis)
    return _scattered(op, x, x.value, indices.value, updates.value, reduction)


@maps("ScatterND")
def _scatter_nd(x: Term, indices: Term, updates: Term, *, reduction: Reduction = "none") -> Value:
    rows = _scattered(ops.scatter, x, *_rows(x, indices), updates.value, reduction)
    return ops.reshape(rows, x.shape)


@maps("TensorScatter")
def _tensor_scatter(
    cache: Term,
    update: Term,
    starts: Term | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    context, axis = cache.context, cache.axis(axis)
    if not axis:
        raise Error("`axis` cannot be the batch's")
    batch, length, count = cache.shape[0], cache.shape[axis], update.shape[axis]
    heads, inner = prod(cache.shape[1:axis]), cache.shape[axis + 1 :]
    positions = counting(context, count)
    if starts:
        positions = ops.checked_add(ops.reshape(starts.value, [batch, 1, 1]), positions)
    if mode == "circular":
        positions = ops.checked_mod(positions, length)
    else:  # a negative position is no more valid than one past the end
        positions = ops.where(ops.less(positions, 0), length, positions)
    positions = ops.unsqueeze(ops.expand(positions, [batch, heads, count]), [-1])
    rows = ops.scatter(
        ops.reshape(cache.value, [batch * heads * length, *inner]),
        ops.flatten(ops.ravel_indices(positions, [length], batch_dims=2)),
        ops.flatten(update.value, end=axis),
    )
    return ops.reshape(rows, cache.shape)


@maps("OneHot")
def _one_hot(indices: Term, depth: Term, values: Term, *, axis: int = -1) -> Term:
    context, rank = indices.context, indices.rank + 1
    if not -rank <= axis < rank:
        raise Error(f"the axis {axis} is out of range for a result of rank {rank}")
    count = context.size(_classes, depth.item)
    chosen = ops.unsqueeze(cast(indices.unrounded, "i32"), [axis])
    chosen = ops.where(ops.less(chosen, 0), ops.add(chosen, count), chosen)
    hot = ops.equal(chosen, counting(context, count, rank - 1 - axis % rank))
    off, on = (ops.slice(values.value, [place], [place + 1]) for place in (0, 1))
    return Term(context, "", values.dtype, device=ops.where(hot, on, off))


def _classes(depth: float) -> int:
    if not depth >= 1:
        raise Error(f"the depth of OneHot must be at least 1, not {depth}")
    return int(depth)


@maps("ReverseSequence")
def _reverse_sequence(
    x: Term, lengths: Term, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Value:
    if batch_axis == time_axis:
        raise Error("`batch_axis` and `time_axis` must differ")
    context, steps, batch = x.context, x.shape[time_axis], x.shape[batch_axis]
    ends = ops.reshape(lengths.value, [batch, *[1] * time_axis])
    times = counting(context, steps, batch_axis)
    # A length that is out of range gives a time that is, which `ravel_indices` then reports.
    times = ops.where(ops.less(times, ends), ops.sub(ops.sub(ends, 1), times), times)
    times = ops.where(ops.less(ends, 0), steps, times)
    times = ops.ravel_indices(ops.unsqueeze(times, [-1]), [steps])
    sequences = counting(context, batch, time_axis)
    outer, inner = (sequences, times) if time_axis else (times, sequences)
    return ops.gather(ops.flatten(x.value, end=1), ops.add(ops.mul(outer, x.shape[1]), inner))
