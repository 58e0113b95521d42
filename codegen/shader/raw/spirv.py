"""SPIR-V to a shader's interface. The numbers here are those of the SPIR-V specification."""

import operator
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from enum import IntEnum
from itertools import pairwise

from shaderloom.runtime.formats import TEXEL_FORMATS

from . import interface
from .interface import Constant, Interface, Member, Resource, Unsupported


class Op(IntEnum):
    NAME, MEMBER_NAME, EXECUTION_MODE, CAPABILITY = 5, 6, 16, 17
    BOOL, INT, FLOAT, VECTOR, MATRIX, IMAGE = range(20, 26)
    ARRAY, RUNTIME_ARRAY, STRUCT, POINTER = 28, 29, 30, 32
    TRUE, FALSE, CONSTANT, COMPOSITE = range(41, 45)
    SPEC_TRUE, SPEC_FALSE, SPEC_CONSTANT, SPEC_COMPOSITE, SPEC_OP = range(48, 53)
    VARIABLE, DECORATE, MEMBER_DECORATE, EXTRACT, MODE_ID = 59, 71, 72, 81, 331


class Mark(IntEnum):
    """A decoration."""

    SPEC_ID, BUFFER_BLOCK, ROW_MAJOR, ARRAY_STRIDE, MATRIX_STRIDE, BUILT_IN = 1, 3, 4, 6, 7, 11
    NON_WRITABLE, NON_READABLE, BINDING, SET, OFFSET = 24, 25, 33, 34, 35


_OPAQUE, _UNIFORM, _WORKGROUP, _PUSH, _STORAGE = 0, 2, 4, 9, 12
_LOCAL_SIZE, _LOCAL_SIZE_ID, _WORKGROUP_SIZE = 17, 38, 25
_CHAINS = (65, 66, 67, 83)  # each makes a pointer from another
#: Instructions that write, and which operand is the pointer: stores, copies, atomics, matrices.
_WRITES = {62: 0, 63: 0, 228: 0, 4458: 0, 5368: 0} | dict.fromkeys(range(229, 243), 2)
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
_FEATURES = {
    **dict.fromkeys((9, 4433, 4434), "f16"),
    **dict.fromkeys(range(61, 69), "subgroups"),
    6022: "cooperative_matrix",
    **dict.fromkeys((5430, 5431, 5432, 5433, 5434, 5439), "cooperative_matrix2"),
}
_REFUSED = {
    10: ("double", "64-bit floats"),
    11: ("int64_t", "64-bit integers"),
    5357: ("GL_NV_cooperative_matrix", "GL_NV_cooperative_matrix"),
    6033: ("atomicAdd", "float atomics"),
}


def _signed(word: int) -> int:
    return word - (word >> 31 << 32)


def _on_signed(function: Callable[[int, int], int]) -> Callable[[int, int], int]:
    return lambda a, b: function(_signed(a), _signed(b))


#: What a specialization constant's expression may do, by opcode.
_FOLDS: dict[int, Callable[..., int]] = {
    126: operator.neg,
    128: operator.add,
    130: operator.sub,
    132: operator.mul,
    134: operator.floordiv,
    135: _on_signed(lambda a, b: int(a / b)),
    137: operator.mod,
    138: _on_signed(lambda a, b: a - b * int(a / b)),
    139: _on_signed(operator.mod),
    **dict.fromkeys((164, 170), operator.eq),
    **dict.fromkeys((165, 171), operator.ne),
    **dict.fromkeys((166, 197), operator.or_),
    **dict.fromkeys((167, 199), operator.and_),
    168: operator.not_,
    169: lambda test, a, b: a if test else b,
    **{
        172 + 2 * index + signed: _on_signed(compare) if signed else compare
        for index, compare in enumerate((operator.gt, operator.ge, operator.lt, operator.le))
        for signed in (0, 1)
    },
    194: operator.rshift,
    195: lambda a, b: _signed(a) >> b,
    196: lambda a, b: a << min(b, 32),
    198: operator.xor,
    200: operator.invert,
}

Instruction = tuple[int, tuple[int, ...]]
#: The bits of a constant, or None where they are not known until a call.
Bits = Mapping[int, int | None]


def _string(words: tuple[int, ...]) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")


class Module:
    """A module that shaderc wrote, and so is well formed."""

    def __init__(self, code: bytes) -> None:
        words = struct.unpack(f"<{len(code) // 4}I", code)
        self.header, at = words[:5], 5
        self.instructions: list[Instruction] = []
        while at < len(words):
            end = at + (words[at] >> 16)
            self.instructions.append((words[at] & 0xFFFF, words[at + 1 : end]))
            at = end
        self.names: dict[int | tuple[int, int], str] = defaultdict(str)
        self.marks: dict[int | tuple[int, int], dict[int, int]] = defaultdict(dict)
        self.types: dict[int, Instruction] = {}
        self.written: set[int] = set()
        roots: dict[int, int] = {}
        for op, args in self.instructions:
            if op == Op.NAME:
                self.names[args[0]] = _string(args[1:])
            elif op == Op.MEMBER_NAME:
                self.names[args[0], args[1]] = _string(args[2:])
            elif op == Op.DECORATE:
                self.marks[args[0]][args[1]] = args[-1]
            elif op == Op.MEMBER_DECORATE:
                self.marks[args[0], args[1]][args[2]] = args[-1]
            elif Op.BOOL <= op <= Op.POINTER:
                self.types[args[0]] = (op, args[1:])
            elif op in _CHAINS:
                roots[args[1]] = roots.get(args[2], args[2])
            elif op in _WRITES:
                self.written.add(roots.get(args[_WRITES[op]], args[_WRITES[op]]))
        self.values = self.evaluate({})

    def each(self, *ops: int) -> Iterator[Instruction]:
        return ((op, args) for op, args in self.instructions if op in ops)

    def evaluate(self, given: Bits) -> dict[int, int]:
        """The bits of every scalar constant that can be known, with `given` by constant id."""
        values: dict[int, int] = {}
        composites: dict[int, tuple[int, ...]] = {}
        for op, (_, result, *rest) in self.each(*range(Op.TRUE, Op.SPEC_OP + 1)):
            value: int | None = None
            if op in (Op.COMPOSITE, Op.SPEC_COMPOSITE):
                composites[result] = tuple(rest)
            elif op in (Op.CONSTANT, Op.SPEC_CONSTANT):
                value = rest[0]
            elif op != Op.SPEC_OP:
                value = op in (Op.TRUE, Op.SPEC_TRUE)
            elif rest[0] == Op.EXTRACT and rest[1] in composites:
                value = values.get(composites[rest[1]][rest[2]])
            elif rest[0] in _FOLDS and all(operand in values for operand in rest[1:]):
                try:
                    value = _FOLDS[rest[0]](*(values[operand] for operand in rest[1:]))
                except ZeroDivisionError:  # undefined, and perhaps in a branch that is not taken
                    value = 0
            if (value := given.get(self.marks[result].get(Mark.SPEC_ID, -1), value)) is not None:
                values[result] = value & 0xFFFFFFFF
        return values

    def variables(self, *classes: int) -> Iterator[tuple[int, int, int]]:
        """The id, storage class and type of each."""
        for _, (pointer, result, storage, *_) in self.each(Op.VARIABLE):
            if storage in classes:
                yield result, storage, self.types[pointer][1][1]

    def buffers(self) -> Iterator[tuple[int, int]]:
        for variable, storage, kind in self.variables(_UNIFORM, _STORAGE):
            if storage == _STORAGE or Mark.BUFFER_BLOCK in self.marks[kind]:
                yield variable, kind

    def scalars(self, kind: int) -> set[str]:
        op, args = self.types.get(kind, (0, ()))
        if op == Op.INT:
            return {f"{'ui'[args[1]]}{args[0]}"}
        if op in (Op.FLOAT, Op.BOOL):
            return {f"f{args[0]}" if args else "bool"}
        return {s for part in (args if op == Op.STRUCT else args[:1]) for s in self.scalars(part)}

    def workgroup_bytes(self, values: Mapping[int, int]) -> int:
        def size(kind: int) -> int:
            op, args = self.types[kind]
            if op in (Op.VECTOR, Op.MATRIX):
                return size(args[0]) * (args[1] + (op == Op.VECTOR and args[1] == 3))
            if op == Op.ARRAY:
                return size(args[0]) * values.get(args[1], 1)
            if op == Op.STRUCT:
                return sum(map(size, args))
            return args[0] // 8 if args else 4

        return sum(-(-size(kind) // 16) * 16 for _, _, kind in self.variables(_WORKGROUP))

    def interface(self) -> Interface:
        buffers = dict(self.buffers())
        resources, blocks = [], list[tuple[int, int]]()
        for variable, storage, kind in self.variables(_OPAQUE, _UNIFORM, _STORAGE, _PUSH):
            names = self._names(variable, kind)
            if storage == _PUSH:
                cause = "this push-constant block cannot be told from the shader's text"
                raise Unsupported(names[0], cause, "write `layout(push_constant) uniform`")
            if number := self.marks[variable].get(Mark.SET):
                raise interface.other_set(names[0], number)
            binding = self.marks[variable].get(Mark.BINDING, 0)
            if storage == _OPAQUE:
                resources.append(self._texture(binding, names, kind))
            elif self.types[kind][0] != Op.STRUCT:
                cause = f"`{names[0]}` is an array of bindings"
                raise Unsupported(names[0], cause, "declare each buffer by itself")
            elif variable in buffers:
                scalar, *others = self.scalars(kind)
                written = variable in self.written
                resources.append(Resource(binding, names, False, "" if others else scalar, written))
            elif blocks:
                raise interface.second_block(names[0])
            else:
                blocks.append((binding, kind))
        sides = self._workgroup()
        members = self._members("", blocks[0][1], 0, {}) if blocks else ()
        return Interface(
            _merged(resources),
            blocks[0][0] if blocks else None,
            tuple(sorted(members, key=lambda member: member.offsets)),
            tuple(self._constants()),
            tuple(size for size, _ in sides),
            tuple(number for _, number in sides),
            self.workgroup_bytes(self.values),
            self._requires(),
        )

    def _names(self, variable: int, kind: int) -> tuple[str, ...]:
        sole = self.names[kind, 0] if (kind, 1) not in self.names else ""
        return tuple(filter(None, (self.names[variable], sole, self.names[kind]))) or ("?",)

    def _texture(self, binding: int, names: tuple[str, ...], kind: int) -> Resource:
        op, args = self.types[kind]
        # An array of layers, or one with several samples, is no tensor either.
        plain = op == Op.IMAGE and args[1] in _DIMENSIONS and not (args[3] or args[4])
        if not plain or (args[5] == 2 and args[6] not in _FORMATS):
            cause = f"`{names[0]}` is not a texture that a tensor can be"
            formats = ", ".join(texel.glsl for texel in TEXEL_FORMATS.values())
            fix = f"use a texture3D or texture2D, or an image3D or image2D of one of {formats}"
            raise Unsupported(names[0], cause, fix)
        writable, scalar = args[5] == 2, min(self.scalars(args[0]))
        texel = _FORMATS[args[6]] if writable else ""
        return Resource(binding, names, True, scalar, writable, _DIMENSIONS[args[1]], texel)

    def _members(self, name: str, kind: int, at: int, marks: dict[int, int]) -> Iterator[Member]:
        op, args = self.types[kind]
        if op == Op.STRUCT:
            for index, part in enumerate(args):
                own, inner = self.marks[kind, index], self.names[kind, index]
                path = f"{name}.{inner}" if name else inner
                yield from self._members(path, part, at + own[Mark.OFFSET], own)
        elif op == Op.ARRAY and self.types[args[0]][0] == Op.STRUCT:
            for index in range(self.values[args[1]]):
                start = at + index * self.marks[kind][Mark.ARRAY_STRIDE]
                yield from self._members(f"{name}.{index}", args[0], start, marks)
        else:
            offsets = self._offsets(kind, at, marks)
            yield interface.member(name, min(self.scalars(kind)), offsets, op >= Op.VECTOR)

    def _offsets(self, kind: int, at: int, marks: dict[int, int]) -> list[int]:
        op, args = self.types[kind]
        if op == Op.ARRAY:
            stride, count = self.marks[kind][Mark.ARRAY_STRIDE], self.values[args[1]]
            return [o for i in range(count) for o in self._offsets(args[0], at + i * stride, marks)]
        if op == Op.MATRIX:
            lines, each = args[1], self.types[args[0]][1][1]
            lines, each = (each, lines) if Mark.ROW_MAJOR in marks else (lines, each)
            stride = marks[Mark.MATRIX_STRIDE]
            return [at + i * stride + 4 * j for i in range(lines) for j in range(each)]
        return [at + 4 * i for i in range(args[1] if op == Op.VECTOR else 1)]

    def _constants(self) -> Iterator[Constant]:
        for _, (kind, result, *_) in self.each(Op.SPEC_TRUE, Op.SPEC_FALSE, Op.SPEC_CONSTANT):
            if Mark.SPEC_ID in self.marks[result]:
                scalar = min(self.scalars(kind))
                yield Constant(self.marks[result][Mark.SPEC_ID], self.names[result], scalar)

    def sides(self) -> tuple[int, ...]:
        """The constants that give the workgroup's size, where any do."""
        for _, (_, result, *parts) in self.each(Op.COMPOSITE, Op.SPEC_COMPOSITE):
            if self.marks[result].get(Mark.BUILT_IN) == _WORKGROUP_SIZE:
                return tuple(parts)
        return next(
            (args[2:] for _, args in self.each(Op.MODE_ID) if args[1] == _LOCAL_SIZE_ID), ()
        )

    def _workgroup(self) -> list[tuple[int, int | None]]:
        if sides := self.sides():
            return [(self.values[side], self.marks[side].get(Mark.SPEC_ID)) for side in sides]
        sizes = next(args[2:] for _, args in self.each(Op.EXECUTION_MODE) if args[1] == _LOCAL_SIZE)
        return [(size, None) for size in sizes]

    def _requires(self) -> frozenset[str]:
        capabilities = [args[0] for _, args in self.each(Op.CAPABILITY)]
        for word, what in (_REFUSED[number] for number in capabilities if number in _REFUSED):
            cause = f"the shader uses {what}, which shaderloom does not enable on a device"
            raise Unsupported(word, cause, "do without")
        return frozenset(_FEATURES[number] for number in capabilities if number in _FEATURES)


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
