"""A translated expression: its type, its GLSL, and its value where that is known."""

import math
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from . import types as t
from .errors import WgslError
from .types import Type

# The two languages order their operators alike.
_LEVELS = ["||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %"]
PRECEDENCE = {op: level for level, ops in enumerate(_LEVELS, 1) for op in ops.split()}
TERNARY, UNARY, ATOM = 0, 11, 12

RANGES = {"i32": (-(2**31), 2**31 - 1), "u32": (0, 2**32 - 1), t.INT: (-(2**63), 2**63 - 1)}
_INTEGER = re.compile(r"(0|[1-9][0-9]{0,19}|0[xX][0-9a-fA-F]{1,32})([iu]?)")
_DECIMAL = re.compile(r"((?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eEfh]))(?:[eE][+-]?[0-9]+)?)([fh]?)")
_HEX_FLOAT = re.compile(r"(0[xX][0-9a-fA-F]*\.?[0-9a-fA-F]*(?:[pP][+-]?[0-9]+)?)([fh]?)")
_SUFFIXES = {"i": "i32", "u": "u32", "f": "f32", "h": "f16"}

#: A constant: a bool, int or float, or a tuple of constants.
Data = Any


@dataclass(slots=True)
class Value:
    type: Type
    text: str  # of an abstract constant: its name, if it has one
    precedence: int = ATOM
    effects: bool = False  # it writes memory, or needs other invocations to take part
    data: Data = None
    space: str = ""  # the address space that a reference or pointer can write, or "read"

    def within(self, precedence: int) -> str:
        """The text, for a place that binds this tightly."""
        return self.text if self.precedence >= precedence else f"({self.text})"


def call(type_: Type, function: str, *arguments: Value, effects: bool = False) -> Value:
    text = ", ".join([argument.text for argument in arguments])
    return Value(type_, f"{function}({text})", ATOM, effects or has_effects(arguments))


def infix(type_: Type, left: Value, operator: str, right: Value) -> Value:
    level = PRECEDENCE[operator]
    text = f"{left.within(level)} {operator} {right.within(level + 1)}"
    return Value(type_, text, level, left.effects or right.effects)


def has_effects(values: Sequence[Value]) -> bool:
    return True in [value.effects for value in values]


def all_constant(values: Sequence[Value]) -> bool:
    return None not in [value.data for value in values]


def components(value: Value) -> tuple[Data, ...]:
    return value.data if isinstance(value.data, tuple) else (value.data,)


@lru_cache(maxsize=4096)
def literal(text: str) -> Value:
    if text in ("true", "false"):
        return constant(t.BOOL, text == "true")
    if match := _INTEGER.fullmatch(text):
        return constant(t.vector(_SUFFIXES.get(match[2], t.INT), 1), int(match[1], 0))
    try:
        if match := _DECIMAL.fullmatch(text):
            return constant(t.vector(_SUFFIXES.get(match[2], t.FLOAT), 1), float(match[1]))
        if match := _HEX_FLOAT.fullmatch(text):
            return constant(t.vector(_SUFFIXES.get(match[2], t.FLOAT), 1), float.fromhex(match[1]))
    except (ValueError, OverflowError):
        pass
    raise WgslError(f"`{text[:40]}` is not a valid number", "write it as 1, 1u, 0xff, 1.5 or 1e-3")


def constant(type_: Type, data: Data) -> Value:
    """The constant of this type that is nearest to `data`. One out of range is an error."""
    data = _fit(type_, data)
    if type_.scalar in t.DEFAULTS:
        return Value(type_, "", data=data)
    text = _spell(type_, data)
    return Value(type_, text, UNARY if text[0] == "-" else ATOM, data=data)


def _parts(type_: Type, data: Data) -> list[tuple[Type, Data]]:
    if type_.members:
        return list(zip(type_.members.values(), data, strict=True))
    return [(type_.element, part) for part in data]


def _fit(type_: Type, data: Data) -> Data:
    if isinstance(data, tuple):
        return tuple([_fit(*part) for part in _parts(type_, data)])
    scalar = type_.element.scalar
    if scalar == "bool":
        return bool(data)
    if scalar in RANGES:
        low, high = RANGES[scalar]
        if low <= data <= high:
            return int(data)
    elif math.isfinite(rounded := _round(data, scalar)):
        return rounded
    raise WgslError(f"{data} does not fit in {type_}", "keep the constant within range")


def _round(number: float, scalar: str) -> float:
    code = "<f" if scalar == "f32" else "<e" if scalar == "f16" else "<d"
    try:
        return float(struct.unpack(code, struct.pack(code, float(number)))[0])
    except OverflowError:
        return math.inf


def _spell(type_: Type, data: Data) -> str:
    if isinstance(data, tuple):
        parts = [_spell(*part) for part in _parts(type_, data)]
        if type_.kind == "vector" and len(set(parts)) == 1:
            del parts[1:]
        return f"{type_.glsl}({', '.join(parts)})"
    scalar = type_.element.scalar
    if scalar == "bool":
        return "true" if data else "false"
    if scalar == "u32":
        return f"{data}u" if data < 1 << 20 else f"{data:#x}u"
    if scalar == "i32":
        return str(data) if data > -(2**31) else "int(0x80000000u)"
    if scalar == "f16":  # every digit, as glslang rounds these towards zero
        return f"{data!r}hf"
    if data.is_integer() and abs(data) < 1e10:
        return repr(data)
    shorter = (float(f"{data:.{digits}g}") for digits in (6, 7, 8, 9))
    return repr(next(number for number in shorter if _round(number, "f32") == data))


def convert(value: Value, type_: Type) -> Value:
    """The value where this type is expected. Only abstract constants change type unasked."""
    have = value.type
    if have is type_ or have.name == type_.name:
        return value
    allowed = t.NUMBERS if have.scalar == t.INT else t.FLOATS if have.scalar == t.FLOAT else ()
    if type_.scalar not in allowed or t.with_scalar(have, type_.scalar).name != type_.name:
        fix = f"convert it with `{type_.name}(...)`" if type_.plain and have.plain else ""
        raise WgslError(f"expected {type_}, found {have}", fix)
    if value.text and type_.scalar == t.DEFAULTS[have.scalar]:
        return Value(type_, value.text, data=_fit(type_, value.data))
    return constant(type_, value.data)


def to_scalar(value: Value, scalar: str) -> Value:
    """Convert, and keep the shape."""
    if value.type.scalar == scalar:
        return value
    if not value.type.scalar or (value.type.kind == "matrix" and scalar not in t.FLOATS):
        raise WgslError(f"expected `{scalar}` values, found {value.type}")
    return convert(value, t.with_scalar(value.type, scalar))


def concrete(value: Value) -> Value:
    default = t.DEFAULTS.get(value.type.scalar)
    return to_scalar(value, default) if default else value


def unify(values: Sequence[Value], *, abstract: bool = True) -> list[Value]:
    """Bring values to one scalar type. It stays abstract only if allowed, and if they all are."""
    scalar = t.INT
    for value in values:
        if value.type.scalar not in t.DEFAULTS:
            scalar = value.type.scalar
            break
        if value.type.scalar == t.FLOAT:
            scalar = t.FLOAT
    if not scalar:
        return list(values)
    if not abstract:
        scalar = t.DEFAULTS.get(scalar, scalar)
    return [to_scalar(value, scalar) for value in values]


def splat(value: Value, count: int) -> Value:
    """A scalar as a vector of `count` components. Anything else is left alone."""
    if count == 1 or value.type.kind != "scalar":
        return value
    type_ = t.vector(value.type.scalar, count)
    if value.data is not None:
        return constant(type_, (value.data,) * count)
    return call(type_, type_.base, value)
