"""A SPIR-V module, read into its instructions, types, decorations and constants."""

import operator
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from .grammar import (
    ATOMIC_UPDATES,
    LOCAL_SIZE_ID,
    READS,
    TYPES,
    WORKGROUP_SIZE,
    WRITES,
    Decoration,
    Opcode,
    StorageClass,
)

#: Each makes a pointer from another.
_CHAINS = (Opcode.ACCESS_CHAIN, Opcode.IN_BOUNDS_CHAIN, Opcode.POINTER_CHAIN, Opcode.COPY)
_READING = frozenset([*READS, *ATOMIC_UPDATES, Opcode.IMAGE_READ, Opcode.IMAGE_FETCH])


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


def decode(code: bytes) -> Iterator[Instruction]:
    words, at = struct.unpack(f"<{len(code) // 4}I", code), 5
    while at < len(words):
        end = at + (words[at] >> 16)
        yield words[at] & 0xFFFF, words[at + 1 : end]
        at = end


def encode(header: Sequence[int], instructions: Iterable[Instruction]) -> bytes:
    words = list(header)
    for op, args in instructions:
        words += [len(args) + 1 << 16 | op, *args]
    return struct.pack(f"<{len(words)}I", *words)


def _string(words: tuple[int, ...]) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")


class Module:
    """A module that shaderc wrote, and so is well formed."""

    def __init__(self, code: bytes) -> None:
        self.code, self.header = code, struct.unpack_from("<5I", code)
        self.instructions = list(decode(code))
        self.names: dict[int | tuple[int, int], str] = defaultdict(str)
        self.decorations: dict[int | tuple[int, int], dict[int, int]] = defaultdict(dict)
        self.types: dict[int, Instruction] = {}
        self.written: set[int] = set()
        self.read: set[int] = set()
        roots: dict[int, int] = {}
        for op, args in self.instructions:
            if op == Opcode.NAME:
                self.names[args[0]] = _string(args[1:])
            elif op == Opcode.MEMBER_NAME:
                self.names[args[0], args[1]] = _string(args[2:])
            elif op == Opcode.DECORATE:
                self.decorations[args[0]][args[1]] = args[-1]
            elif op == Opcode.MEMBER_DECORATE:
                self.decorations[args[0], args[1]][args[2]] = args[-1]
            elif op in TYPES:
                self.types[args[0]] = (op, args[1:])
            elif op in _CHAINS:
                roots[args[1]] = roots.get(args[2], args[2])
            elif op in WRITES:
                self.written.add(roots.get(args[WRITES[op]], args[WRITES[op]]))
            if op == Opcode.LOAD and self.types[args[0]][0] == Opcode.IMAGE:
                roots[args[1]] = args[2]
            elif op in _READING:
                self.read.add(roots.get(args[2], args[2]))
        self.values = self.evaluate({})

    def each(self, *ops: int) -> Iterator[Instruction]:
        return ((op, args) for op, args in self.instructions if op in ops)

    def evaluate(self, given: Bits) -> dict[int, int]:
        """The bits of every scalar constant that can be known, with `given` by constant id."""
        values: dict[int, int] = {}
        composites: dict[int, tuple[int, ...]] = {}
        for op, (_, result, *rest) in self.each(*range(Opcode.TRUE, Opcode.SPEC_OP + 1)):
            value: int | None = None
            if op in (Opcode.COMPOSITE, Opcode.SPEC_COMPOSITE):
                composites[result] = tuple(rest)
            elif op in (Opcode.CONSTANT, Opcode.SPEC_CONSTANT):
                value = rest[0]
            elif op != Opcode.SPEC_OP:
                value = op in (Opcode.TRUE, Opcode.SPEC_TRUE)
            elif rest[0] == Opcode.EXTRACT and rest[1] in composites:
                value = values.get(composites[rest[1]][rest[2]])
            elif rest[0] in _FOLDS and all(operand in values for operand in rest[1:]):
                try:
                    value = _FOLDS[rest[0]](*(values[operand] for operand in rest[1:]))
                except ZeroDivisionError:  # undefined, and perhaps in a branch that is not taken
                    value = 0
            if (
                value := given.get(self.decorations[result].get(Decoration.SPEC_ID, -1), value)
            ) is not None:
                values[result] = value & 0xFFFFFFFF
        return values

    def variables(self, *classes: int) -> Iterator[tuple[int, int, int]]:
        """The id, storage class and type of each."""
        for _, (pointer, result, storage, *_) in self.each(Opcode.VARIABLE):
            if storage in classes:
                yield result, storage, self.types[pointer][1][1]

    def buffers(self) -> Iterator[tuple[int, int]]:
        for variable, storage, kind in self.variables(StorageClass.UNIFORM, StorageClass.STORAGE):
            if storage == StorageClass.STORAGE or Decoration.BUFFER_BLOCK in self.decorations[kind]:
                yield variable, kind

    def scalars(self, kind: int) -> set[str]:
        op, args = self.types.get(kind, (0, ()))
        if op == Opcode.INT:
            return {f"{'ui'[args[1]]}{args[0]}"}
        if op in (Opcode.FLOAT, Opcode.BOOL):
            return {f"f{args[0]}" if args else "bool"}
        return {
            s for part in (args if op == Opcode.STRUCT else args[:1]) for s in self.scalars(part)
        }

    def sides(self) -> tuple[int, ...]:
        """The constants that give the workgroup's size, where any do."""
        for _, (_, result, *parts) in self.each(Opcode.COMPOSITE, Opcode.SPEC_COMPOSITE):
            if self.decorations[result].get(Decoration.BUILT_IN) == WORKGROUP_SIZE:
                return tuple(parts)
        return next(
            (
                args[2:]
                for _, args in self.each(Opcode.EXECUTION_MODE_ID)
                if args[1] == LOCAL_SIZE_ID
            ),
            (),
        )
