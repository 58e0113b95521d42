"""SPIR-V to a shader's interface."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from shaderloom.codegen.spirv import capabilities, sizes
from shaderloom.codegen.spirv.grammar import LOCAL_SIZE, Decoration, Opcode, StorageClass
from shaderloom.codegen.spirv.module import Module
from shaderloom.runtime.formats import TEXEL_FORMATS

from . import interface
from .interface import Interface, Member, Resource, SpecConstant, Unsupported

#: SPIR-V's image formats of four float or integer channels, as GLSL calls them.
_FORMATS = {
    1: "rgba32f",
    2: "rgba16f",
    21: "rgba32i",
    22: "rgba16i",
    23: "rgba8i",
    30: "rgba32ui",
    31: "rgba16ui",
    32: "rgba8ui",
}
_DIMENSIONS = {1: 2, 2: 3}  # SPIR-V's `Dim` for 2D and for 3D
_OTHER_DIMENSIONS = {0: "a 1D texture", 3: "a cube map", 4: "a rectangle", 5: "a texel buffer"}


def read(module: Module) -> Interface:
    """Raises `Unsupported`."""
    try:
        requires = capabilities.features(module.code)
    except capabilities.UnknownCapability as error:
        raise Unsupported(error.word, error.cause, error.fix) from None
    buffers = dict(module.buffers())
    resources, blocks = [], list[tuple[int, int, int]]()
    for variable, storage, kind in module.variables(
        StorageClass.OPAQUE, StorageClass.UNIFORM, StorageClass.STORAGE, StorageClass.PUSH_CONSTANT
    ):
        names = _names(module, variable, kind)
        if storage == StorageClass.PUSH_CONSTANT:
            cause = "this push-constant block cannot be told from the shader's text"
            raise Unsupported(names[0], cause, "write `layout(push_constant) uniform`")
        if number := module.decorations[variable].get(Decoration.SET):
            raise interface.other_set(names[0], number)
        binding = module.decorations[variable].get(Decoration.BINDING, 0)
        if storage == StorageClass.OPAQUE:
            texture = _texture(module, binding, names, kind)
            resources.append(replace(texture, read=variable in module.read))
        elif module.types[kind][0] != Opcode.STRUCT:
            cause = f"`{names[0]}` is an array of bindings"
            raise Unsupported(names[0], cause, "declare each buffer by itself")
        elif variable in buffers:
            scalar, *others = module.scalars(kind)
            written = variable in module.written
            buffer = Resource(binding, names, False, "" if others else scalar, written)
            resources.append(replace(buffer, read=variable in module.read))
        elif blocks:  # those of a raw shader have been merged
            cause = f"`{names[0]}` is a second uniform block, and a template has only `params`"
            raise Unsupported(names[0], cause, "give the shader its own `main`")
        else:
            blocks.append((binding, variable, kind))
    sides = _workgroup(module)
    members = _block(module, *blocks[0][1:]) if blocks else ()
    return Interface(
        _merged(resources),
        blocks[0][0] if blocks else None,
        tuple(sorted(members, key=lambda member: member.offsets)),
        tuple(_constants(module)),
        tuple(size for size, _ in sides),
        tuple(number for _, number in sides),
        sizes.workgroup_memory(module),
        requires,
    )


def _names(module: Module, variable: int, kind: int) -> tuple[str, ...]:
    sole = module.names[kind, 0] if (kind, 1) not in module.names else ""
    return tuple(filter(None, (module.names[variable], sole, module.names[kind]))) or ("?",)


def _block(module: Module, variable: int, kind: int) -> tuple[Member, ...]:
    own = tuple(filter(None, (module.names[variable], module.names[kind])))
    found = []
    for member in _members(module, "", kind, 0, {}):
        blocks, dot, name = member.name.partition(".")
        if dot and not own:  # `spirv.blocks` made it, and named each member for its origin
            name, _, bits = name.partition(":")
            merged = replace(member, name=name, bits=int(bits or 32))
            found.append((tuple(blocks.split("|")), merged))
        else:
            found.append((own, member))
    return interface.named(found)


def _refused_texture(module: Module, kind: int) -> tuple[str, str] | None:
    """What an opaque type is, if no tensor can be that, and what to do."""
    op, args = module.types[kind]
    plain = "use a 2D or 3D texture or image"
    if op in (Opcode.ARRAY, Opcode.RUNTIME_ARRAY):
        return "an array of bindings", "declare each by itself"
    if op == Opcode.SAMPLER:
        return (
            "a sampler that is passed on",
            "name it in the call, as `texture(sampler2D(t, s), at)`",
        )
    if op == Opcode.SAMPLED_IMAGE:
        op, args = module.types[args[0]]
    if op != Opcode.IMAGE:
        return "neither a buffer nor a texture", "do without it"
    if args[1] not in _DIMENSIONS:
        return f"{_OTHER_DIMENSIONS.get(args[1], 'an attachment')}, which no tensor is", plain
    for flag, what in zip(args[2:5], ("depth", "layered", "multisampled"), strict=True):
        if flag == 1:
            return f"a {what} texture, which no tensor is", plain
    if args[5] == 2 and args[6] not in _FORMATS:
        formats = ", ".join(texel.glsl for texel in TEXEL_FORMATS.values())
        return "an image of a format that no tensor has", f"use {formats}, rgba8 or rgba8_snorm"
    return None


def _texture(module: Module, binding: int, names: tuple[str, ...], kind: int) -> Resource:
    op, args = module.types[kind]
    refused = _refused_texture(module, kind)
    if refused or op != Opcode.IMAGE:
        what, fix = refused or ("a sampler whose type a macro pastes together", "write it out")
        raise Unsupported(names[0], f"`{names[0]}` is {what}", fix)
    writable, scalar = args[5] == 2, min(module.scalars(args[0]))
    texel = _FORMATS[args[6]] if writable else ""
    return Resource(binding, names, True, scalar, writable, _DIMENSIONS[args[1]], texel)


def _members(
    module: Module, name: str, kind: int, at: int, layout: dict[int, int]
) -> Iterator[Member]:
    op, args = module.types[kind]
    if op == Opcode.STRUCT:
        for index, part in enumerate(args):
            own, inner = module.decorations[kind, index], module.names[kind, index]
            path = f"{name}.{inner}" if name else inner
            yield from _members(module, path, part, at + own[Decoration.OFFSET], own)
    elif op == Opcode.ARRAY and module.types[args[0]][0] == Opcode.STRUCT:
        for index in range(module.values[args[1]]):
            start = at + index * module.decorations[kind][Decoration.ARRAY_STRIDE]
            yield from _members(module, f"{name}.{index}", args[0], start, layout)
    else:
        offsets = _offsets(module, kind, at, layout)
        yield interface.member(name, min(module.scalars(kind)), offsets, op >= Opcode.VECTOR)


def _offsets(module: Module, kind: int, at: int, layout: dict[int, int]) -> list[int]:
    op, args = module.types[kind]
    if op == Opcode.ARRAY:
        stride, count = module.decorations[kind][Decoration.ARRAY_STRIDE], module.values[args[1]]
        return [o for i in range(count) for o in _offsets(module, args[0], at + i * stride, layout)]
    if op == Opcode.MATRIX:
        lines, each = args[1], module.types[args[0]][1][1]
        lines, each = (each, lines) if Decoration.ROW_MAJOR in layout else (lines, each)
        stride = layout[Decoration.MATRIX_STRIDE]
        return [at + i * stride + 4 * j for i in range(lines) for j in range(each)]
    return [at + 4 * i for i in range(args[1] if op == Opcode.VECTOR else 1)]


def _constants(module: Module) -> Iterator[SpecConstant]:
    for _, (kind, result, *_) in module.each(
        Opcode.SPEC_TRUE, Opcode.SPEC_FALSE, Opcode.SPEC_CONSTANT
    ):
        if Decoration.SPEC_ID in module.decorations[result]:
            scalar = min(module.scalars(kind))
            yield SpecConstant(
                module.decorations[result][Decoration.SPEC_ID], module.names[result], scalar
            )


def _workgroup(module: Module) -> list[tuple[int, int | None]]:
    if sides := module.sides():
        return [
            (module.values[side], module.decorations[side].get(Decoration.SPEC_ID))
            for side in sides
        ]
    fixed = next(
        args[2:] for _, args in module.each(Opcode.EXECUTION_MODE) if args[1] == LOCAL_SIZE
    )
    return [(size, None) for size in fixed]


def _merged(resources: list[Resource]) -> tuple[Resource, ...]:
    """GLSL may declare a binding several times, to see its bytes as several types."""
    ordered = sorted(resources, key=lambda resource: resource.binding)
    for a, b in pairwise(ordered):
        if a.binding == b.binding and (a.texture or b.texture):
            cause = f"`{a.names[0]}` and `{b.names[0]}` are both binding {a.binding}"
            raise Unsupported(b.names[0], cause, "give each a binding of its own")
    merged: dict[int, Resource] = {}
    for new in ordered:
        old = merged.get(new.binding, new)
        names = tuple(dict.fromkeys(old.names + new.names))
        scalar = new.scalar if new.scalar == old.scalar else ""
        merged[new.binding] = replace(
            new,
            names=names,
            scalar=scalar,
            writable=old.writable or new.writable,
            read=old.read or new.read,
        )
    return tuple(merged.values())
