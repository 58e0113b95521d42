"""Making values: constructors, conversions, bitcasts and zeros."""

import math
import struct

from . import types as t
from .errors import WgslError
from .folding import wrap
from .support import Support
from .types import Type
from .values import (
    RANGES,
    Data,
    Value,
    all_constant,
    call,
    components,
    concrete,
    constant,
    convert,
    splat,
    to_scalar,
    unify,
)

# A larger zero comes from a loop, and a larger constant is refused.
_MAX_SPELLED_ZERO_BYTES = 1024
_MAX_CONSTANT_BYTES = 65536

# The widest values that both a float and an integer type hold.
_SATURATION = {
    ("f32", "i32"): (-(2**31), 2**31 - 128),
    ("f32", "u32"): (0, 2**32 - 256),
    ("f16", "i32"): (-65504, 65504),
    ("f16", "u32"): (0, 65504),
}
_PACKING = {"i32": "i", "u32": "I", "f32": "f", "f16": "e"}
_REINTERPRET = {
    ("f32", "i32"): "floatBitsToInt",
    ("f32", "u32"): "floatBitsToUint",
    ("i32", "f32"): "intBitsToFloat",
    ("u32", "f32"): "uintBitsToFloat",
}


def zero(support: Support, type_: Type) -> Value:
    if not type_.size or type_.overridden:
        raise WgslError(f"{type_} has no zero value", "use a type of fixed size")
    if type_.size <= _MAX_SPELLED_ZERO_BYTES:
        return constant(type_, _zero_data(type_))
    if type_.glsl not in support.zeros:
        if type_.members:
            members = [zero(support, member) for member in type_.members.values()]
            body = [f"return {call(type_, type_.base, *members).text};"]
        else:
            element = zero(support, type_.element).text
            i, zeros = support.fresh("i"), support.fresh("zeros")
            fill = f"for (int {i} = 0; {i} < {type_.count}; {i}++) {zeros}[{i}] = {element};"
            body = [f"{type_.declare(zeros)};", fill, f"return {zeros};"]
        name = support.zeros[type_.glsl] = support.fresh("zero")
        support.declarations.append("\n  ".join([f"{type_.glsl} {name}() {{", *body]) + "\n}")
    return call(type_, support.zeros[type_.glsl])


def _zero_data(type_: Type) -> Data:
    if type_.members:
        return tuple(map(_zero_data, type_.members.values()))
    return 0 if type_.kind in ("scalar", "atomic") else (_zero_data(type_.element),) * type_.count


def infer(name: str, arguments: list[Value]) -> Type:
    """The type that `array`, `vec3` or `mat2x2` makes from these arguments."""
    if name == "array":
        if not arguments:
            raise WgslError("this array has no type", "write `array<T, N>()`")
        return t.array(unify(arguments)[0].type, len(arguments))
    shape = t.SHAPES[name]
    scalar = unify(arguments)[0].type.scalar if arguments else ""
    if shape.kind == "matrix" and scalar not in t.FLOATS:
        return shape
    return t.with_scalar(shape, scalar or t.INT)


def construct(support: Support, type_: Type, arguments: list[Value]) -> Value:
    if not type_.size or type_.overridden or type_.kind == "atomic":
        raise WgslError(f"{type_} cannot be constructed")
    if not arguments:
        return zero(support, type_)
    first = arguments[0].type
    if len(arguments) == 1 and first.kind == type_.kind and not type_.depth:
        return _cast(arguments[0], type_)
    if type_.kind == "vector":
        return _vector(type_, arguments)
    rows = type_.element.count
    flat = type_.kind == "matrix" and first.kind == "scalar"
    part, count = (type_.element.element, rows) if flat else (type_.element, 1)
    count = len(type_.members) or type_.count * count
    if len(arguments) != count:
        raise WgslError(f"{type_} takes {count} values, not {len(arguments)}")
    arguments = list(map(convert, arguments, type_.members.values() or [part] * count))
    if not all_constant(arguments):
        return call(type_, type_.glsl, *arguments)
    if type_.size > _MAX_CONSTANT_BYTES and support.subset:
        raise WgslError("this constant is larger than 64 KiB", "pass it in a buffer")
    data = tuple(argument.data for argument in arguments)
    if flat:
        data = tuple(data[start : start + rows] for start in range(0, count, rows))
    return constant(type_, data)


def _vector(type_: Type, arguments: list[Value]) -> Value:
    arguments = [to_scalar(argument, type_.scalar) for argument in arguments]
    if len(arguments) == 1 and arguments[0].type.kind == "scalar":
        return splat(arguments[0], type_.count)
    given = [argument.type for argument in arguments]
    if not all(part.plain for part in given) or sum(part.count for part in given) != type_.count:
        found = ", ".join(map(str, given[:5]))
        raise WgslError(f"{type_} takes {type_.count} components, not {found}")
    if all_constant(arguments):
        return constant(type_, sum(map(components, arguments), ()))
    return call(type_, type_.base, *arguments)


def _cast(value: Value, type_: Type) -> Value:
    source, target = value.type.scalar, type_.scalar
    if t.with_scalar(value.type, target) is not type_:
        raise WgslError(f"{value.type} cannot be converted to {type_}")
    if source == target:
        return value
    if value.data is not None:
        return constant(type_, _cast_data(value.data, source, target))
    if limits := _SATURATION.get((source, target)):
        low, high = (constant(value.type.element, limit) for limit in limits)
        value = call(value.type, "clamp", value, low, high)
    return call(type_, type_.base, value)


def _cast_data(data: Data, source: str, target: str) -> Data:
    if isinstance(data, tuple):
        return tuple(_cast_data(part, source, target) for part in data)
    if target not in RANGES or source == t.INT:
        return data
    if source not in t.FLOATS:
        return wrap(data, target)
    low, high = _SATURATION.get((source, target), RANGES[target])
    return min(max(int(data), low), high)


def bitcast(support: Support, type_: Type, value: Value) -> Value:
    if value.type.scalar == t.INT and value.type.plain and min(components(value)) >= 0:
        value = to_scalar(value, "u32")
    value = concrete(value)
    source = value.type
    if source.size != type_.size or not all(
        x.plain and x.scalar != "bool" for x in (source, type_)
    ):
        raise WgslError(f"{source} cannot be bitcast to {type_}", "use numbers of the same size")
    if source is type_:
        return value
    if value.data is not None:
        raw = struct.pack("<" + _PACKING[source.scalar] * source.count, *components(value))
        data = struct.unpack("<" + _PACKING[type_.scalar] * type_.count, raw)
        if all(map(math.isfinite, data)):  # no literal spells the others
            return constant(type_, data if type_.count > 1 else data[0])
    if "f16" not in (source.scalar, type_.scalar):
        return call(type_, _REINTERPRET.get((source.scalar, type_.scalar), type_.base), value)
    words = t.vector("u32", type_.size // 4)
    if source.scalar == "f16":
        if words.count == 1:
            return bitcast(support, type_, call(words, "packFloat2x16", value))
        return bitcast(support, type_, support.helper("packHalves", source, words, value))
    value = bitcast(support, words, value)
    if words.count == 1:
        return call(type_, "unpackFloat2x16", value)
    return support.helper("unpackHalves", type_, type_, value)
