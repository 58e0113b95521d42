"""Movement and elementwise ops at ranks past the device's.

Such a tensor is held flat, and its term keeps its shape. Each op views it with neighbouring axes
merged, so that one or two calls can do its work.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import MAX_RANK
from shaderloom.runtime.graph.nodes import Value
from shaderloom.runtime.graph.symbols import Symbol, natural, symbols_in

from . import table
from .terms import Context, Term, expand
from .uses import COMPARISONS

Shape = Sequence[Any]

_ELEMENTWISE = COMPARISONS | {
    *("Abs", "Add", "Ceil", "Clip", "Div", "Floor", "Max", "Mean", "Min", "Mod", "Mul", "Neg"),
    *("Erf", "Exp", "Expm1", "Log", "Log1p", "Pow", "Reciprocal", "Round", "Sign", "Sqrt", "Sub"),
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan"),
    *("Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "PRelu", "Relu", "Sigmoid", "Softplus"),
    *("BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor"),
    *("And", "Cast", "Not", "Or", "Sum", "Tanh", "Where", "Xor"),
}


def is_elementwise(term: Term) -> bool:
    """Whether a node works on each element alone, at too high a rank."""
    if term.op not in _ELEMENTWISE:
        return False
    given = [each for each in term.inputs if each and each.members is None]
    high = any(each.dims or (each.constant is not None and each.rank > MAX_RANK) for each in given)
    return high and all(each.known_rank is not None for each in given)


def mapping(term: Term) -> Callable[..., Any] | None:
    """What maps a node, if it takes a tensor of too high a rank or makes one."""
    if is_elementwise(term):
        return partial(_elementwise, term)
    if term.op not in _MAPPINGS or any(t and t.known_rank is None for t in term.inputs):
        return None
    x, *others = term.inputs
    rank = x.rank
    if term.op == "Gather":
        rank += max(others[0].rank - 1, 0)
    elif term.op in ("Expand", "Reshape", "Unsqueeze") and not symbols_in(others[0].shape):
        count = prod(others[0].shape)
        rank = rank + count if term.op == "Unsqueeze" else max(rank, count)
    return _MAPPINGS[term.op] if rank > MAX_RANK else None


def permuted(x: Value, shape: Shape, order: Sequence[int]) -> Value:
    """The elements of `x` as a tensor of that shape, in another order of its axes."""
    live = [axis for axis in range(len(shape)) if shape[axis] != 1]
    runs: list[list[int]] = []  # of axes that stay neighbours, in their new order
    for axis in (live.index(axis) for axis in order if axis in live):
        if runs and runs[-1][-1] == axis - 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    before = sorted(runs)
    sizes = [prod(shape[live[axis]] for axis in run) for run in before]
    places = [before.index(run) for run in runs]
    if len(runs) <= MAX_RANK:
        return ops.permute(ops.reshape(x, sizes), axes=places) if len(runs) > 1 else x
    # Moving the first two runs to the front makes one of them.
    now = [*places[:2], *(run for run in range(len(runs)) if run not in places[:2])]
    return permuted(permuted(x, sizes, now), [sizes[run] for run in now], [*map(now.index, places)])


def expanded(x: Value, shape: Shape, target: Shape) -> Value:
    """The elements of `x` as a tensor of that shape, broadcast to one of the same rank."""
    runs: list[tuple[Any, Any]] = []  # of axes that all stay, or all grow from 1
    for old, new in zip(shape, target, strict=True):
        if runs and (old == new == 1 or old == runs[-1][0] == 1 or _stay((old, new), runs[-1])):
            runs[-1] = (runs[-1][0] * old, runs[-1][1] * new)
        else:
            runs.append((old, new))
    if _stay(*runs):
        return x
    olds, news = ([run[side] for run in runs] for side in (0, 1))
    if len(runs) <= MAX_RANK:
        return expand(ops.reshape(x, olds), news, len(runs))
    middle = news[: MAX_RANK - 1] + olds[MAX_RANK - 1 :]
    return expanded(expanded(x, olds, middle), middle, news)


def _stay(*runs: tuple[Any, Any]) -> bool:
    return all(old == new for old, new in runs)


def shaped(like: Term, elements: Value, shape: Shape) -> Term:
    term = Term(like.context, "", like.dtype, need=like.need)
    if len(shape) > MAX_RANK:
        term.device, term.dims = ops.reshape(elements, [prod(shape)]), tuple(shape)
    else:
        term.device = ops.reshape(elements, shape)
    return term


def _reshape(x: Term, shape: Term, *, allowzero: int = 0) -> Term:
    sizes = shape.listed
    if any(isinstance(size, Symbol) and not natural(size) for size in sizes):
        whole = x.context.graph.host(_resolved, x.shape, sizes, allowzero)
        sizes = [
            x.context.size(_item, whole, axis) if isinstance(size, Symbol) or size < 1 else size
            for axis, size in enumerate(sizes)
        ]
    else:
        sizes = _resolved(x.shape, sizes, allowzero)
    return shaped(x, x.flat, sizes)


def _resolved(shape: Shape, sizes: Shape, allowzero: int) -> list[Any]:
    sizes = [shape[i] if n == 0 and not allowzero else n for i, n in enumerate(sizes)]
    known = prod(size for size in sizes if size != -1)
    return [prod(shape) // known if size == -1 else size for size in sizes]


def _item(sizes: Sequence[int], axis: int) -> int:
    return int(sizes[axis])


def _flatten(x: Term, *, axis: int = 1) -> Term:
    axis = axis if axis == x.rank else x.axis(axis)
    return shaped(x, x.flat, [prod(x.shape[:axis]), prod(x.shape[axis:])])


def _squeeze(x: Term, axes: Term | None = None) -> Term:
    if axes is None and symbols_in(x.shape):
        raise Error(f"past rank {MAX_RANK}, it needs `axes` or a fixed shape")
    dropped = [x.axis(a) for a in _fixed(axes)] or [a for a, n in enumerate(x.shape) if n == 1]
    return shaped(x, x.flat, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def _unsqueeze(x: Term, axes: Term) -> Term:
    sizes = iter(x.shape)
    places = np.expand_dims(np.empty([0] * x.rank), tuple(_fixed(axes))).shape
    return shaped(x, x.flat, [1 if added else next(sizes) for added in places])


def _fixed(term: Term | None) -> list[int]:
    if term and term.constant is None:
        raise Error(f"past rank {MAX_RANK}, `{term.name}` must be a constant")
    return term.listed if term else []


def _transpose(x: Term, *, perm: Sequence[int] | None = None) -> Term:
    order = list(range(x.rank))[::-1] if perm is None else perm
    if sorted(order) != list(range(x.rank)):
        raise Error(f"`perm` must name each of the {x.rank} axes once")
    return shaped(x, permuted(x.flat, x.shape, order), [x.shape[axis] for axis in order])


def _expand(x: Term, shape: Term) -> Term:
    target = _common(x.context, x.shape, shape.listed)
    return shaped(x, expanded(x.flat, _padded(x.shape, len(target)), target), target)


def _elementwise(result: Term, *inputs: Term | None, **attrs: Any) -> Term:
    shape = reduce(partial(_common, result.context), [each.shape for each in inputs if each])

    def flat(x: Term) -> Term:
        if all(size == 1 for size in x.shape):
            return shaped(x, x.flat, [1]) if x.rank else x
        return shaped(x, expanded(x.flat, _padded(x.shape, len(shape)), shape), [prod(shape)])

    y = table.MAPPINGS[result.op](*(each and flat(each) for each in inputs), **attrs)
    return shaped(result, y.value if isinstance(y, Term) else y, shape)


def _padded(shape: Shape, rank: int) -> Shape:
    return [1] * (rank - len(shape)) + list(shape)


def _common(context: Context, a: Shape, b: Shape) -> Shape:
    """The shape to which two broadcast."""
    rank = max(len(a), len(b))
    return [
        old if new in (1, old) else context.size(_broadcast, old, new) if old != 1 else new
        for old, new in zip(_padded(a, rank), _padded(b, rank), strict=True)
    ]


def _broadcast(a: int, b: int) -> int:
    return int(np.broadcast_shapes(a, b)[0])


def _around(x: Term, axis: int) -> Term:
    """A view of rank 3, with the axis in the middle."""
    return shaped(x, x.flat, [prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :])])


def _restored(x: Term, axis: int, result: Value | Term, middle: Shape | None = None) -> Term:
    value = result.value if isinstance(result, Term) else result
    middle = [value.shape[1]] if middle is None else middle
    return shaped(x, value, [*x.shape[:axis], *middle, *x.shape[axis + 1 :]])


def _concat(*parts: Term, axis: int) -> Term:
    axis = parts[0].axis(axis)
    joined = ops.concat([_around(part, axis).value for part in parts], axis=1)
    return _restored(parts[0], axis, joined)


def _gather(x: Term, indices: Term, *, axis: int = 0) -> Term:
    axis = x.axis(axis)
    picked = ops.checked_gather(_around(x, axis).value, indices.flat, axis=1)
    return _restored(x, axis, picked, indices.shape)


def _gather_elements(x: Term, indices: Term, *, axis: int = 0) -> Term:
    axis = x.axis(axis)
    for other, (size, wanted) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if other != axis and size != wanted:  # the indices may cover only a corner
            end = x.context.size(_within, wanted, size)
            corner = ops.slice(_around(x, other).value, [0], [end], axes=[1])
            x = _restored(x, other, corner, [wanted])
    picked = ops.gather_elements(_around(x, axis).value, _around(indices, axis).value, axis=1)
    return shaped(x, picked, indices.shape)


def _within(wanted: int, size: int) -> int:
    if wanted > size:
        raise Error(f"the indices of GatherElements have an axis of {wanted}, and its data {size}")
    return wanted


def _split(x: Term, *split: Term | None, axis: int = 0, **attrs: Any) -> list[Term]:
    axis = x.axis(axis)
    parts = table.MAPPINGS["Split"](_around(x, axis), *split, axis=1, **attrs)
    return [_restored(x, axis, part) for part in parts]


def _slice(
    x: Term, starts: Term, ends: Term, axes: Term | None = None, steps: Term | None = None
) -> Term:
    def item(term: Term, index: int) -> Term:
        term.array  # noqa: B018 - the host reads it, if it has yet to
        assert isinstance(term.host, np.ndarray)
        return Term(x.context, term.name, term.dtype, term.host[index : index + 1], term.fed)

    middle = Term(x.context, "", starts.dtype, np.array([1]))
    for index, axis in enumerate(map(x.axis, _fixed(axes) or range(len(starts.listed)))):
        cut = partial(table.MAPPINGS["Slice"], _around(x, axis), item(starts, index))
        x = _restored(x, axis, cut(item(ends, index), middle, steps and item(steps, index)))
    return x


_MAPPINGS: dict[str, Callable[..., Any]] = {
    "Concat": _concat,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
