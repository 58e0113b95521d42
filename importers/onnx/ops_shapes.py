"""Ops that make, view and move tensors."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any, Literal

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Array
from shaderloom.runtime.graph.nodes import Value
from shaderloom.runtime.graph.symbols import Symbol, natural, symbols_in

from . import host, ranks
from .model import Node, numpy_dtype
from .ops_math import as_attr
from .recording import apply, constant
from .table import Flag, Precision, maps
from .terms import INT64, Context, Term, as_image, expand, ranked

_I32_MAX = 2**31 - 1


@maps("Shape")
def _shape(x: Term, *, start: int = 0, end: int | None = None) -> Term:
    sizes = x.shape[start:end]
    if isinstance(sizes, Symbol):
        return Term(x.context, "", INT64, x.context.graph.host(np.array, sizes, "int64"))
    return Term(x.context, "", INT64, host.gathered(sizes, (len(sizes),)))


@maps("Size")
def _size(x: Term) -> Term:
    size = x.context.size(prod, x.shape) if x.known_rank is None else prod(x.shape)
    return Term(x.context, "", INT64, host.gathered([size], ()))


@maps("EyeLike")
def _eye_like(x: Term, *, dtype: int | None = None, k: int = 0) -> Value:
    if x.rank != 2:
        raise Error(f"`{x.name}` must have rank 2, not {x.rank}")
    one = constant(x.context, np.ones((), x.dtype if dtype is None else numpy_dtype(dtype)))
    return ops.trilu(ops.trilu(ops.expand(one.value, x.shape), k=k), k=k, upper=False)


@maps("OptionalHasElement")
def _optional_has_element(x: Term | None = None, *, context: Context) -> Term:
    return constant(context, x is not None)


@maps("OptionalGetElement")
def _optional_get_element(x: Term) -> Term:
    return x


@maps("ConstantOfShape")
def _constant_of_shape(shape: Term, *, value: Array | None = None) -> Value:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return _expand(Term(shape.context, "value", fill.dtype, fill), shape)


@maps("Range")
def _range(
    start: Term, limit: Term, delta: Term, *, stash_type: Precision = 1, node: Node
) -> Value:
    for term in (start, limit, delta):
        term.item  # noqa: B018 - it raises unless the host knows it
    steps = host.evaluate(node, (start, limit, delta), start.dtype)
    counts = start.dtype == INT64 and (start.item, delta.item) == (0, 1) and natural(limit.item)
    return start.context.upload(steps, start.dtype, (limit.item if counts else None,))


@maps("Reshape")
def _reshape(x: Term, shape: Term, *, allowzero: Flag = 0) -> Value:
    sizes, graph = shape.items, x.context.graph
    if isinstance(sizes, Symbol):
        return ops.reshape(x.value, graph.host(_copy_zeros, sizes, x.shape, allowzero))
    for axis, size in enumerate(sizes):
        if allowzero:
            break
        if size == 0:
            sizes[axis] = x.shape[axis]
        elif isinstance(size, Symbol) and not natural(size):
            sizes[axis] = graph.host(_copy_zero, size, x.shape, axis)
    result = ranked(ops.reshape(x.value, sizes), len(sizes))
    return x.value if result.shape == x.shape else result  # which lets permutes meet and cancel


def _copy_zero(size: int, shape: Sequence[int], axis: int) -> int:
    return int(size) or shape[axis]


def _copy_zeros(sizes: Array, shape: Sequence[int], allowzero: int) -> list[int]:
    return [
        int(size) if allowzero else _copy_zero(size, shape, axis) for axis, size in enumerate(sizes)
    ]


@maps("Flatten")
def _flatten(x: Term, *, axis: int = 1) -> Value:
    axis = axis if axis == x.rank else x.axis(axis)
    return ops.reshape(x.value, [prod(x.shape[:axis]), prod(x.shape[axis:])])


@maps("Squeeze")
def _squeeze(x: Term, axes: Term | None = None) -> Value:
    if axes is None or not axes.listed:
        return ops.squeeze(x.value)
    rank = x.value.rank and x.rank - len(axes.listed)
    return ranked(ops.squeeze(x.value, axes=_opaque(axes)), rank)


@maps("Unsqueeze")
def _unsqueeze(x: Term, axes: Term) -> Value:
    rank = None if x.value.rank is None else x.rank + len(axes.listed)
    return ranked(ops.unsqueeze(x.value, _opaque(axes)), rank)


def _opaque(axes: Term) -> Any:
    """Axes that are fed, as one symbol: no size can be inferred from them one by one."""
    return axes.context.graph.host(np.ravel, axes.array)


@maps("Transpose")
def _transpose(x: Term, *, perm: Sequence[int] | None = None) -> Value:
    if x.value.rank is None:
        return ops.permute(x.value, axes=perm or ())
    order = list(range(x.rank))
    if perm is not None and sorted(perm) != order:
        raise Error(f"`perm` must name each of the {x.rank} axes once")
    return x.context.permute(x.value, order[::-1] if perm is None else perm)


@maps("Expand")
def _expand(x: Term, shape: Term) -> Value:
    sizes = shape.items
    if isinstance(sizes, Symbol) or x.value.rank is None:
        return expand(x.value, sizes, None)
    pairs = zip(sizes[::-1], x.shape[::-1], strict=False)
    if len(sizes) <= x.rank and all(size in (1, own) for size, own in pairs):
        return x.value
    return expand(x.value, sizes, max(x.rank, len(sizes)))


@maps("Tile")
def _tile(x: Term, repeats: Term) -> Term | Value:
    counts = repeats.items
    if isinstance(counts, Symbol):
        counts = x.context.sizes(x.rank, _one_each, counts, x.rank)
    counts = [n if natural(n) else x.context.size(_repeats, n) for n in counts]
    pairs = list(zip(_one_each(counts, x.rank), x.shape, strict=True))
    own = [size for _, size in pairs for size in (1, size)]
    tiles = ranks.expanded(x.flat, own, [size for pair in pairs for size in pair])
    y = ranks.shaped(x, tiles, [count * size for count, size in pairs])
    return y if y.dims else y.unrounded  # a value keeps its node, which patterns can then match


def _one_each(counts: Sequence[Any], rank: int) -> list[Any]:
    if len(counts) != rank:
        raise Error(f"Tile needs a count for each of {rank} axes, not {len(counts)}")
    return list(counts)


def _repeats(count: int) -> int:
    if count < 0:
        raise Error(f"Tile cannot repeat an axis {count} times")
    return int(count)


@maps("Concat")
def _concat(*parts: Term, axis: int) -> Value:
    if parts[0].known_rank == 3:  # named so, it is the same axis where signals are taken as images
        axis = {2: -1, -2: 1, -3: 0}.get(axis, axis)
    return ops.concat([part.value for part in parts], axis=axis)


@maps("Gather")
def _gather(x: Term, indices: Term, *, axis: int = 0) -> Value:
    if x.known_rank and indices.constant is not None and indices.shape in ((), (1,)):
        length, index = x.shape[x.axis(axis)], indices.item
        if type(length) is int and -length <= index < length:  # a slice, which needs no dispatch
            first = index % length
            part = ranked(ops.slice(x.value, [first], [first + 1], axes=[axis]), x.rank)
            return part if indices.shape else ranked(ops.squeeze(part, axes=[axis]), x.rank - 1)
    return ops.checked_gather(x.value, indices.value, axis=axis)


@maps("Split")
def _split(
    x: Term, split: Term | None = None, *, axis: int = 0, num_outputs: int | None = None, node: Node
) -> list[Term] | list[Value]:
    count, length = len(node.outputs), x.shape[axis]
    if num_outputs not in (None, count) or (split and len(split.listed) != count):
        raise Error(f"its parts do not match its {count} outputs")
    if split:
        ends = x.context.sizes(count, _ends, split.listed, length)
    else:
        ends = [(length + count - 1) // count * (index + 1) for index in range(count)]
    bounds = list(zip([0, *ends], ends, strict=False))
    if isinstance(x.host, np.ndarray) and not symbols_in(ends):  # a shape's parts stay on the host
        settings = ([constant(x.context, [n]) for n in (*pair, axis)] for pair in bounds)
        return [apply("Slice", x, *each) for each in settings]
    return [ranked(ops.slice(x.value, [a], [b], axes=[axis]), x.value.rank) for a, b in bounds]


def _ends(sizes: Sequence[int], length: int) -> list[int]:
    if sum(sizes) != length or min(sizes) < 0:
        raise Error(f"an axis of {length} cannot be split into {list(sizes)}")
    return list(accumulate(sizes))


@maps("Slice")
def _slice(
    x: Term, starts: Term, ends: Term, axes: Term | None = None, steps: Term | None = None
) -> Value:
    def narrowed(term: Term | None) -> Any:
        """Exporters write "to the end" as the largest int64."""
        if term is None:
            return ()
        if isinstance(items := term.items, Symbol) or (term.fed and term in (axes, steps)):
            return x.context.graph.host(_narrow, term.array)
        return [
            item
            if isinstance(item, Symbol) and natural(item)
            else x.context.graph.host(_narrow, item)
            for item in items
        ]

    first, last = narrowed(starts), narrowed(ends)
    if steps and not (_at_least(steps, 1) or _at_least(starts, -1)):
        clamped = x.context.graph.host(host.slice_starts, x.shape, first, axes and axes.array)
        first = [clamped[i] for i in range(len(first))] if isinstance(first, list) else clamped
    result = ops.slice(x.value, first, last, axes=narrowed(axes), steps=narrowed(steps))
    return ranked(result, x.value.rank)


def _at_least(term: Term, least: int) -> bool:
    return term.constant is not None and bool((term.constant >= least).all())


def _narrow(numbers: Any) -> Any:
    return np.clip(numbers, -_I32_MAX, _I32_MAX).tolist()


@maps("Pad")
def _pad(
    x: Term,
    pads: Term,
    fill: Term | None = None,
    axes: Term | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Value:
    amounts = pads.items
    if axes and axes.constant is not None:
        amounts = _every_axis(pads.listed, axes.listed, x.rank)
    elif axes:
        amounts = x.context.sizes(2 * x.rank, _every_axis, pads.items, axes.items, x.rank)
    value = as_attr(fill) if fill and mode == "constant" and fill.shape != (0,) else 0.0
    rank, op = x.value.rank, partial(ops.pad, mode=mode, value=value or 0.0)
    listed = isinstance(amounts, list) and rank is not None and len(amounts) == 2 * rank
    if listed and rank == 3:
        on_image = [*amounts[:2], 0, *amounts[2:5], 0, amounts[5]]
        result = ranked(as_image(op, x.value, on_image), rank)
    else:
        result = ranked(op(x.value, amounts), rank)
    if listed and mode == "constant" and value == 0 and _surrounds(amounts):
        x.context.padded[result] = x.value, amounts
    if fill and value is None:
        inside = ops.pad(ops.expand(x.context.graph.weight(True), x.shape), amounts)
        return ranked(ops.where(inside, result, fill.value), x.value.rank)
    return result


def _surrounds(amounts: Sequence[Any]) -> bool:
    """Whether they add a fixed border to the spatial axes alone, as a conv's padding does."""
    rank = len(amounts) // 2
    fixed = not symbols_in(amounts) and min(amounts, default=0) >= 0
    return fixed and not any([*amounts[:2], *amounts[rank : rank + 2]])


def _every_axis(pads: Sequence[Any], axes: Sequence[int], rank: int) -> list[Any]:
    before: list[Any] = [0] * rank
    after = before.copy()
    for axis, first, last in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        before[axis], after[axis] = first, last
    return before + after


@maps("Trilu")
def _trilu(x: Term, k: Term | None = None, *, upper: Flag = 1) -> Value:
    diagonal = x.context.graph.host(_narrow, k.item) if k else 0
    return ops.trilu(x.value, k=diagonal, upper=bool(upper))
