"""Built-in functions that reach memory or other invocations."""

from . import types as t
from .builtins import expect_count, not_for, result_struct
from .errors import WgslError
from .names import OWN
from .support import Support
from .types import Type
from .values import ATOM, UNARY, Value, call, concrete, constant, convert, literal

SUBGROUP_EXTENSION = "GL_KHR_shader_subgroup_"
_SCANS = "Add Mul Min Max And Or Xor InclusiveAdd InclusiveMul ExclusiveAdd ExclusiveMul"
# The name in GLSL, the extension, and whether a lane follows the value.
_SUBGROUP = {
    **{f"subgroup{op}": (f"subgroup{op}", "arithmetic", False) for op in _SCANS.split()},
    "subgroupAll": ("subgroupAll", "vote", False),
    "subgroupAny": ("subgroupAny", "vote", False),
    "subgroupBallot": ("subgroupBallot", "ballot", False),
    "subgroupBroadcast": ("subgroupBroadcast", "ballot", True),
    "subgroupBroadcastFirst": ("subgroupBroadcastFirst", "ballot", False),
    "subgroupShuffle": ("subgroupShuffle", "shuffle", True),
    "subgroupShuffleXor": ("subgroupShuffleXor", "shuffle", True),
    "subgroupShuffleUp": ("subgroupShuffleUp", "shuffle_relative", True),
    "subgroupShuffleDown": ("subgroupShuffleDown", "shuffle_relative", True),
    "quadBroadcast": ("subgroupQuadBroadcast", "quad", True),
    "quadSwapX": ("subgroupQuadSwapHorizontal", "quad", False),
    "quadSwapY": ("subgroupQuadSwapVertical", "quad", False),
    "quadSwapDiagonal": ("subgroupQuadSwapDiagonal", "quad", False),
}
_ATOMICS = "Load Store Add Sub Max Min And Or Xor Exchange CompareExchangeWeak"
_BARRIERS = {
    "workgroupBarrier": "barrier()",
    "storageBarrier": "memoryBarrierBuffer(), barrier()",
}


def _integers(value: Value, type_: Type) -> Value:
    """WGSL takes either i32 or u32 where GLSL takes just one."""
    if value.type.scalar in ("i32", "u32") and value.type is t.with_scalar(
        type_, value.type.scalar
    ):
        return value if value.type is type_ else call(type_, type_.base, value)
    return convert(value, type_)


def _subgroup(support: Support, name: str, arguments: list[Value]) -> Value:
    glsl, extension, takes_lane = _SUBGROUP[name]
    expect_count(name, arguments, 1 + takes_lane)
    value = concrete(arguments[0])
    result = value.type
    if extension == "vote" or name == "subgroupBallot":
        value = convert(value, t.BOOL)
        result = t.BOOL if extension == "vote" else t.vector("u32", 4)
    elif not result.plain or (name[8:] in ("And", "Or", "Xor") and result.scalar in t.FLOATS):
        raise not_for(name, result)
    if takes_lane and name.endswith("Broadcast") and arguments[1].data is None and support.subset:
        raise WgslError(f"`{name}` needs a constant lane", "use `subgroupShuffle`")
    support.extensions.add(SUBGROUP_EXTENSION + extension)
    if result.scalar == "f16":
        support.extensions.add("GL_EXT_shader_subgroup_extended_types_float16")
    lanes = [_integers(lane, t.U32) for lane in arguments[1:]]
    return call(result, glsl, value, *lanes, effects=True)


def _elect(support: Support, name: str, arguments: list[Value]) -> Value:
    expect_count(name, arguments, 0)
    support.extensions.add(SUBGROUP_EXTENSION + "basic")
    support.respellings.elect()
    return call(t.BOOL, name, effects=True)


def _barrier(support: Support, name: str, arguments: list[Value]) -> Value:
    expect_count(name, arguments, 0)
    support.coherent |= name == "storageBarrier"
    return Value(t.VOID, _BARRIERS[name], effects=True)


def _pointee(name: str, arguments: list[Value], count: int) -> Type:
    expect_count(name, arguments, count)
    if arguments[0].type.kind != "pointer":
        raise WgslError(f"`{name}` takes a pointer", "put `&` before the variable")
    return arguments[0].type.element


def _uniform_load(support: Support, name: str, arguments: list[Value]) -> Value:
    type_ = _pointee(name, arguments, 1)
    if arguments[0].space != "workgroup" or type_.overridden:
        raise WgslError(f"`{name}` takes a workgroup variable of fixed size")
    type_ = type_.element if type_.kind == "atomic" else type_
    # One barrier comes before the load and one after it, all within an expression.
    function, value = f"{OWN}thenBarrier", f"{OWN}value"
    helper = f"{type_.glsl} {function}({type_.declare(value)}) {{\n"
    helper += f"  barrier();\n  return {value};\n}}"
    if helper not in support.declarations:
        support.declarations.append(helper)
    return Value(type_, f"{function}((barrier(), {arguments[0].text}))", effects=True)


def _array_length(support: Support, name: str, arguments: list[Value]) -> Value:
    type_ = _pointee(name, arguments, 1)
    if type_.count:
        raise WgslError(f"`{name}` takes a runtime-sized array, not {type_}")
    return Value(t.U32, f"uint({arguments[0].text}.length())")


def _atomic(support: Support, name: str, arguments: list[Value]) -> Value:
    count = {"atomicLoad": 1, "atomicCompareExchangeWeak": 3}.get(name, 2)
    held = _pointee(name, arguments, count)
    if held.kind != "atomic" or arguments[0].space not in ("storage", "workgroup"):
        raise WgslError(f"`{name}` takes a writable atomic, not {held}")
    type_, place = held.element, arguments[0]
    values = [convert(value, type_) for value in arguments[1:]]
    if name == "atomicLoad":
        return call(type_, "atomicOr", place, constant(type_, 0), effects=True)
    if name == "atomicStore":
        return call(t.VOID, "atomicExchange", place, *values, effects=True)
    if name == "atomicSub":
        negated = Value(type_, "-" + values[0].within(ATOM), UNARY)
        return call(type_, "atomicAdd", place, negated, effects=True)
    if name == "atomicCompareExchangeWeak":
        expected = Value(type_, support.fresh("expected"))  # needed twice, and evaluated once
        support.declarations.append(f"{type_.declare(expected.text)};")
        noted = Value(type_, f"{expected.text} = {values[0].text}")
        old = call(type_, "atomicCompSwap", place, noted, values[1], effects=True)
        result = result_struct(support, "exchanged", type_, old_value=type_, exchanged=t.BOOL)
        return support.helper("exchanged", type_, result, old, expected)
    return call(type_, name, place, *values, effects=True)


def _texture(support: Support, name: str, arguments: list[Value]) -> Value:
    kind = arguments[0].type.kind if arguments else ""
    sides = arguments[0].type.count if kind in ("texture", "image") else 3
    position = t.vector("i32", sides)
    match name, kind, arguments:
        case "textureLoad", "texture", [texture, at, level]:
            at, level = _integers(at, position), _integers(level, t.I32)
            return call(texture.type.element, "texelFetch", texture, at, level)
        case "textureStore", "image", [image, at, texel]:
            at, texel = _integers(at, position), convert(texel, image.type.element)
            return call(t.VOID, "imageStore", image, at, texel, effects=True)
        case "textureDimensions", "texture", [_] | [_, _]:
            level = arguments[1] if arguments[1:] else literal("0")
            size = call(position, "textureSize", arguments[0], _integers(level, t.I32))
        case "textureDimensions", "image", [image]:
            size = call(position, "imageSize", image)
        case _:
            fix = "use textureLoad(texture, at, level) or textureStore(storage_texture, at, texel)"
            raise WgslError(f"`{name}` does not take these arguments", fix)
    return call(t.vector("u32", sides), f"uvec{sides}", size)


SUBGROUP_FUNCTIONS = frozenset([*_SUBGROUP, "subgroupElect", "subgroupBarrier"])
#: The result of each function that wgpu has and the subset does not.
WGPU_ONLY = {"textureBarrier": t.VOID, "subgroupBarrier": t.VOID, "textureNumLevels": t.U32}
INTRINSICS = {
    **dict.fromkeys(_SUBGROUP, _subgroup),
    **dict.fromkeys(_BARRIERS, _barrier),
    **{f"atomic{operation}": _atomic for operation in _ATOMICS.split()},
    **dict.fromkeys(["textureLoad", "textureStore", "textureDimensions"], _texture),
    "subgroupElect": _elect,
    "workgroupUniformLoad": _uniform_load,
    "arrayLength": _array_length,
}
