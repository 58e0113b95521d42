"""SPIR-V to a shader's interface."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from shaderloom.codegen.spirv import capabilities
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


def read(module: Module) -> Interface:
    """Raises `Unsupported`."""
    try:
        requires = capabilities.features(module.code)
    except capabilities.UnknownCapability as error:
        raise Unsupported(error.word, error.cause, error.fix) from None
    buffers = dict(module.buffers())
    resources, blocks = [], list[tuple[int, int]]()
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
            resources.append(_texture(module, binding, names, kind))
        elif module.types[kind][0] != Opcode.STRUCT:
            cause = f"`{names[0]}` is an array of bindings"
            raise Unsupported(names[0], cause, "declare each buffer by itself")
        elif variable in buffers:
            scalar, *others = module.scalars(kind)
            written = variable in module.written
            resources.append(Resource(binding, names, False, "" if others else scalar, written))
        elif blocks:
            raise interface.second_block(names[0])
        else:
            blocks.append((binding, kind))
    sides = _workgroup(module)
    members = _members(module, "", blocks[0][1], 0, {}) if blocks else ()
    return Interface(
        _merged(resources),
        blocks[0][0] if blocks else None,
        tuple(sorted(members, key=lambda member: member.offsets)),
        tuple(_constants(module)),
        tuple(size for size, _ in sides),
        tuple(number for _, number in sides),
        module.workgroup_bytes(module.values),
        requires,
    )


def _names(module: Module, variable: int, kind: int) -> tuple[str, ...]:
    sole = module.names[kind, 0] if (kind, 1) not in module.names else ""
    return tuple(filter(None, (module.names[variable], sole, module.names[kind]))) or ("?",)


def _texture(module: Module, binding: int, names: tuple[str, ...], kind: int) -> Resource:
    op, args = module.types[kind]
    # An array of layers, or one with several samples, is no tensor either.
    plain = op == Opcode.IMAGE and args[1] in _DIMENSIONS and not (args[3] or args[4])
    if not plain or (args[5] == 2 and args[6] not in _FORMATS):
        cause = f"`{names[0]}` is not a texture that a tensor can be"
        formats = ", ".join(texel.glsl for texel in TEXEL_FORMATS.values())
        fix = f"use a texture3D or texture2D, or an image3D or image2D of one of {formats}"
        raise Unsupported(names[0], cause, fix)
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
    sizes = next(
        args[2:] for _, args in module.each(Opcode.EXECUTION_MODE) if args[1] == LOCAL_SIZE
    )
    return [(size, None) for size in sizes]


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
            new, names=names, scalar=scalar, writable=old.writable or new.writable
        )
    return tuple(merged.values())
