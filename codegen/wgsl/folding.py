"""Constant evaluation of operators and built-in functions."""

import math
import operator
from collections.abc import Callable, Sequence

from . import types as t
from .errors import WgslError
from .types import Type
from .values import RANGES, Data, Value, components, constant, splat

_WORD = 2**32 - 1


def _divide(a: Data, b: Data) -> Data:
    if isinstance(a, float):
        return a / b
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _remainder(a: Data, b: Data) -> Data:
    return math.fmod(a, b) if isinstance(a, float) else a - b * _divide(a, b)


def _keeping_sign(rounding: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: math.copysign(rounding(x), x)


_SAME_IN_MATH = "acos acosh asin asinh atan atan2 atanh cos cosh degrees exp exp2 ldexp log log2"
_SAME_IN_MATH += " pow radians sin sinh sqrt tan tanh"

#: What works on each component by itself.
COMPONENTWISE: dict[str, Callable[..., Data]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": _remainder,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "&&": operator.and_,
    "||": operator.or_,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "unary -": operator.neg,
    "unary !": operator.not_,
    "unary ~": operator.invert,
    **{name: getattr(math, name) for name in _SAME_IN_MATH.split()},
    "abs": abs,
    "min": min,
    "max": max,
    "floor": _keeping_sign(math.floor),
    "ceil": _keeping_sign(math.ceil),
    "trunc": _keeping_sign(math.trunc),
    "round": _keeping_sign(round),
    "clamp": lambda x, low, high: min(max(x, low), high),
    "saturate": lambda x: min(max(x, 0.0), 1.0),
    "sign": lambda x: (x > 0) - (x < 0),
    "fract": lambda x: x - math.floor(x),
    "inverseSqrt": lambda x: 1 / math.sqrt(x),
    "step": lambda edge, x: edge <= x,
    "fma": lambda a, b, c: a * b + c,
    "mix": lambda a, b, share: a * (1 - share) + b * share,
    "select": lambda no, yes, condition: yes if condition else no,
    "countOneBits": lambda x: (x & _WORD).bit_count(),
    "countLeadingZeros": lambda x: 32 - (x & _WORD).bit_length(),
    "countTrailingZeros": lambda x: (x & -x).bit_length() - 1 if x else 32,
    "firstLeadingBit": lambda x: (~x if x < 0 else x).bit_length() - 1,
    "firstTrailingBit": lambda x: (x & -x).bit_length() - 1,
    "reverseBits": lambda x: int(f"{x & _WORD:032b}"[::-1], 2),
}

#: What makes a scalar from whole vectors.
REDUCTIONS: dict[str, Callable[..., Data]] = {
    "all": all,
    "any": any,
    "dot": lambda a, b: sum(map(operator.mul, a, b)),
    "length": lambda a: math.hypot(*a),
    "distance": math.dist,
}


def wrap(number: int, scalar: str) -> int:
    """Concrete integers wrap around."""
    low = RANGES[scalar][0]
    return (number - low & _WORD) + low


def fold(name: str, result: Type, arguments: Sequence[Value]) -> Value:
    try:
        if name in REDUCTIONS:
            parts = [REDUCTIONS[name](*map(components, arguments))]
        else:
            columns = [components(splat(argument, result.count)) for argument in arguments]
            parts = list(map(COMPONENTWISE[name], *columns))
    except (ArithmeticError, ValueError):
        message = f"`{name}` has no finite result for these constants"
        raise WgslError(message, "keep constants within its domain") from None
    if result.scalar in t.INTEGERS and result.scalar != t.INT:
        parts = [wrap(part, result.scalar) for part in parts]
    return constant(result, tuple(parts) if result.count > 1 else parts[0])
