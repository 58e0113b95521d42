"""Shape arithmetic: nodes of constants are folded, and those of shapes become symbols.

A symbol costs nothing unless an attr or an upload reads it, and is then computed at a resize.
Short vectors keep a symbol for each item, so that the graph still knows ranks and fixed sizes.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from shaderloom.runtime.formats import Array
from shaderloom.runtime.graph.symbols import Symbol, natural, symbols_in

from .model import SHORT, Node
from .terms import INT64, Dtype, Term

#: The most elements of a constant that shape arithmetic reads.
_TABLE = 1 << 16


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def slice_starts(shape: Sequence[int], starts: Any, axes: Any) -> list[int]:
    """Going backwards from before the first element, Python takes nothing, and ONNX takes it."""
    pairs = zip(starts, range(len(starts)) if axes is None else axes, strict=True)
    return [max(int(start), -shape[axis]) for start, axis in pairs]


def _slice(x: Array, starts: Any, ends: Array, axes: Any = None, steps: Any = None) -> Array:
    index, starts = [slice(None)] * x.ndim, slice_starts(x.shape, starts, axes)
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice(starts[i], ends[i], 1 if steps is None else steps[i])
    return x[tuple(index)]


def _reshape(x: Array, shape: Array, allowzero: int = 0) -> Array:
    return x.reshape([n if n or allowzero else x.shape[i] for i, n in enumerate(shape)])


def _gather_elements(x: Array, indices: Array, axis: int = 0) -> Array:
    at: list[Any] = list(np.indices(indices.shape))
    at[axis] = indices
    return np.asarray(x[tuple(at)])


def _range(start: Array, limit: Array, delta: Array, stash_type: int = 1) -> Array:
    first, last, step = start.item(), limit.item(), delta.item()
    count = -((first - last) // step) if start.dtype.kind == "i" else np.ceil((last - first) / step)
    if count >= 2**31:
        raise ValueError(f"a range of {count} elements is too long")
    return np.asarray(first + np.arange(max(int(count), 0)) * step)


def _reducer(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(x: Array, axes: Any = (), keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        every = () if noop_with_empty_axes else None
        return function(x, tuple(axes) or every, keepdims=bool(keepdims))

    return run


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cast": lambda x, **_: x,
    "Ceil": np.ceil,
    "Div": _divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "Max": lambda *all_: reduce(np.maximum, all_),
    "Min": lambda *all_: reduce(np.minimum, all_),
    "Mod": lambda a, b, fmod=0: np.fmod(a, b) if fmod else np.mod(a, b),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": np.power,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sign": np.sign,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
    "Xor": np.logical_xor,
}
#: These only move the elements of their first input, or for Concat of all.
_MOVES: dict[str, Callable[..., Any]] = {
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Flatten": lambda x, axis=1: x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:])),
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": lambda x, axes=None: np.squeeze(x, None if axes is None else tuple(axes.flat)),
    "Tile": np.tile,
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes.flat)),
}
_REDUCTIONS = {
    "ReduceMax": _reducer(np.max),
    "ReduceMin": _reducer(np.min),
    "ReduceProd": _reducer(np.prod),
    "ReduceSum": _reducer(np.sum),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **_ELEMENTWISE,
    **_MOVES,
    **_REDUCTIONS,
    "Clip": lambda x, low=None, high=None: x if low is high is None else np.clip(x, low, high),
    "ConstantOfShape": lambda shape, value=0: np.broadcast_to(np.ravel(value)[0], tuple(shape)),
    "GatherElements": _gather_elements,
    "Range": _range,
}
_SYMBOLIC = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul}


def evaluate(node: Node, inputs: Sequence[Term | None], dtype: Dtype) -> Array | Symbol | None:
    """A node's output as the host knows it, if it does."""
    terms = [term for term in inputs if term]
    if node.op not in _FUNCTIONS or any(term.host is None for term in terms):
        return None
    attrs, graph = tuple(node.attrs.items()), terms[0].context.graph
    arrays = [term.host for term in terms if isinstance(term.host, np.ndarray)]
    if any(term.constant is None for term in terms):
        # A symbol keeps its constants on the host, and arithmetic with a weight sets no shape.
        weighs = node.op in _ELEMENTWISE and dtype.kind == "f" and any(t.fed for t in terms)
        if any(array.size > (SHORT if weighs else _TABLE) for array in arrays):
            return None
        if len(arrays) == len(terms) and all(array.size <= SHORT for array in arrays):
            itemized = _itemized(node, inputs, arrays, dtype)
            if itemized is not None:
                return itemized
    arguments = (term and term.array for term in inputs)
    whole: Array | Symbol = graph.host(_compute, node.op, attrs, dtype.name, *arguments)
    if isinstance(whole, Symbol) and len(arrays) == len(terms):
        # These have a shape that their inputs' shapes and their constants fix.
        fixed = node.op in _REDUCTIONS and all(term.constant is not None for term in terms[1:])
        if fixed or node.op in ("Gather", "Clip"):
            blanks = (
                t and (np.zeros(t.shape, t.dtype) if t.constant is None else t.host) for t in inputs
            )
            return split(terms[0], whole, _compute(node.op, attrs, dtype.name, *blanks).shape)
    return whole


def split(beside: Term, whole: Symbol, shape: tuple[int, ...]) -> Array | Symbol:
    """An array with a symbol for each item, if it is short."""
    if prod(shape) > SHORT:
        return whole
    graph = beside.context.graph
    items = [graph.host(np.ndarray.item, whole, i) for i in range(prod(shape))]
    return gathered(items, shape, beside.dtype)


def take_from_device(term: Term) -> None:
    """Have the host read a term's elements, whenever a shape or a setting follows from them."""
    value = term.unrounded
    term.host = whole = term.context.graph.host(_as_given, value, term.dtype.name)
    term.fed = True
    if isinstance(whole, Symbol) and value.rank in (0, 1) and not symbols_in(value.shape):
        term.host = split(term, whole, value.shape)


def _as_given(array: Array, dtype: str) -> Array:
    """Integers keep all their bits."""
    return array.astype(INT64 if np.dtype(dtype).kind == "i" else dtype, copy=False)


def read_back(term: Term) -> None:
    """Have the host know a term that the device computes.

    Shape arithmetic is done again on the host, from what it starts with. So fixed sizes stay known,
    and all that follows from one value needs one read.
    """
    if term.node and is_shape_arithmetic(term):
        for each in term.inputs:
            if each and each.host is None:
                read_back(each)
        term.host, term.fed = evaluate(term.node, term.inputs, term.dtype), True
    if term.host is None:
        take_from_device(term)


def is_shape_arithmetic(term: Term) -> bool:
    """Whether the host could compute it from a few integers."""

    def short(each: Term) -> bool:
        if each.host is not None:
            return isinstance(each.host, np.ndarray) and each.host.size <= SHORT
        if each.fault or each.dims or each.device is None or each.dtype.kind not in "bi":
            return False
        return not symbols_in(each.shape) and prod(each.shape) <= SHORT

    known = term.op in _ELEMENTWISE or term.op in _MOVES or term.op == "Clip"
    sound = known and term.node is not None and not term.node.faults
    return sound and term.dtype.kind in "bi" and all(map(short, filter(None, term.inputs)))


def gathered(items: Sequence[Any], shape: tuple[int, ...], dtype: Dtype = INT64) -> Array:
    if not symbols_in(items):
        return np.array(items, dtype).reshape(shape)
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array.reshape(shape)


def _compute(op: str, attrs: tuple[tuple[str, Any], ...], dtype: str, *inputs: Any) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(_FUNCTIONS[op](*inputs, **dict(attrs))).astype(dtype, copy=False)


def _itemized(
    node: Node, inputs: Sequence[Any], arrays: Sequence[Array], dtype: Dtype
) -> Array | None:
    if node.op in _ELEMENTWISE:
        spread = np.broadcast_arrays(*arrays)
        if spread[0].size > SHORT:
            return None
        rows = zip(*(array.ravel().tolist() for array in spread), strict=True)
        return gathered([_item(node, inputs, row, dtype) for row in rows], spread[0].shape, dtype)
    count = len(inputs) if node.op == "Concat" else 1
    if node.op not in _MOVES or any(term and term.constant is None for term in inputs[count:]):
        return None
    # Move the items' places, and then look them up.
    pool: list[Any] = []
    places = []
    for array in arrays[:count]:
        places.append(len(pool) + np.arange(array.size).reshape(array.shape))
        pool += array.ravel().tolist()
    settings = (term and term.host for term in inputs[count:])
    moved = np.asarray(_MOVES[node.op](*places, *settings, **node.attrs))
    return (
        None if moved.size > SHORT else gathered([pool[i] for i in moved.flat], moved.shape, dtype)
    )


def _item(node: Node, inputs: Sequence[Term], row: tuple[Any, ...], dtype: Dtype) -> Any:
    """One item of an elementwise result. Sizes stay the same symbols wherever they can."""
    op, first = node.op, row[0]
    if op == "Where" and not isinstance(first, Symbol):
        return row[1] if first else row[2]
    if symbols_in(row) and all(term.dtype.kind == "i" for term in inputs):
        signs = [natural(item) for item in row]
        if op in _SYMBOLIC:
            return _SYMBOLIC[op](*row)
        if op == "Div" and all(signs):
            return first // row[1]
        if op == "Cast" and dtype.kind == "i" and (dtype == INT64 or signs[0]):
            return first
        if op == "Equal" and first is row[1]:
            return True
        if op == "Equal" and any(signs) and any(type(n) is int and n < 0 for n in row):
            return False
    dtypes = tuple(term.dtype.name for term in inputs)
    graph = inputs[0].context.graph
    return graph.host(_scalar, op, tuple(node.attrs.items()), dtype.name, dtypes, row)


def _scalar(op: str, attrs: Any, dtype: str, dtypes: Sequence[str], row: Sequence[Any]) -> Any:
    return _compute(op, attrs, dtype, *map(np.asarray, row, dtypes)).item()
