"""Arithmetic and the numeric built-ins, by their names in WGSL. SPIR-V's map onto the same."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from shaderloom.runtime.formats import Array

from .values import Value, vector

Function = Callable[..., Value]


def signed(value: Array) -> Array:
    return value if value.dtype.kind == "i" else value.view(f"i{value.itemsize}")


def unsigned(value: Array) -> Array:
    return value if value.dtype.kind == "u" else value.view(f"u{value.itemsize}")


def convert(value: Value, dtype: np.dtype[Any]) -> Value:
    """A float that an integer cannot hold saturates."""
    if isinstance(value, list):
        return [convert(part, dtype) for part in value]
    if value.dtype.kind == "f" and dtype.kind in "iu":
        limits, float_ = np.iinfo(dtype), value.dtype.type
        high = min(float(np.finfo(value.dtype).max), float(limits.max))
        high = high if float(float_(high)) <= limits.max else np.nextafter(float_(high), float_(0))
        low = max(float(np.finfo(value.dtype).min), float(limits.min))
        value = np.clip(np.nan_to_num(value.astype(np.float64)), low, float(high))
    return value.astype(dtype, copy=False)


def bitcast(value: Array, dtype: np.dtype[Any]) -> Array:
    if value.itemsize == dtype.itemsize:
        return value.view(dtype)
    parts = np.ascontiguousarray(np.atleast_2d(value).T).view(dtype).T
    return parts if len(parts) > 1 else parts[0]


def divide(a: Array, b: Array) -> Array:
    """Integers are rounded towards zero, and are left as they are by a divisor of 0."""
    if a.dtype.kind == "f":
        return a / b
    b = b + (b == 0)
    quotient: Array = a // b if a.dtype.kind == "u" else (a - np.fmod(a, b)) // b
    return quotient


def remainder(a: Array, b: Array) -> Array:
    found: Array = a - b * (np.trunc(a / b) if a.dtype.kind == "f" else divide(a, b))
    return found if a.dtype.kind == "f" else found * (b != 0)


def _shift(how: np.ufunc, a: Array, b: Array) -> Array:
    shifted: Array = how(a, (b & (8 * a.itemsize - 1)).astype(a.dtype, copy=False))
    return shifted


def dot(a: Array, b: Array) -> Array:
    total: Array = np.add.reduce(a * b, 0, a.dtype)
    return total


def multiply(a: Value, b: Value) -> Value:
    """Either side may be a matrix."""
    if isinstance(b, list):
        if not isinstance(a, list) and a.ndim == 2:
            return vector([dot(a, column) for column in b])
        return [multiply(a, column) for column in b]
    if not isinstance(a, list):
        return a * b
    if b.ndim == 1:
        return [column * b for column in a]
    return reduce(np.add, map(np.multiply, a, b))


def by_columns(how: Function) -> Function:
    return lambda a, b: list(map(how, a, b))


OPERATORS: dict[str, Function] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": divide, "%": remainder},
    **{"&": np.bitwise_and, "|": np.bitwise_or, "^": np.bitwise_xor},
    **{"<<": partial(_shift, np.left_shift), ">>": partial(_shift, np.right_shift)},
    **{"==": np.equal, "!=": np.not_equal, "<": np.less, "<=": np.less_equal},
    **{">": np.greater, ">=": np.greater_equal},
}


def _length(a: Array) -> Array:
    found: Array = np.sqrt(dot(a, a)) if a.ndim == 2 else np.abs(a)
    return found


def _inner(a: Array, b: Array) -> Array:
    return dot(a, b) if a.ndim == 2 else a * b


def _clamp(x: Array, low: Any, high: Any) -> Array:
    found: Array = np.fmin(np.fmax(x, low), high)
    return found


def _smoothstep(low: Array, high: Array, x: Array) -> Array:
    t = _clamp((x - low) / (high - low), 0, 1)
    found: Array = t * t * (3 - 2 * t)
    return found


def _refract(incident: Array, normal: Array, ratio: Array) -> Array:
    cosine = _inner(normal, incident)
    k = 1 - ratio * ratio * (1 - cosine * cosine)
    bent = ratio * incident - (ratio * cosine + np.sqrt(k)) * normal
    found: Array = np.where(k < 0, np.zeros_like(bent), bent)
    return found


def _determinant(columns: list[Array]) -> Array:
    square = np.stack(np.broadcast_arrays(*columns)).T.astype(np.float64)
    found: Array = np.linalg.det(square).astype(columns[0].dtype)
    return found


def _bits(value: Array) -> Array:
    """With a last axis of its bits, from the lowest."""
    return np.unpackbits(np.ascontiguousarray(value)[..., None].view(np.uint8), -1, None, "little")


def _reverse_bits(value: Array) -> Array:
    return np.packbits(_bits(value)[..., ::-1], -1, "little").view(value.dtype)[..., 0]


def _zeros_before(value: Array, step: int) -> Array:
    bits = _bits(value)[..., ::step]
    found: Array = np.where(value == 0, bits.shape[-1], bits.argmax(-1)).astype(value.dtype)
    return found


def _first_leading_bit(value: Array) -> Array:
    magnitude = np.where(value < 0, ~value, value)
    return (np.frexp(magnitude.astype(np.float64))[1] - 1).astype(value.dtype)


def _field(offset: Array, count: Array) -> tuple[Array, Array]:
    start = np.minimum(offset.astype(np.int64), 32)
    return start, np.minimum(count.astype(np.int64), 32 - start)


def _extract_bits(value: Array, offset: Array, count: Array) -> Array:
    start, length = _field(offset, count)
    found = value.astype(np.int64) >> start & (1 << length) - 1
    if value.dtype.kind == "i":
        found = found - (found << 1 & 1 << length)
    return np.asarray(found.astype(value.dtype))


def _insert_bits(value: Array, new: Array, offset: Array, count: Array) -> Array:
    start, length = _field(offset, count)
    field = (1 << length) - 1 << start
    return (value & ~field | new.astype(np.int64) << start & field).astype(value.dtype)


def _pack(narrow: str, scale: int, value: Array) -> Array:
    if scale:
        value = np.floor(0.5 + scale * _clamp(value, -(narrow[0] == "i"), 1))
    return bitcast(value.astype(narrow), np.dtype(np.uint32))


def _unpack(narrow: str, scale: int, wide: str, word: Array) -> Array:
    value = bitcast(word, np.dtype(narrow)).astype(wide)
    return np.fmax(value / np.float32(scale), -1) if scale else value


#: What follows `pack` or `unpack`: each part's type, what stands for 1 there, and its own type.
_PACKED = {
    "4x8snorm": ("i1", 127, "f4"),
    "4x8unorm": ("u1", 255, "f4"),
    "2x16snorm": ("i2", 32767, "f4"),
    "2x16unorm": ("u2", 65535, "f4"),
    "2x16float": ("f2", 0, "f4"),
    "4xI8": ("i1", 0, "i4"),
    "4xU8": ("u1", 0, "u4"),
}
_SAME_NAME = (
    "ceil cos cosh degrees exp exp2 floor log log2 radians sign sin sinh sqrt tan tanh trunc"
)
_INVERSES = "cos cosh sin sinh tan tanh tan2"

FUNCTIONS: dict[str, Function] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in _INVERSES.split()},
    **{f"pack{name}": partial(_pack, *how[:2]) for name, how in _PACKED.items()},
    **{f"unpack{name}": partial(_unpack, *how) for name, how in _PACKED.items()},
    **{"abs": np.abs, "min": np.fmin, "max": np.fmax, "round": np.rint, "pow": np.power},
    **{"clamp": _clamp, "dot": dot, "length": _length, "ldexp": np.ldexp},
    **{"smoothstep": _smoothstep, "refract": _refract, "determinant": _determinant},
    **{"extractBits": _extract_bits, "insertBits": _insert_bits, "reverseBits": _reverse_bits},
    "firstLeadingBit": _first_leading_bit,
    "firstTrailingBit": lambda a: np.where(a == 0, ~a, _zeros_before(a, 1)),
    "countLeadingZeros": lambda a: _zeros_before(a, -1),
    "countTrailingZeros": lambda a: _zeros_before(a, 1),
    "countOneBits": lambda a: _bits(a).sum(-1).astype(a.dtype),
    "pack4xI8Clamp": lambda a: _pack("i1", 0, _clamp(a, -128, 127)),
    "pack4xU8Clamp": lambda a: _pack("u1", 0, _clamp(a, 0, 255)),
    "dot4I8Packed": lambda a, b: dot(*(_unpack("i1", 0, "i4", word) for word in (a, b))),
    "dot4U8Packed": lambda a, b: dot(*(_unpack("u1", 0, "u4", word) for word in (a, b))),
    "all": lambda a: a.all(0) if a.ndim == 2 else a,
    "any": lambda a: a.any(0) if a.ndim == 2 else a,
    "select": lambda no, yes, condition: np.where(condition, yes, no),
    "fma": lambda a, b, c: (a.astype(np.float64) * b + c).astype(a.dtype),
    "mix": lambda a, b, t: a * (1 - t) + b * t,
    "step": lambda edge, x: (edge <= x).astype(x.dtype),
    "fract": lambda a: a - np.floor(a),
    "saturate": lambda a: _clamp(a, 0, 1),
    "inverseSqrt": lambda a: 1 / np.sqrt(a),
    "quantizeToF16": lambda a: a.astype(np.float16).astype(np.float32),
    "modf": lambda a: list(np.modf(a)),
    "frexp": lambda a: list(np.frexp(a)),
    "distance": lambda a, b: _length(a - b),
    "normalize": lambda a: a / _length(a),
    "reflect": lambda incident, normal: incident - 2 * _inner(normal, incident) * normal,
    "faceForward": lambda a, b, c: np.where(_inner(b, c) < 0, a, -a),
    "cross": lambda a, b: a[[1, 2, 0]] * b[[2, 0, 1]] - a[[2, 0, 1]] * b[[1, 2, 0]],
    "transpose": lambda columns: [vector(row) for row in zip(*columns, strict=True)],
}
