"""Sequences of tensors. A term's `members` is a list of terms, or `Packed` if its length varies."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import MAX_RANK, Array
from shaderloom.runtime.graph.nodes import Value

from .terms import STORED, Context, Dtype, Term

#: What is known of a shape: None for a size that varies, or in place of all if the rank does.
Pattern = tuple[Any, ...] | None


@dataclass(frozen=True)
class Packed:
    """The tensors' elements end to end on the device, and their shapes on the host.

    So a sequence is ordinary values and symbols, which can pass in and out of a loop.
    """

    flat: Value
    table: Any  # a row for each shape, padded with -1
    patterns: tuple[Pattern, ...]  # each tensor fits one of these
    pick: Callable[[Any], Value] | None = None  # a shorter way to the tensor at a position


def sequence(context: Context, dtype: Dtype, members: list[Term] | Packed) -> Term:
    if isinstance(members, list):
        if any(each.dtype != dtype for each in members):
            raise Error(f"the tensors of a sequence must all be {dtype}")
        members = [each.alias() for each in members]
    return Term(context, "", dtype, members=members)


def common(patterns: Iterable[Pattern]) -> Pattern:
    """What some shapes agree on."""
    shapes = list(patterns)
    ranked = [shape for shape in shapes if shape is not None]
    if len(ranked) < len(shapes) or len(set(map(len, ranked))) != 1:
        return None
    return tuple(
        sizes[0] if all(size == sizes[0] for size in sizes) else None
        for sizes in zip(*ranked, strict=True)
    )


def stored(term: Term) -> Value:
    """A tensor in the model's own dtype, as it is kept in a sequence or passed to a body."""
    return term.stored_as(STORED.get(term.dtype.name) or term.value.dtype)


def packed(term: Term) -> Packed:
    if isinstance(members := term.members, Packed):
        return members
    if members is None:
        raise Error(f"`{term.name}` must be a sequence")
    graph = term.context.graph
    parts = [ops.flatten(stored(each)) for each in members]
    parts = parts or [graph.weight(np.empty(0, term.dtype), dtype=STORED[term.dtype.name])]
    table = graph.host(table_of, [each.shape for each in members])
    flat = ops.concat(parts) if len(parts) > 1 else parts[0]
    return Packed(flat, table, tuple(each.fixed_shape for each in members))


def pick(context: Context, members: Packed, position: Any, pattern: Pattern) -> Value:
    """The tensor at a position, whose shape fits the pattern."""
    if members.pick:
        return members.pick(position)
    start, end = context.sizes(2, span, members.table, position)
    shape = context.graph.host(shape_at, members.table, position)
    return viewed(context, ops.slice(members.flat, [start], [end]), shape, pattern)


def viewed(context: Context, elements: Value, shape: Any, pattern: Pattern) -> Value:
    if pattern is not None:
        shape = [context.size(_size, shape, i) if n is None else n for i, n in enumerate(pattern)]
    return ops.reshape(elements, shape)


def _size(shape: Sequence[int], axis: int) -> int:
    return shape[axis]


def table_of(shapes: Sequence[Sequence[int]]) -> Array:
    rows = [[*shape, *[-1] * (MAX_RANK - len(shape))] for shape in shapes]
    return np.array(rows, np.int64).reshape(-1, MAX_RANK)


def shapes_in(table: Array) -> list[list[int]]:
    return [[size for size in row if size >= 0] for row in table.tolist()]


def index(position: int | None, count: int, *, between: bool = False) -> int:
    """A position from the start. Where a tensor is to go `between` others, the end is one too."""
    last = count if between else count - 1
    position = last if position is None else position
    if not -count <= position <= last or last < 0:
        raise Error(f"the position {position} is out of range for a sequence of {count}")
    return position + count if position < 0 else position


def shape_at(table: Array, position: int) -> list[int]:
    return shapes_in(table[index(position, len(table)), None])[0]


def offset(table: Array, place: int) -> int:
    """Where the elements of the tensor at a place start."""
    return int(np.abs(table[:place]).prod(axis=1).sum())


def span(table: Array, position: int | None) -> tuple[int, int]:
    place = index(position, len(table))
    return offset(table, place), offset(table, place + 1)
