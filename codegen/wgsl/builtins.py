"""Built-in functions of numbers and bits."""

from dataclasses import dataclass
from string import Template

from . import types as t
from .errors import WgslError
from .folding import COMPONENTWISE, REDUCTIONS, fold
from .names import OWN, glsl_name
from .support import Support, result_name, spellings
from .types import Type
from .values import (
    ATOM,
    TERNARY,
    Value,
    all_constant,
    call,
    components,
    concrete,
    constant,
    convert,
    has_effects,
    splat,
    to_scalar,
    unify,
)

_WORDS = frozenset(["i32", "u32"])
_BOOL = frozenset(["bool"])


@dataclass(frozen=True)
class _Generic:
    """A function whose arguments share a type, T. `signature` has a letter for the result, then one
    for each parameter: T itself, S for its scalar, I for its shape in i32, or u for a u32."""

    scalars: frozenset[str]
    signature: str
    glsl: str  # a function's name, a template with $0 for the argument, or "" for our helper
    counts: tuple[int, ...] = (1, 2, 3, 4)


def _same(names: str, scalars: frozenset[str], signature: str) -> dict[str, _Generic]:
    return {name: _Generic(scalars, signature, name) for name in names.split()}


_GENERIC = {
    **_same("acos acosh asin asinh atan atanh cos cosh sin sinh tan tanh", t.FLOATS, "TT"),
    **_same("ceil floor fract trunc degrees radians exp exp2 log log2 sqrt", t.FLOATS, "TT"),
    **_same("normalize", t.FLOATS, "TT"),
    **_same("pow step reflect", t.FLOATS, "TTT"),
    **_same("fma mix", t.FLOATS, "TTTT"),
    **_same("length", t.FLOATS, "ST"),
    **_same("distance", t.FLOATS, "STT"),
    **_same("refract", t.FLOATS, "TTTS"),
    **_same("ldexp", t.FLOATS, "TTI"),
    **_same("abs", t.NUMBERS, "TT"),
    **_same("sign", t.NUMBERS - {"u32"}, "TT"),
    **_same("min max", t.NUMBERS, "TTT"),
    **_same("clamp", t.NUMBERS, "TTTT"),
    **_same("all any", _BOOL, "ST"),
    "dot": _Generic(t.NUMBERS, "STT", "dot", (2, 3, 4)),
    "cross": _Generic(t.FLOATS, "TTT", "cross", (3,)),
    "atan2": _Generic(t.FLOATS, "TTT", "atan"),
    "faceForward": _Generic(t.FLOATS, "TTTT", "faceforward"),
    "inverseSqrt": _Generic(t.FLOATS, "TT", "inversesqrt"),
    "round": _Generic(t.FLOATS, "TT", "roundEven"),
    "saturate": _Generic(t.FLOATS, "TT", "clamp($0, $S(0), $S(1))"),
    "smoothstep": _Generic(t.FLOATS, "TTTT", ""),
    "quantizeToF16": _Generic(frozenset(["f32"]), "TT", ""),
    "reverseBits": _Generic(_WORDS, "TT", "bitfieldReverse"),
    "countOneBits": _Generic(_WORDS, "TT", "$T(bitCount($0))"),
    "countLeadingZeros": _Generic(_WORDS, "TT", "$T(31 - findMSB($U($0)))"),
    "countTrailingZeros": _Generic(_WORDS, "TT", "$T(min($U(findLSB($0)), 32u))"),
    "firstLeadingBit": _Generic(_WORDS, "TT", "$T(findMSB($0))"),
    "firstTrailingBit": _Generic(_WORDS, "TT", "$T(findLSB($0))"),
    "extractBits": _Generic(_WORDS, "TTuu", ""),
    "insertBits": _Generic(_WORDS, "TTTuu", ""),
}

# What follows `pack` or `unpack`: the vector, and what follows in GLSL.
_PACKED = {
    "4x8snorm": ("vec4f", "Snorm4x8"),
    "4x8unorm": ("vec4f", "Unorm4x8"),
    "2x16snorm": ("vec2f", "Snorm2x16"),
    "2x16unorm": ("vec2f", "Unorm2x16"),
    "2x16float": ("vec2f", "Half2x16"),
    "4xI8": ("vec4i", ""),
    "4xU8": ("vec4u", ""),
}


def expect_count(name: str, arguments: list[Value], count: int) -> None:
    if len(arguments) != count:
        raise WgslError(
            f"`{name}` takes {count} argument{'' if count == 1 else 's'}, not {len(arguments)}"
        )


def not_for(name: str, type_: Type) -> WgslError:
    return WgslError(f"`{name}` does not apply to {type_}", "convert the argument")


def result_struct(support: Support, helper: str, made_for: Type, **members: Type) -> Type:
    name = result_name(helper, made_for)
    fields = "".join(f"  {type_.declare(glsl_name(key))};\n" for key, type_ in members.items())
    support.helpers[f"struct {name} {{\n{fields}}};"] = None
    return t.struct(name, name, members)


def _generic(support: Support, name: str, arguments: list[Value]) -> Value:
    spec = _GENERIC[name]
    result, letters = spec.signature[0], spec.signature[1:]
    expect_count(name, arguments, len(letters))
    folds = all_constant(arguments) and (name in COMPONENTWISE or name in REDUCTIONS)
    shared = [value for value, letter in zip(arguments, letters, strict=True) if letter in "TS"]
    type_ = unify(shared)[0].type
    scalar = type_.scalar
    if scalar == t.INT and spec.scalars.isdisjoint(t.INTEGERS):
        scalar = t.FLOAT
    if not folds or scalar not in spec.scalars:
        scalar = t.DEFAULTS.get(scalar, scalar)
    if not type_.plain or scalar not in spec.scalars or type_.count not in spec.counts:
        raise not_for(name, type_)
    type_ = t.vector(scalar, type_.count)
    if name == "mix":
        arguments = [*arguments[:2], splat(arguments[2], type_.count)]
    wanted = {"T": type_, "S": type_.element, "I": t.vector("i32", type_.count), "u": t.U32}
    arguments = [convert(value, wanted[x]) for value, x in zip(arguments, letters, strict=True)]
    if folds:
        return fold(name, wanted[result], arguments)
    return _lower(support, name, wanted[result], arguments)


def _lower(support: Support, name: str, result: Type, arguments: list[Value]) -> Value:
    glsl, first = _GENERIC[name].glsl, arguments[0]
    type_ = first.type
    if (name == "abs" and type_.scalar == "u32") or (name in ("all", "any") and type_ is t.BOOL):
        return Value(type_, first.text, first.precedence, first.effects)
    if name == "clamp" and not _in_order(*arguments[1:]):  # else GLSL's is undefined
        return call(type_, "min", call(type_, "max", *arguments[:2]), arguments[2])
    if name in ("extractBits", "insertBits"):
        offset, count = arguments[-2].data, arguments[-1].data
        if offset is not None and count is not None and offset + count <= 32:
            field = constant(t.I32, offset), constant(t.I32, count)
            function = "bitfieldExtract" if name == "extractBits" else "bitfieldInsert"
            return call(type_, function, *arguments[:-2], *field)
    if not glsl or (name == "dot" and type_.scalar in _WORDS):
        return support.helper(name, type_, result, *arguments)
    if "$" in glsl:
        text = Template(glsl).safe_substitute(spellings(type_)).replace("$0", first.text)
        return Value(result, text, ATOM, first.effects)
    return call(result, glsl, *arguments)


def _in_order(low: Value, high: Value) -> bool:
    pairs = zip(components(low), components(high), strict=False)
    return all_constant([low, high]) and all(a <= b for a, b in pairs)


def _select(support: Support, name: str, arguments: list[Value]) -> Value:
    expect_count(name, arguments, 3)
    folds = all_constant(arguments)
    no, yes = unify(arguments[:2], abstract=folds)
    type_, condition = no.type, arguments[2]
    if not type_.plain:
        raise not_for(name, type_)
    yes = convert(yes, type_)
    if condition.type is not t.BOOL:
        condition = convert(condition, t.vector("bool", type_.count))
    if folds:
        return fold(name, type_, [no, yes, condition])
    if condition.type is t.BOOL and not has_effects(arguments):
        # Skipping a side that has no effects changes nothing, and spares a guarded load.
        text = f"{condition.within(TERNARY + 1)} ? {yes.within(TERNARY + 1)} : {no.text}"
        return Value(type_, text, TERNARY)
    return call(type_, "mix", no, yes, splat(condition, type_.count))


def _pack(support: Support, name: str, arguments: list[Value]) -> Value:
    expect_count(name, arguments, 1)
    vector, glsl = _PACKED[name.removeprefix("pack").removesuffix("Clamp")]
    type_ = t.PREDECLARED[vector]
    value = convert(arguments[0], type_)
    if name.endswith("Clamp"):
        limits = (-128, 127) if type_.scalar == "i32" else (0, 255)
        value = call(type_, "clamp", value, *(constant(type_.element, x) for x in limits))
    if glsl:
        return call(t.U32, "pack" + glsl, value)
    return support.helper("pack4x8", type_, t.U32, value)


def _unpack(support: Support, name: str, arguments: list[Value]) -> Value:
    expect_count(name, arguments, 1)
    vector, glsl = _PACKED[name.removeprefix("unpack")]
    type_, word = t.PREDECLARED[vector], convert(arguments[0], t.U32)
    if glsl:
        return call(type_, "unpack" + glsl, word)
    word = call(t.I32, "int", word) if type_.scalar == "i32" else word
    return support.helper("unpack4x8", type_, type_, word)


def _packed_dot(support: Support, name: str, arguments: list[Value]) -> Value:
    expect_count(name, arguments, 2)
    if support.integer_dot:
        return _hardware_dot(support, name, arguments)
    unpack = "unpack4xI8" if name == "dot4I8Packed" else "unpack4xU8"
    return _generic(support, "dot", [_unpack(support, unpack, [word]) for word in arguments])


def _hardware_dot(support: Support, name: str, arguments: list[Value]) -> Value:
    """OpSDot or OpUDot, declared by number because only recent compilers have a name for them."""
    result, opcode = (t.I32, 4450) if name == "dot4I8Packed" else (t.U32, 4451)
    needs = 'extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019]'
    head = f"{result.glsl} {OWN}{name}(uint a, uint b, spirv_literal uint format);"
    support.extensions.add("GL_EXT_spirv_intrinsics")
    support.helpers[f"spirv_instruction({needs}, id = {opcode})\n{head}"] = None
    words = [convert(word, t.U32) for word in arguments]
    return call(result, OWN + name, *words, constant(t.U32, 0))


def _split(support: Support, name: str, arguments: list[Value]) -> Value:
    expect_count(name, arguments, 1)
    value = arguments[0]
    value = to_scalar(value, "f32") if value.type.scalar in t.DEFAULTS else value
    type_ = value.type
    if not type_.plain or type_.scalar not in t.FLOATS:
        raise not_for(name, type_)
    rest = {"whole": type_} if name == "modf" else {"exp": t.vector("i32", type_.count)}
    result = result_struct(support, name, type_, fract=type_, **rest)
    return support.helper(name, type_, result, value)


def _of_matrix(support: Support, name: str, arguments: list[Value]) -> Value:
    expect_count(name, arguments, 1)
    value = concrete(arguments[0])
    type_ = value.type
    columns, rows = type_.count, type_.element.count
    if type_.kind != "matrix" or (name == "determinant" and columns != rows):
        raise not_for(name, type_)
    if name == "transpose":
        return call(t.matrix(type_.scalar, rows, columns), name, value)
    return call(type_.element.element, name, value)


NUMERIC = {
    **dict.fromkeys(_GENERIC, _generic),
    **{f"pack{suffix}": _pack for suffix in [*_PACKED, "4xI8Clamp", "4xU8Clamp"]},
    **{f"unpack{suffix}": _unpack for suffix in _PACKED},
    **dict.fromkeys(["dot4I8Packed", "dot4U8Packed"], _packed_dot),
    **dict.fromkeys(["frexp", "modf"], _split),
    **dict.fromkeys(["transpose", "determinant"], _of_matrix),
    "select": _select,
}
