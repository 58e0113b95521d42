"""What happens to queries, keys and values on their way to attention: turns, caches and repeats."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.graph.nodes import Value
from shaderloom.runtime.graph.symbols import Symbol

from .matching import joined, peeled
from .terms import Context, Rotation, Term, expand

SWAP = (0, 2, 1, 3)  # between [B, H, T, D] and [B, T, H, D]

#: A term, and the order of its axes that makes it [B, H, T, D].
Operand = tuple[Term, Sequence[int]]


def rotate(context: Context, rotation: Rotation) -> Value:
    """Record a rotation, which `extend` can take over."""
    x, cos = rotation.x, rotation.cos
    pairs = zip(x.shape[:2], cos.shape[:2], strict=True)
    grown = [
        size if size != own and (own == 1 or type(own) is Symbol) else 1 for own, size in pairs
    ]
    if grown != [1, 1]:
        x = expand(x, [*grown, 1, 1], 4)
    y = ops.rotate_heads(x, cos, rotation.sin, interleaved=rotation.interleaved)
    context.rotations[y] = rotation
    return y


def each_element(context: Context, table: Value, interleaved: bool) -> Value:
    """A table with a column for each pair, as one with a column for each element."""
    return context.once(_doubled, table, interleaved)


def _doubled(table: Value, interleaved: bool) -> Value:
    *rows, pairs = table.shape
    if not interleaved:
        return ops.concat([table, table], axis=-1)
    return ops.reshape(ops.expand(ops.unsqueeze(table, [-1]), [2]), [*rows, 2 * pairs])


def extend(
    context: Context, q: Value, k: Value, v: Value, past: Sequence[Value], **settings: Any
) -> list[Value]:
    """The queries, and the keys and values after their `past`. All are [B, H, T, D]."""
    sources = [context.permute(x, SWAP) for x in (q, k, v)]
    first, second = (context.rotations.get(x) for x in sources[:2])
    if first and second and "cos" not in settings and replace(first, x=second.x) == second:
        sources[:2] = first.x, second.x
        settings |= {"cos": first.cos, "sin": first.sin, "interleaved": first.interleaved}
    # The op takes as many queries as new keys, and broadcasts no batch.
    alike = len({(x.shape[:2], x.dtype) for x in sources}) == 1
    if len({x.dtype for x in past}) > 1:
        past = [context.cast(x, k.dtype) for x in past]
    if past and "position" not in settings and not alike:
        pairs = zip(past, (k, v), strict=True)
        return [q, *(ops.concat([context.cast(old, new.dtype), new], axis=2) for old, new in pairs)]
    return list(ops.extend_kv(sources[0], sources[1], sources[2], *past, **settings))


def operands(q: Operand, k: Operand, v: Operand) -> list[Value]:
    """Attention's operands, from before their heads are repeated and their caches are joined."""
    sources = _unrepeated(*k), _unrepeated(*v)
    if not sources[0] or not sources[1] or _heads(sources[0]) != _heads(sources[1]):
        return _extended(q, k, v)
    query, *shared = _extended(q, sources[0], sources[1])
    for index, (term, order) in enumerate((k, v)):
        sizes = [term.shape[axis] for axis in order]
        sizes[1] = shared[index].shape[1]
        if list(shared[index].shape) != sizes:  # which costs nothing where they turn out equal
            shared[index] = ops.reshape(expand(shared[index], sizes, 4), sizes)
    return [query, *shared]


def _extended(q: Operand, k: Operand, v: Operand) -> list[Value]:
    context = q[0].context
    values = [context.permute(term.value, order) for term, order in (q, k, v)]
    old_keys, old_values = _cached(*k), _cached(*v)
    if not old_keys or not old_values:
        return _turned_together(context, *values)
    past, new = zip(old_keys, old_values, strict=True)
    query, *caches = extend(context, values[0], new[0], new[1], past)
    for (term, _), cache in zip((k, v), caches, strict=True):
        term.device, term.op = cache, ""  # so that the model's outputs come from the same dispatch
    return [query, *caches]


def _turned_together(context: Context, q: Value, k: Value, v: Value) -> list[Value]:
    """With no cache, `extend` still turns the queries and the keys in one dispatch."""
    first, second, _ = (context.rotations.get(context.permute(x, SWAP)) for x in (q, k, v))
    alike = len({(x.shape[0], x.shape[2], x.dtype) for x in (q, k, v)}) == 1
    if first and second and alike and replace(first, x=second.x) == second:
        return extend(context, q, k, v, ())
    return [q, k, v]


def _heads(operand: Operand) -> Any:
    return operand[0].shape[operand[1][1]]


def _cached(term: Term, order: Sequence[int]) -> list[Value] | None:
    """The past and the new tokens, if the term joins them."""
    parts = joined(term, 2)
    if not parts or tuple(order) != (0, 1, 2, 3) or term.value is not term.device:
        return None
    return [as_past(parts[0]), parts[1].value]


def as_past(term: Term) -> Value:
    """`extend` narrows an f32 past as it copies it, which saves a cast."""
    return term.unrounded if term.unrounded.dtype == "f32" else term.value


def _unrepeated(term: Term, order: Sequence[int]) -> Operand | None:
    """The heads that the term holds several copies of, each beside its others."""
    axis, shape = order[1], term.shape
    if term.op not in ("Expand", "Gather", "Reshape") or type(shape[axis]) is not int:
        return None
    source = _spread(term, axis) if term.op == "Reshape" else term.inputs[0]
    if source is None or source.known_rank != 4 or type(count := source.shape[axis]) is not int:
        return None
    if not 0 < count < shape[axis] or shape[axis] % count:
        return None
    if term.op == "Gather":
        wanted = np.arange(count).repeat(shape[axis] // count)
        along = source.axis(term.node.attrs.get("axis", 0)) if term.node else None
        if along != axis or not np.array_equal(term.inputs[1].constant, wanted):
            return None
    source, _, inner = peeled(source, scales=False)
    return source, [inner[each] for each in order]


def _spread(term: Term, axis: int) -> Term | None:
    """x, where the term merges x's `axis` with one after it along which x is repeated."""
    copies = term.inputs[0]
    if copies.op not in ("Expand", "Tile") or copies.known_rank != 5:
        return None
    single, asked = copies.inputs
    if single.op not in ("Reshape", "Unsqueeze") or asked.host is None:
        return None
    x: Term = single.inputs[0]
    if x.known_rank != 4 or single.shape != (*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]):
        return None
    if not isinstance(sizes := asked.items, list) or len(sizes) != 5:
        return None
    if copies.shape[axis] != x.shape[axis]:
        return None
    others = [i for i in range(5) if i not in (axis, axis + 1)]
    if copies.op == "Tile" and any(sizes[i] != 1 for i in others):
        return None
    if term.shape[axis] != copies.shape[axis] * copies.shape[axis + 1]:
        return None
    # None of these is larger than the size of the copies, so a reshape to them keeps that size.
    kept = [size for i, size in enumerate(term.shape) if i != axis]
    known = [(single.shape[i], sizes[i], copies.shape[i]) for i in others]
    return x if all(size in each for size, each in zip(kept, known, strict=True)) else None
