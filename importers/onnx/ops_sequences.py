"""The ops on sequences. Where lengths and positions are fixed, they only pass tensors along."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Array
from shaderloom.runtime.graph.nodes import Value
from shaderloom.runtime.graph.symbols import symbols_in

from . import host, sequences
from .model import numpy_dtype
from .recording import apply, constant
from .sequences import Packed, common, index, packed, sequence, stored
from .table import Flag, maps
from .terms import INT64, Context, Term, ranked

_LONGEST_LIST = 1024  # a longer sequence is packed, even if its length is fixed


def _listed(term: Term, position: Term | None) -> bool:
    return isinstance(term.members, list) and (position is None or position.constant is not None)


@maps("SequenceEmpty")
def _empty(*, dtype: int = 1, context: Context) -> Term:
    context.stored(kind := np.dtype(numpy_dtype(dtype)))
    return sequence(context, kind, [])


@maps("SequenceConstruct")
def _construct(*tensors: Term) -> Term:
    return sequence(tensors[0].context, tensors[0].dtype, list(tensors))


@maps("SequenceLength")
def _length(x: Term) -> Term:
    count = len(x.members) if _listed(x, None) else x.context.size(len, packed(x).table)
    return Term(x.context, "", INT64, host.gathered([count], ()))


@maps("SequenceAt")
def _at(x: Term, position: Term) -> Term:
    if _listed(x, position):
        found: Term = x.members[index(position.item, len(x.members))]
        return found.alias()
    members = packed(x)
    value = sequences.pick(x.context, members, position.item, common(members.patterns))
    return Term(x.context, "", x.dtype, device=value)


@maps("SequenceInsert")
def _insert(x: Term, tensor: Term, position: Term | None = None) -> Term:
    context, where = x.context, position.item if position else None
    if _listed(x, position):
        place = index(where, len(x.members), between=True)
        return sequence(context, x.dtype, [*x.members[:place], tensor, *x.members[place:]])
    old, new = packed(x), ops.flatten(stored(tensor))
    parts = [old.flat, new]
    if position:
        start = context.size(_gap, old.table, where)
        parts = [old.flat[:start], new, old.flat[start:]]
    table = context.graph.host(_inserted, old.table, where, tensor.shape)
    patterns = (*old.patterns, tensor.fixed_shape)
    return sequence(context, x.dtype, Packed(ops.concat(parts), table, patterns))


def _gap(table: Array, position: int) -> int:
    return sequences.offset(table, index(position, len(table), between=True))


def _inserted(table: Array, position: int | None, shape: Sequence[int]) -> Array:
    place = index(position, len(table), between=True)
    return np.insert(table, place, sequences.table_of([shape]), axis=0)


@maps("SequenceErase")
def _erase(x: Term, position: Term | None = None) -> Term:
    context, where = x.context, position.item if position else None
    if _listed(x, position):
        place = index(where, len(x.members))
        return sequence(context, x.dtype, [*x.members[:place], *x.members[place + 1 :]])
    old = packed(x)
    start, end = context.sizes(2, sequences.span, old.table, where)
    flat = ops.concat([old.flat[:start], old.flat[end:]])
    table = context.graph.host(_erased, old.table, where)
    return sequence(context, x.dtype, Packed(flat, table, old.patterns))


def _erased(table: Array, position: int | None) -> Array:
    return np.delete(table, index(position, len(table)), axis=0)


@maps("SplitToSequence")
def _split(x: Term, split: Term | None = None, *, axis: int = 0, keepdims: Flag = 1) -> Term:
    context, axis, graph = x.context, x.axis(axis), x.context.graph
    drops = not keepdims and split is None
    bounds = graph.host(_bounds, x.shape[axis], split.array if split else 1)

    def part(start: Any, end: Any) -> Value:
        cut = ranked(ops.slice(stored(x), [start], [end], axes=[axis]), x.rank)
        return ops.reshape(cut, x.shape[:axis] + x.shape[axis + 1 :]) if drops else cut

    count: Any
    if not symbols_in(bounds):
        count = len(bounds) - 1
    else:
        count = split.shape[0] if split and split.rank == 1 else None
    if isinstance(count, int) and count <= _LONGEST_LIST:
        parts = (part(bounds[i], bounds[i + 1]) for i in range(count))
        return sequence(context, x.dtype, [Term(context, "", x.dtype, device=p) for p in parts])
    flat = ops.flatten(stored(x))
    if axis:
        order = graph.host(_order_of_parts, x.shape, axis, bounds)
        flat = ops.gather(flat, context.upload(order, INT64, flat.shape))
    pattern = list(x.fixed_shape or ())
    pattern[axis : axis + 1] = [] if drops else [None]
    table = graph.host(_table_of_parts, x.shape, axis, bounds, drops)
    members = Packed(
        flat, table, (tuple(pattern),), lambda at: part(*context.sizes(2, _between, bounds, at))
    )
    return sequence(context, x.dtype, members)


def _bounds(length: int, split: Any) -> list[int]:
    """Where each part starts, and then the end."""
    if np.ndim(split) == 0 and split > 0:
        return [*range(0, length, int(split)), length]
    if np.ndim(split) != 1 or sum(split) != length or min(split, default=0) < 0:
        raise Error(f"an axis of {length} cannot be split into {np.asarray(split).tolist()}")
    return [0, *accumulate(map(int, split))]


def _between(bounds: Sequence[int], position: int) -> Sequence[int]:
    place = index(position, len(bounds) - 1)
    return bounds[place : place + 2]


def _table_of_parts(shape: Sequence[int], axis: int, bounds: Sequence[int], drops: bool) -> Array:
    sizes = ([] if drops else [end - start] for start, end in pairwise(bounds))
    return sequences.table_of([[*shape[:axis], *size, *shape[axis + 1 :]] for size in sizes])


def _order_of_parts(shape: Sequence[int], axis: int, bounds: Sequence[int]) -> Array:
    places = np.arange(prod(shape)).reshape(shape)
    return np.concatenate(np.split(places, bounds[1:-1], axis), axis=None)


@maps("ConcatFromSequence")
def _concat(x: Term, *, axis: int, new_axis: Flag = 0) -> Term:
    context, graph = x.context, x.context.graph
    if _listed(x, None) and x.members:
        return joined(x.members, axis, bool(new_axis))
    members = packed(x)
    flat, pattern = members.flat, common(members.patterns)
    if pattern is not None:
        if not -len(pattern) - new_axis <= axis < len(pattern) + new_axis:
            raise Error(f"the axis {axis} is out of range for tensors of rank {len(pattern)}")
        axis %= len(pattern) + new_axis
        pattern = (*pattern[:axis], None, *pattern[axis + 1 - new_axis :])
    shape = graph.host(_joined_shape, members.table, axis, new_axis)
    if axis:
        order = graph.host(_order_of_joined, members.table, axis, new_axis)
        flat = ops.gather(flat, context.upload(order, INT64, flat.shape))
    return Term(context, "", x.dtype, device=sequences.viewed(context, flat, shape, pattern))


def joined(tensors: Sequence[Term], axis: int, new_axis: bool) -> Term:
    if new_axis:
        tensors = [apply("Unsqueeze", each, constant(each.context, [axis])) for each in tensors]
    return apply("Concat", *tensors, axis=axis)


def _joined_shape(table: Array, axis: int, new_axis: int) -> tuple[int, ...]:
    if not len(table):
        raise Error("ConcatFromSequence needs at least one tensor, and its sequence is empty")
    blanks = [np.empty(shape, "V0") for shape in sequences.shapes_in(table)]
    return (np.stack if new_axis else np.concatenate)(blanks, axis).shape


def _order_of_joined(table: Array, axis: int, new_axis: int) -> Array:
    shapes = sequences.shapes_in(table)
    spans = pairwise([0, *accumulate(map(prod, shapes))])
    places = [np.arange(*span).reshape(shape) for span, shape in zip(spans, shapes, strict=True)]
    return np.ravel((np.stack if new_axis else np.concatenate)(places, axis))
