"""The small arrays that a graph computes on the host, in place of NumPy's."""

import math
from math import prod
from typing import Any, NamedTuple

from shaderloom.codegen.emit.translation.builtins import span
from shaderloom.codegen.emit.translation.dialects import MOST_WHOLE
from shaderloom.runtime.errors import Error
from shaderloom.runtime.registry_v1 import strides

from .primitives import element_bytes, f32_bits, like, to_f32
from .records import ARRAY

#: The most elements of an array on the host.
MOST_ELEMENTS = 1 << 24
#: Each integer dtype, with its least value and its count of values.
_INTEGERS = (
    ("i8", -(2**7), 2**8),
    ("u8", 0, 2**8),
    ("i16", -(2**15), 2**16),
    ("u16", 0, 2**16),
    ("i32", -(2**31), 2**32),
    ("u32", 0, 2**32),
)
#: Each float dtype that is narrower than f32: the bits of its fraction, and its largest exponent.
_NARROW = (("f16", 10, 15), ("bf16", 7, 127))
_FLOATS = ("f64", "f32", "f16", "bf16")
_NOT_WHOLE = -(2**62)  # what an infinity or a NaN becomes as an integer


class Array(NamedTuple):
    tag: str
    dtype: str  # one of the device's, or i16, u16, i64 or f64
    dims: Any
    items: Any  # in row-major order


def is_array(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 4 and value[0] == ARRAY


def is_float(dtype: str) -> bool:
    return dtype in _FLOATS


def make(dtype: str, dims: Any, items: Any) -> Array:
    return Array(ARRAY, dtype, tuple(dims), items)


def counted(dims: Any) -> int:
    """The elements of an array that is about to be made."""
    if min(dims, default=0) < 0 or prod(dims) > MOST_ELEMENTS:
        raise Error(f"the host cannot compute an array of {dims}: its limit is {MOST_ELEMENTS}")
    count: int = prod(dims)
    return count


def array_of(value: Any, dtype: Any = None) -> Array:
    """An array, a number or nested lists, as an array."""
    if is_array(value):
        found = make(value[1], value[2], value[3])
    elif not isinstance(value, tuple | list):
        found = make("i64" if isinstance(value, int) else "f64", (), [value])
    else:
        rows = [array_of(item) for item in value]
        inner = rows[0].dims if rows else ()
        if any(row.dims != inner for row in rows):
            raise Error(f"the rows of {value} differ in length")
        own = "f64" if any(is_float(row.dtype) for row in rows) else "i64"
        found = make(own, (len(rows), *inner), [item for row in rows for item in row.items])
    if dtype is None or dtype == found.dtype:
        return found
    return make(dtype, found.dims, converted(found.items, dtype))


def converted(items: Any, dtype: str) -> Any:
    if dtype == "bool":
        return [item != 0 for item in items]
    if dtype == "f64":
        return [float(item) for item in items]
    if is_float(dtype):
        items = [to_f32(item) for item in items]
        for name, fraction, highest in _NARROW:
            if name == dtype:
                return [_narrowed(item, fraction, highest) for item in items]
        return items
    items = [int(item) if abs(item) <= MOST_WHOLE else _NOT_WHOLE for item in items]
    for name, least, count in _INTEGERS:
        if name == dtype:
            return [(item % count - least) % count + least for item in items]
    return items


def nearest(number: float) -> float:
    """Rounded to a whole number, with ties to the even one."""
    if not abs(number) < 2**52:
        return number
    below = math.floor(number)
    up = number - below > 0.5 or (number - below == 0.5 and below % 2 == 1)
    return float(below + up) or number * 0.0  # a zero keeps its sign


def _exponent(number: float, highest: int) -> int:
    return max(f32_bits(number) // 2**23 % 256 - 127, 1 - highest)


def _narrowed(number: float, fraction: int, highest: int) -> float:
    if not math.isfinite(number):
        return number
    unit = math.pow(2, _exponent(number, highest) - fraction)
    number = nearest(number / unit) * unit
    return number * math.inf if abs(number) >= math.pow(2, highest + 1) else number


def _bits(item: Any, dtype: str) -> int:
    if dtype == "f32":
        return f32_bits(item)
    if dtype == "bf16":
        return f32_bits(item) // 2**16
    if dtype != "f16":
        return int(item) % int(256 ** element_bytes(dtype))
    sign = f32_bits(item) // 2**31 * 2**15
    if not math.isfinite(item):
        return sign + (0x7C00 if abs(item) == math.inf else 0x7E00)
    exponent = _exponent(item, 15)
    return sign + (exponent + 14) * 1024 + int(abs(item) / math.pow(2, exponent - 10))


def words_of(array: Array) -> Any:
    """An array as the device holds it."""
    bits = [_bits(item, array.dtype) for item in array.items]
    width = element_bytes(array.dtype)
    if width == 4:
        return bits
    return [
        sum(item * 256 ** (width * place) for place, item in enumerate(bits[i : i + 4 // width]))
        for i in range(0, len(bits), 4 // width)
    ]


def for_upload(value: Any, dtype: str, declared: Any) -> Array:
    """Narrowing rounds floats, and refuses what it would wreck."""
    given = array_of(value)
    array = array_of(given, dtype)
    for was, now in zip(given.items, array.items, strict=True):
        if (math.isfinite(was) and not math.isfinite(now)) if is_float(dtype) else now != was:
            raise Error(f"the value {was} does not fit in {dtype}")
    if declared is not None:
        pairs = zip(declared, array.dims, strict=False)
        if len(declared) != len(array.dims) or any(size not in (None, had) for size, had in pairs):
            raise Error(f"the host computed a tensor of shape {array.dims}, not {declared}")
    return array


def picked(array: Array, offset: int, dims: Any, moves: Any) -> Array:
    """The elements from an offset, by a move for each axis of the result."""
    places = [offset] if counted(dims) else []
    for size, move in zip(dims, moves, strict=True):
        steps = [index * move for index in range(size if places else 0)]
        places = [place + step for place in places for step in steps]
    return make(array.dtype, dims, [array.items[place] for place in places])


def broadcast_dims(*shapes: Any) -> Any:
    dims = [1] * max([len(shape) for shape in shapes])
    for shape in shapes:
        for axis, size in enumerate(shape, len(dims) - len(shape)):
            if size not in (1, dims[axis]) and dims[axis] != 1:
                raise Error(f"the shapes {shapes} do not broadcast")
            dims[axis] = dims[axis] if size == 1 else size
    return tuple(dims)


def spread(array: Array, dims: Any) -> Any:
    """The items of an array that is broadcast to a shape."""
    if array.dims == dims:
        return array.items
    if len(array.items) == 1:
        return list(array.items) * counted(dims)
    own = (1,) * (len(dims) - len(array.dims)) + array.dims
    moves = [move if size > 1 else 0 for size, move in zip(own, strides(own), strict=True)]
    return picked(array, 0, dims, moves).items


def elementwise(function: Any, dtype: Any, *values: Any) -> Array:
    arrays = [array_of(value) for value in values]
    dims = broadcast_dims(*[array.dims for array in arrays])
    lists = [spread(array, dims) for array in arrays]
    items = [function(*[each[i] for each in lists]) for i in range(counted(dims))]
    dtype = dtype or ("f64" if any(isinstance(item, float) for item in items) else "i64")
    return make(dtype, dims, converted(items, dtype))


def plain(value: Any) -> Any:
    """With nested lists in place of arrays."""
    if not is_array(value):
        return like(value, [plain(i) for i in value]) if isinstance(value, tuple | list) else value
    array = array_of(value)
    if len(array.dims) < 2:
        return tuple(array.items) if array.dims else array.items[0]
    return tuple(plain(item_of(array, index)) for index in range(array.dims[0]))


def on_lists(function: Any, *arguments: Any) -> Any:
    return function(*plain(arguments))


def item_of(whole: Any, index: Any) -> Any:
    if not is_array(whole):
        return whole[index]
    array = array_of(whole)
    start = range(array.dims[0])[index] * prod(array.dims[1:])
    row = make(array.dtype, array.dims[1:], array.items[start : start + prod(array.dims[1:])])
    return row if row.dims else row.items[0]


def sliced(array: Array, bounds: Any) -> Array:
    """`bounds` has a start, a stop and a step for each axis."""
    offset, dims, moves = 0, [], []
    for size, move, (start, stop, step) in zip(
        array.dims, strides(array.dims), bounds, strict=True
    ):
        taken = span(size, start, stop, step)
        offset += taken[0] * move if taken else 0
        dims.append(len(taken))
        moves.append((taken[1] - taken[0]) * move if len(taken) > 1 else 0)
    return picked(array, offset, dims, moves)


def part_of(whole: Any, start: Any, stop: Any, step: Any) -> Any:
    if not is_array(whole):
        return whole[start:stop:step]
    array = array_of(whole)
    return sliced(array, [(start, stop, step), *[(None, None, None) for _ in array.dims[1:]]])


def shape_of(value: Any) -> Any:
    return array_of(value).dims


def size_of(value: Any, axis: Any = None) -> Any:
    return len(array_of(value).items) if axis is None else shape_of(value)[axis]


def element(value: Any, index: Any = None) -> Any:
    items = array_of(value).items
    if index is None and len(items) != 1:
        raise Error(f"one number was expected, and there are {len(items)}")
    return items[index or 0]


def flattened(value: Any) -> Array:
    array = array_of(value)
    return make(array.dtype, (len(array.items),), array.items)


def numbers(first: Any, stop: Any = None, step: Any = 1) -> Array:
    start, end = (0, first) if stop is None else (first, stop)
    whole = all(isinstance(each, int) for each in (start, end, step))
    count = max(-((start - end) // step) if whole else -math.floor((start - end) / step), 0)
    items = [start + index * step for index in range(counted((count,)))]
    return array_of(make("i64", (count,), items), "i64" if whole else "f64")
