"""Ops that rank or pick elements by their values. Where a count sets a shape, it is read back."""

from math import prod
from typing import Any

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Array
from shaderloom.runtime.graph.nodes import Value
from shaderloom.runtime.graph.symbols import Symbol

from .model import Node
from .ops_indexing import counting
from .table import Flag, maps
from .terms import INT64, Context, Term, cast

#: Unique sorts once for each element of a slice.
_WIDEST_SLICE = 256


@maps("TopK")
def _top_k(
    x: Term,
    k: Term,
    *,
    axis: int = -1,
    largest: Flag = 1,
    sorted: Flag = 1,  # without it, any order will do
) -> list[Value]:
    context, order = x.context, list(range(x.rank))
    order.append(order.pop(x.axis(axis)))
    results = ops.topk(context.permute(x.value, order), k.item, largest=bool(largest))
    return [context.permute(each, np.argsort(order).tolist()) for each in results]


@maps("Hardmax")
def _hardmax(x: Term, *, axis: int | None = None, node: Node) -> Value:
    old = node.version < 13  # it then took all the axes from `axis` on as one
    axis = x.axis((1 if old else -1) if axis is None else axis)
    value = ops.flatten(x.value, start=axis) if old else x.value
    places = counting(x.context, value.shape[axis], 0 if old else x.rank - 1 - axis)
    hot = ops.equal(ops.argmax(value, axis=axis, keepdims=True), places)
    return ops.reshape(cast(hot, value.dtype), x.shape)


def _nonzero(context: Context, x: Value) -> Value:
    """The row-major index of each element that is not zero."""
    indices, count = ops.nonzero(x if x.dtype in ("f32", "f16", "i32") else cast(x, "bool"))
    return ops.reshape(ops.slice(indices, [0], [length := context.count(count)]), [length])


def _coordinates(context: Context, indices: Value, shape: Any) -> Value:
    """A row for each axis, and a column for each row-major index."""
    rank = len(shape)
    if rank == 1:
        return ops.unsqueeze(indices, [0])
    strides = [prod(shape[axis + 1 :]) for axis in range(rank)]
    divisors, sizes = (
        context.upload(context.graph.host(_column, each), INT64, (rank, 1))
        for each in (strides, shape)
    )
    return ops.mod(ops.floor_div(indices, divisors), sizes)


def _column(numbers: list[int]) -> Array:
    return np.array(numbers, np.int64).reshape(-1, 1)


@maps("NonZero")
def _non_zero(x: Term) -> Term:
    context = x.context
    if x.host is not None and not x.fed:
        found = context.graph.host(_places_on_host, x.array)
        if not isinstance(found, Symbol):
            return Term(context, "", INT64, found)
        shape = (x.rank, context.size(_count_on_host, x.array))
        return Term(context, "", INT64, found, device=context.upload(found, INT64, shape))
    places = _coordinates(context, _nonzero(context, x.unrounded), x.shape)
    return Term(context, "", INT64, device=places)


def _count_on_host(x: Array) -> int:
    return int(np.count_nonzero(x))


def _places_on_host(x: Array) -> Array:
    return np.argwhere(x).T.astype(np.int64, order="C")


@maps("Compress")
def _compress(x: Term, condition: Term, *, axis: int | None = None) -> Value:
    value = ops.flatten(x.value) if axis is None else x.value
    if condition.constant is not None:
        kept = np.flatnonzero(condition.constant)
        places = x.context.upload(kept, INT64, kept.shape)
    else:
        places = _nonzero(x.context, condition.value)
    return ops.checked_gather(value, places, axis=axis or 0)


@maps("NonMaxSuppression")
def _non_max_suppression(
    boxes: Term,
    scores: Term,
    limit: Term | None = None,
    overlap: Term | None = None,
    threshold: Term | None = None,
    *,
    center_point_box: Flag = 0,
) -> Term:
    context, host = boxes.context, boxes.context.graph.host
    count = host(_box_count, boxes.shape, scores.shape)
    ranked, order = ops.topk(scores.unrounded, count)
    kept = ops.suppress_boxes(
        cast(boxes.unrounded, "f32"),
        cast(ranked, "f32"),
        order,
        host(_most_boxes, limit.item, count) if limit else 0,
        overlap=host(_share, overlap.item) if overlap else 0.0,
        threshold=threshold.item if threshold else -np.inf,
        centred=bool(center_point_box),
    )
    places = _nonzero(context, ops.greater_equal(kept, 0))
    lines = ops.slice(_coordinates(context, places, kept.shape), [0], [2])
    rows = ops.concat([lines, ops.unsqueeze(ops.gather(ops.flatten(kept), places), [0])])
    return Term(context, "", INT64, device=context.permute(rows, [1, 0]))


def _box_count(boxes: tuple[int, ...], scores: tuple[int, ...]) -> int:
    if len(scores) != 3 or tuple(boxes) != (scores[0], scores[2], 4):
        raise Error(f"boxes of shape {list(boxes)} do not suit scores of shape {list(scores)}")
    return scores[2]


def _most_boxes(limit: int, count: int) -> int:
    return min(max(limit, 0), count)


def _share(overlap: float) -> float:
    if not 0 <= overlap <= 1:
        raise Error(f"the IoU threshold of NonMaxSuppression must be from 0 to 1, not {overlap}")
    return overlap


def _ascending(x: Value) -> Value:
    """The order that sorts a vector, and keeps equal elements as they are."""
    return ops.topk(x, x.shape[0], largest=False)[1]


def _inverted(context: Context, order: Value) -> Value:
    return ops.scatter(order, order, counting(context, order.shape[0]))


@maps("Unique")
def _unique(x: Term, *, axis: int | None = None, sorted: Flag = 1) -> list[Value | Term]:
    context = x.context
    value, axis = (ops.flatten(x.value), 0) if axis is None else (x.value, x.axis(axis))
    others = [each for each in range(len(value.shape)) if each != axis]
    length, width = value.shape[axis], prod(value.shape[each] for each in others)
    if isinstance(width, Symbol) or not 0 < width <= _WIDEST_SLICE:
        raise Error(f"slices must have a fixed size from 1 to {_WIDEST_SLICE}, and not {width}")
    keys = value if x.dtype.kind == "f" else cast(value, "i32")
    if value.dtype == "u32":
        keys = ops.bitwise_xor(keys, -(2**31))
    columns = ops.reshape(context.permute(keys, [*others, axis]), [width, length])
    # Stable sorts by each element, from the last to the first, sort the slices.
    order = _ascending(ops.flatten(ops.slice(columns, [width - 1], [width])))
    for column in reversed(range(width - 1)):
        line = ops.flatten(ops.slice(columns, [column], [column + 1]))
        order = ops.gather(order, _ascending(ops.gather(line, order)))
    steps, ordered = counting(context, length), ops.gather(columns, order, axis=1)
    changes = ops.not_equal(ordered, ops.gather(ordered, ops.sub(steps, 1), axis=1))
    begins = ops.maximum(ops.max(cast(changes, "i32"), axes=[0]), cast(ops.equal(steps, 0), "i32"))
    starts = _nonzero(context, begins)
    firsts = ops.gather(order, starts)
    inverse = ops.scatter(order, order, ops.sub(ops.cumsum(begins), 1))
    ends = ops.add(ops.pad(ops.sub(starts, length), [0, 1]), length)
    counts = ops.sub(ops.slice(ends, [1], [ends.shape[0]]), starts)
    if not sorted:
        appearance = _ascending(firsts)
        firsts, counts = ops.gather(firsts, appearance), ops.gather(counts, appearance)
        inverse = ops.gather(_inverted(context, appearance), inverse)
    indices = (Term(context, "", INT64, device=each) for each in (firsts, inverse, counts))
    return [ops.gather(value, firsts, axis=axis), *indices]
