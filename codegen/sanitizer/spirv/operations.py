"""SPIR-V's instructions that only compute, by their numbers.

An instruction, not a type, says whether integers are signed. So each views its operands as it needs
to, and its result is then viewed as the type that it has.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from shaderloom.codegen.sanitizer import arithmetic
from shaderloom.codegen.sanitizer.arithmetic import FUNCTIONS, OPERATORS, Function, signed, unsigned
from shaderloom.codegen.sanitizer.progress import Role
from shaderloom.codegen.sanitizer.values import Value, blend
from shaderloom.runtime.formats import Array

View = Callable[[Array], Array]


def _on(view: View, how: Function) -> Function:
    return lambda *operands: how(*map(view, operands))


def _same(value: Value) -> Value:
    return value


def _unordered(opposite: Function) -> Function:
    return lambda a, b: ~opposite(a, b)


def _ordered_not_equal(a: Array, b: Array) -> Array:
    return (a < b) | (a > b)


def _with_carry(a: Array, b: Array) -> Value:
    return [a + b, (a + b < a).astype(a.dtype)]


def _extended_product(a: Array, b: Array) -> Value:
    return [a * b, (a.astype(f"{a.dtype.kind}8") * b >> 8 * a.itemsize).astype(a.dtype)]


def _inverse(columns: list[Array]) -> Value:
    square = np.stack(np.broadcast_arrays(*columns)).T.astype(np.float64)
    singular = ~(np.abs(np.linalg.det(square)) > 0)[:, None, None]
    inverse = np.linalg.inv(np.where(singular, np.eye(len(columns)), square))
    return list(np.where(singular, np.nan, inverse).T.astype(columns[0].dtype))


_ORDERS = (np.greater, np.greater_equal, np.less, np.less_equal)
#: The ordered comparisons of floats, each with its opposite.
_FLOAT_ORDERS: tuple[tuple[Function, Function], ...] = (
    *((np.equal, _ordered_not_equal), (_ordered_not_equal, np.equal)),
    *((np.less, np.greater_equal), (np.greater, np.less_equal)),
    *((np.less_equal, np.greater), (np.greater_equal, np.less)),
)

CORE: dict[int, Function] = {
    **{83: _same, 400: _same, 100: _same, 86: lambda image, sampler: image},
    **{84: FUNCTIONS["transpose"], 116: FUNCTIONS["quantizeToF16"]},
    **{126: np.negative, 127: np.negative, 129: np.add, 131: np.subtract, 133: np.multiply},
    **{
        128: _on(unsigned, np.add),
        130: _on(unsigned, np.subtract),
        132: _on(unsigned, np.multiply),
    },
    **{134: _on(unsigned, np.floor_divide), 135: _on(signed, arithmetic.divide), 136: np.divide},
    **{137: _on(unsigned, np.mod), 138: _on(signed, np.fmod), 139: _on(signed, np.mod)},
    **{140: np.fmod, 141: np.mod, 142: np.multiply, 148: arithmetic.dot},
    **dict.fromkeys(range(143, 147), arithmetic.multiply),
    147: lambda a, b: [a * each for each in b],
    149: _with_carry,
    150: lambda a, b: [a - b, (a < b).astype(a.dtype)],
    **dict.fromkeys((151, 152), _extended_product),
    **{154: FUNCTIONS["any"], 155: FUNCTIONS["all"], 156: np.isnan, 157: np.isinf},
    **{164: np.equal, 165: np.not_equal, 166: np.logical_or, 167: np.logical_and},
    **{168: np.logical_not, 169: blend},
    **{170: _on(unsigned, np.equal), 171: _on(unsigned, np.not_equal)},
    **{172 + 2 * n: _on(unsigned, how) for n, how in enumerate(_ORDERS)},
    **{173 + 2 * n: _on(signed, how) for n, how in enumerate(_ORDERS)},
    **{180 + 2 * n: how for n, (how, _) in enumerate(_FLOAT_ORDERS)},
    **{181 + 2 * n: _unordered(opposite) for n, (_, opposite) in enumerate(_FLOAT_ORDERS)},
    **{194: _on(unsigned, OPERATORS[">>"]), 195: _on(signed, OPERATORS[">>"])},
    **{196: OPERATORS["<<"], 200: np.invert, 204: FUNCTIONS["reverseBits"]},
    **{197 + n: _on(unsigned, OPERATORS[operator]) for n, operator in enumerate("|^&")},
    201: FUNCTIONS["insertBits"],
    202: _on(signed, FUNCTIONS["extractBits"]),
    203: _on(unsigned, FUNCTIONS["extractBits"]),
}

#: Those that tell whether a loop makes progress, and how each views its operands.
ROLES: dict[int, tuple[Role, View]] = {
    **dict.fromkeys((170, 171, *range(172, 180, 2)), ("compares", unsigned)),
    **dict.fromkeys(range(173, 180, 2), ("compares", signed)),
    **dict.fromkeys(range(180, 192), ("compares", _same)),
    **dict.fromkeys((134, 135, 194, 195), ("divides", _same)),
    **dict.fromkeys((137, 138, 139, 199), ("wraps", _same)),
}


def _converting(view: View) -> Callable[[np.dtype[Any], Array], Value]:
    return lambda dtype, value: arithmetic.convert(view(value), dtype)


def _integer_dot(
    left: View, right: View, dtype: np.dtype[Any], a: Array, b: Array, *added: Array
) -> Array:
    """A number holds four bytes. The sum saturates only where something is added to it."""
    a, b = (x if x.ndim == 2 else arithmetic.bitcast(x, np.dtype(np.uint8)) for x in (a, b))
    total = arithmetic.dot(left(a).astype(np.int64), right(b).astype(np.int64))
    for more in added:
        total = np.clip(total + more, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return total.astype(dtype)


_DOTS = ((signed, signed), (unsigned, unsigned), (signed, unsigned))
INTEGER_DOTS = range(4450, 4456)

#: Those that first take the NumPy type of their result.
TYPED: dict[int, Function] = {
    **dict.fromkeys((109, 110, 115), _converting(_same)),
    **dict.fromkeys((111, 114), _converting(signed)),
    **dict.fromkeys((112, 113), _converting(unsigned)),
    124: lambda dtype, value: arithmetic.bitcast(value, dtype),
    205: lambda dtype, value: FUNCTIONS["countOneBits"](value).astype(dtype),
    **{op: partial(_integer_dot, *_DOTS[n % 3]) for n, op in enumerate(INTEGER_DOTS)},
}


def _from(first: int, names: str) -> dict[int, Function]:
    return {first + n: FUNCTIONS[name] for n, name in enumerate(names.split())}


#: The instructions of GLSL.std.450.
EXTENDED: dict[int, Function] = {
    **_from(1, "round round trunc abs abs sign sign floor ceil fract radians degrees"),
    **_from(13, "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh atan2"),
    **_from(26, "pow exp log exp2 log2 sqrt inverseSqrt determinant"),
    **{34: _inverse, 36: FUNCTIONS["modf"]},
    **_from(37, "min min min max max max clamp clamp clamp mix"),
    **_from(48, "step smoothstep fma"),
    **_from(52, "frexp ldexp pack4x8snorm pack4x8unorm pack2x16snorm pack2x16unorm pack2x16float"),
    **_from(60, "unpack2x16snorm unpack2x16unorm unpack2x16float unpack4x8snorm unpack4x8unorm"),
    **_from(66, "length distance cross normalize faceForward reflect refract"),
    **_from(73, "firstTrailingBit firstLeadingBit firstLeadingBit"),
    **_from(79, "min max clamp"),
}
EXTENDED |= {op: _on(signed, EXTENDED[op]) for op in (5, 7, 39, 42, 45, 74)}
EXTENDED |= {op: _on(unsigned, EXTENDED[op]) for op in (38, 41, 44, 75)}
#: Those that give their second result through a pointer, and the same with a struct for both.
THROUGH_POINTER = {35: 36, 51: 52}
