"""The shape arithmetic of ONNX models, which the importer does in NumPy.

An op's function takes its inputs as arrays, and then the attributes that `OPS` lists.
"""

import math
from collections.abc import Callable
from math import prod
from typing import Any

from shaderloom.runtime.errors import Error
from shaderloom.runtime.registry_v1 import strides

from . import graphs
from .arrays import (
    Array,
    array_of,
    broadcast_dims,
    converted,
    counted,
    element,
    elementwise,
    make,
    nearest,
    numbers,
    picked,
    plain,
    sliced,
    spread,
)
from .primitives import to_f32

_I32_MAX = 2**31 - 1


def compute(function: Any, dtype: str, inputs: Any, attrs: Any) -> Array:
    arrays = [None if given is None else array_of(given) for given in inputs]
    return array_of(function(*arrays, *attrs), dtype)


def compute_one(function: Any, dtype: str, dtypes: Any, row: Any) -> Any:
    items = [converted([item], own)[0] for item, own in zip(row, dtypes, strict=True)]
    return converted([function(*items)], dtype)[0]


def _floor(x: Any) -> Any:
    return float(math.floor(x)) if abs(x) < 2**52 else x


def _ceil(x: Any) -> Any:
    return -_floor(-x)


def _divide(a: Any, b: Any) -> Any:
    if isinstance(a, int):
        return (a - _fmod(a, b)) // b if b else 0
    return a / b if b else a * math.inf


def _fmod(a: Any, b: Any) -> Any:
    return _sign(a) * _mod(abs(a), abs(b))


def _mod(a: Any, b: Any) -> Any:
    return a % b if b else 0 if isinstance(a, int) else math.nan


def _sign(x: Any) -> Any:
    return 1 if x > 0 else -1 if x < 0 else x


def _log(x: Any) -> Any:
    return math.log(x) if x > 0 else -math.inf if x == 0 else math.nan


def _sqrt(x: Any) -> Any:
    return math.sqrt(x) if x >= 0 else math.nan


def _reciprocal(x: Any) -> Any:
    return _divide(1.0, x)


def _negate(x: Any) -> Any:
    return -x


def _not(x: Any) -> bool:
    return not x


def _differ(a: Any, b: Any) -> Any:
    return a != b


def _less(a: Any, b: Any) -> Any:
    return a < b


def _at_most(a: Any, b: Any) -> Any:
    return a <= b


def _greater(a: Any, b: Any) -> Any:
    return a > b


def _at_least(a: Any, b: Any) -> Any:
    return a >= b


def _where(condition: Any, a: Any, b: Any) -> Any:
    return a if condition else b


def _largest(*items: Any) -> Any:
    return math.nan if any(_is_nan(item) for item in items) else max(items)


def _smallest(*items: Any) -> Any:
    return math.nan if any(_is_nan(item) for item in items) else min(items)


def _is_nan(x: Any) -> bool:
    return not (x < 0 or x >= 0)


def _clip(x: Array, low: Any, high: Any) -> Array:
    x = x if low is None else elementwise(_largest, x.dtype, x, low)
    return x if high is None else elementwise(_smallest, x.dtype, x, high)


def _axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Error(f"the axis {axis} is out of range for rank {rank}")
    return axis % rank


def _concat(*given: Any) -> Array:
    *parts, axis = given
    first, axis = parts[0], _axis(axis, len(parts[0].dims))
    before, after = first.dims[:axis], first.dims[axis + 1 :]
    if any((part.dims[:axis], part.dims[axis + 1 :]) != (before, after) for part in parts):
        raise Error(f"the shapes {[part.dims for part in parts]} cannot be joined on axis {axis}")
    runs = [(part.items, prod(part.dims[axis:])) for part in parts]
    items = [own[i * run + n] for i in range(prod(before)) for own, run in runs for n in range(run)]
    return make(first.dtype, (*before, sum(part.dims[axis] for part in parts), *after), items)


def _expand(x: Array, shape: Array) -> Array:
    dims = broadcast_dims(x.dims, shape.items)
    return make(x.dtype, dims, spread(x, dims))


def _shaped(x: Array, dims: Any) -> Array:
    if prod(dims) != len(x.items):
        raise Error(f"an array of {x.dims} cannot take the shape {dims}")
    return make(x.dtype, dims, x.items)


def _flatten(x: Array, axis: int) -> Array:
    return _shaped(x, (prod(x.dims[:axis]), prod(x.dims[axis:])))


def _reshape(x: Array, shape: Array, allowzero: int) -> Array:
    dims = [n if n or allowzero else x.dims[i] for i, n in enumerate(shape.items)]
    known = prod([n for n in dims if n != -1])
    return _shaped(x, [len(x.items) // known if n == -1 else n for n in dims])


def _squeeze(x: Array, axes: Any) -> Array:
    rank = len(x.dims)
    ones = [axis for axis in range(rank) if x.dims[axis] == 1]
    gone = ones if axes is None else [_axis(axis, rank) for axis in axes.items]
    return _shaped(x, [size for axis, size in enumerate(x.dims) if axis not in gone])


def _unsqueeze(x: Array, axes: Array) -> Array:
    dims = list(x.dims)
    for axis in sorted([_axis(axis, len(dims) + len(axes.items)) for axis in axes.items]):
        dims = [*dims[:axis], 1, *dims[axis:]]
    return _shaped(x, dims)


def _gather(x: Array, indices: Array, axis: int) -> Array:
    axis = _axis(axis, len(x.dims))
    size, run = x.dims[axis], prod(x.dims[axis + 1 :])
    dims = (*x.dims[:axis], *indices.dims, *x.dims[axis + 1 :])
    rows = [graphs.position(index, size, axis) for index in indices.items]
    outer = range(prod(x.dims[:axis]) if counted(dims) else 0)
    items = [x.items[(i * size + row) * run + n] for i in outer for row in rows for n in range(run)]
    return make(x.dtype, dims, items)


def _gather_elements(x: Array, indices: Array, axis: int) -> Array:
    axis = _axis(axis, len(x.dims))
    moves = list(strides(x.dims))
    move, moves[axis] = moves[axis], 0
    starts = picked(numbers(max(len(x.items), 1)), 0, indices.dims, moves).items
    rows = [graphs.position(index, x.dims[axis], axis) for index in indices.items]
    items = [x.items[start + row * move] for start, row in zip(starts, rows, strict=True)]
    return make(x.dtype, indices.dims, items)


def _slice(x: Array, starts: Array, ends: Array, axes: Any, steps: Any) -> Array:
    bounds: Any = [(None, None, None) for _ in x.dims]
    for i, axis in enumerate(range(len(starts.items)) if axes is None else axes.items):
        start = max(starts.items[i], -x.dims[axis])
        bounds[axis] = (start, ends.items[i], 1 if steps is None else steps.items[i])
    return sliced(x, bounds)


def _tile(x: Array, repeats: Array) -> Array:
    axes = list(zip(repeats.items, x.dims, strides(x.dims), strict=True))
    dims = [n for count, size, _ in axes for n in (count, size)]
    tiled = picked(x, 0, dims, [n for _, _, move in axes for n in (0, move)])
    return _shaped(tiled, [count * size for count, size, _ in axes])


def _transpose(x: Array, order: Any) -> Array:
    order, moves = range(len(x.dims))[::-1] if order is None else order, strides(x.dims)
    return picked(x, 0, [x.dims[axis] for axis in order], [moves[axis] for axis in order])


def _reduce(x: Array, given: Any, axes: Any, keep: int, idle: int, function: Any) -> Array:
    rank = len(x.dims)
    axes = [_axis(axis, rank) for axis in (axes if given is None else given.items)]
    axes = axes if axes or idle else list(range(rank))
    kept = [axis for axis in range(rank) if axis not in axes]
    items, run = _transpose(x, kept + axes).items, prod([x.dims[axis] for axis in axes])
    dims = [1 if axis in axes else x.dims[axis] for axis in (range(rank) if keep else kept)]
    return make("", dims, [function(items[i * run : (i + 1) * run]) for i in range(prod(dims))])


def _filled(shape: Array, value: Any) -> Array:
    return make("", shape.items, [element(value, 0)] * counted(shape.items))


def _range(start: Array, limit: Array, step: Array) -> Array:
    return numbers(element(start), element(limit), element(step))


def packed(items: Any, shape: Any, dtype: str) -> Array:
    return _shaped(array_of(items, dtype), shape)


def narrowed(value: Any) -> Any:
    return plain(_clip(array_of(value), -_I32_MAX, _I32_MAX))


def flat_places(indices: Array, sizes: Any) -> Array:
    moves, depth, places = strides(sizes), len(sizes), []
    for start in range(0, len(indices.items), depth):
        row = [graphs.position(indices.items[start + i], sizes[i], i) for i in range(depth)]
        places.append(sum(index * move for index, move in zip(row, moves, strict=True)))
    return make("i64", indices.dims[:-1], places)


def scaled_size(size: int, scale: Any) -> int:
    return int(to_f32(to_f32(size) * to_f32(element(scale))))


def broadcast_size(old: int, new: int) -> Any:
    return broadcast_dims((old,), (new,))[0]


def taps(sizes: Any, counts: Any, moves: Any) -> Array:
    """The flat place under each tap of each patch. All padding lies one past the last place."""
    rows = [[0]]  # a place, or -1, for each tap and patch of the axes so far
    dims = (prod([move[0] for move in moves]), prod(counts))
    counted(dims)
    for size, count, (window, stride, dilation, before) in zip(sizes, counts, moves, strict=True):
        lines = [[t * dilation + n * stride - before for n in range(count)] for t in range(window)]
        rows = [
            [
                place * size + at if place >= 0 and 0 <= at < size else -1
                for place in row
                for at in line
            ]
            for row in rows
            for line in lines
        ]
    outside = prod(sizes)
    return make("i64", dims, [outside if place < 0 else place for row in rows for place in row])


def blocks(size: int, block: int) -> Array:
    return elementwise(graphs.floor_divide, "i64", numbers(size), block)


def diagonal(rows: int, columns: int) -> Array:
    if rows != columns:
        raise Error(f"a letter of Einsum stands for both {rows} and {columns} in one input")
    return numbers(0, rows * (rows + 1), rows + 1)


#: The function of each element.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": abs,
    "Add": graphs.add,
    "And": min,
    "Cast": graphs.same,
    "Ceil": _ceil,
    "Div": _divide,
    "Equal": graphs.equal,
    "Floor": _floor,
    "Fmod": _fmod,
    "Greater": _greater,
    "GreaterOrEqual": _at_least,
    "Less": _less,
    "LessOrEqual": _at_most,
    "Log": _log,
    "Max": _largest,
    "Min": _smallest,
    "Mod": _mod,
    "Mul": graphs.multiply,
    "Neg": _negate,
    "Not": _not,
    "Or": max,
    "Pow": graphs.power,
    "Reciprocal": _reciprocal,
    "Round": nearest,
    "Sign": _sign,
    "Sqrt": _sqrt,
    "Sub": graphs.subtract,
    "Where": _where,
    "Xor": _differ,
}
_REDUCING = {"axes": (), "keepdims": 1, "noop_with_empty_axes": 0}
#: Each other op's function, its count of inputs (0 for any), and its attributes with defaults.
OPS: dict[str, tuple[Callable[..., Any], int, dict[str, Any]]] = {
    "Clip": (_clip, 3, {}),
    "Concat": (_concat, 0, {"axis": 0}),
    "ConstantOfShape": (_filled, 1, {"value": 0}),
    "Expand": (_expand, 2, {}),
    "Flatten": (_flatten, 1, {"axis": 1}),
    "Gather": (_gather, 2, {"axis": 0}),
    "GatherElements": (_gather_elements, 2, {"axis": 0}),
    "Range": (_range, 3, {}),
    "ReduceMax": (_reduce, 2, _REDUCING | {"function": max}),
    "ReduceMin": (_reduce, 2, _REDUCING | {"function": min}),
    "ReduceProd": (_reduce, 2, _REDUCING | {"function": prod}),
    "ReduceSum": (_reduce, 2, _REDUCING | {"function": sum}),
    "Reshape": (_reshape, 2, {"allowzero": 0}),
    "Slice": (_slice, 5, {}),
    "Squeeze": (_squeeze, 2, {}),
    "Tile": (_tile, 2, {}),
    "Transpose": (_transpose, 1, {"perm": None}),
    "Unsqueeze": (_unsqueeze, 2, {}),
}
