"""Adding to a module: declarations where the specification wants them, and code as it is copied."""

import itertools
import struct
from collections.abc import Collection, Iterator

from .grammar import TYPES, Opcode, StorageClass
from .module import Instruction, Module, encode

_ANNOTATIONS = (Opcode.MODULE_PROCESSED, Opcode.DECORATE, Opcode.MEMBER_DECORATE)
_LISTS_EVERY_VARIABLE = 0x10400  # from this version on, the entry point does


class Builder:
    """The sections of a module. Its functions are `original`, and are written anew into `code`."""

    def __init__(self, module: Module) -> None:
        self.module = module
        whole = module.instructions
        ops = [op for op, _ in whole]
        types = next(i for i, op in enumerate(ops) if op in TYPES)
        annotations = next((i for i, op in enumerate(ops) if op in _ANNOTATIONS), types)
        functions = ops.index(Opcode.FUNCTION)
        self.preamble, self.annotations = whole[:annotations], whole[annotations:types]
        self.globals, self.original = whole[types:functions], whole[functions:]
        self.code: list[Instruction] = []
        self._ids: Iterator[int] = itertools.count(module.header[3])
        self._declared = {shape: number for number, shape in module.types.items()}
        #: The type of each value. Only an instruction with a result starts with a type's id.
        self.type_of = {
            args[1]: args[0]
            for op, args in whole[types:]
            if op not in TYPES and len(args) > 1 and args[0] in module.types
        }
        self.uint, self.bool = self.type(Opcode.INT, 32, 0), self.type(Opcode.BOOL)

    def fresh(self) -> int:
        return next(self._ids)

    def type(self, op: int, *args: int) -> int:
        if (op, args) not in self._declared:
            self._declared[op, args] = self.new_type(op, *args)
        return self._declared[op, args]

    def new_type(self, op: int, *args: int) -> int:
        """A type of its own, as one that is to be decorated must be."""
        self.module.types[number := self.fresh()] = op, args
        self.globals.append((op, (number, *args)))
        return number

    def declare(self, op: int, kind: int, *args: int) -> int:
        """A constant or a variable."""
        if (key := (op, (kind, *args))) not in self._declared:
            self._declared[key] = number = self.fresh()
            self.type_of[number] = kind
            self.globals.append((op, (kind, number, *args)))
        return self._declared[key]

    def number(self, value: int) -> int:
        return self.declare(Opcode.CONSTANT, self.uint, value)

    def private_uint(self) -> int:
        """A new variable, of which each invocation has its own."""
        pointer = self.type(Opcode.POINTER, StorageClass.PRIVATE, self.uint)
        self.globals.append(
            (Opcode.VARIABLE, (pointer, variable := self.fresh(), StorageClass.PRIVATE))
        )
        self.use_in_entry_point(variable)
        return variable

    def use_in_entry_point(self, variable: int) -> None:
        if self.module.header[1] >= _LISTS_EVERY_VARIABLE:
            for at, (op, args) in enumerate(self.preamble):
                if op == Opcode.ENTRY_POINT and variable not in args[4:]:  # after the name, "main"
                    self.preamble[at] = op, (*args, variable)

    def hoist(self, *ids: int) -> None:
        """Move declarations ahead of all others. They may use only each other, in this order."""

        def place(instruction: Instruction) -> int:
            op, args = instruction
            number = args[0] if op in TYPES or len(args) < 2 else args[1]
            return ids.index(number) if number in ids and op != Opcode.FORWARD_POINTER else len(ids)

        self.globals.sort(key=place)

    def name_member(self, kind: int, index: int, name: str) -> None:
        self.preamble.append((Opcode.MEMBER_NAME, (kind, index, *_words(name))))

    def remove(self, variables: Collection[int]) -> None:
        """Take out module-scope variables, with their names and decorations."""
        self.globals = [
            (op, args)
            for op, args in self.globals
            if op != Opcode.VARIABLE or args[1] not in variables
        ]
        self.annotations = [
            (op, args)
            for op, args in self.annotations
            if op != Opcode.DECORATE or args[0] not in variables
        ]
        preamble = []
        for op, args in self.preamble:
            if op == Opcode.ENTRY_POINT:
                args = (*args[:4], *(word for word in args[4:] if word not in variables))
            if op != Opcode.NAME or args[0] not in variables:
                preamble.append((op, args))
        self.preamble = preamble

    def drop_extension(self, capability: int, name: str) -> None:
        dropped = (Opcode.CAPABILITY, (capability,)), (Opcode.EXTENSION, _words(name))
        self.preamble = [instruction for instruction in self.preamble if instruction not in dropped]

    def require(self, capability: int) -> None:
        if (instruction := (Opcode.CAPABILITY, (capability,))) not in self.preamble:
            self.preamble.insert(0, instruction)

    def emit(self, op: int, kind: int, *args: int) -> int:
        """An instruction with a result."""
        self.type_of[number := self.fresh()] = kind
        self.code.append((op, (kind, number, *args)))
        return number

    def arithmetic(self, op: int, *args: int) -> int:
        return self.emit(op, self.uint, *args)

    def less(self, a: int, b: int) -> int:
        return self.emit(Opcode.LESS, self.bool, a, b)

    def smaller(self, a: int, b: int) -> int:
        return self.arithmetic(Opcode.SELECT, self.less(a, b), a, b)

    def unsigned(self, value: int) -> int:
        """An integer of any width as a `uint`. A negative one becomes a large one."""
        if self.type_of[value] == self.uint:
            return value
        width, signed = self.module.types[self.type_of[value]][1]
        if width == 32:
            return self.arithmetic(Opcode.BITCAST, value)
        return self.arithmetic(Opcode.SIGNED_CONVERT if signed else Opcode.UNSIGNED_CONVERT, value)

    def finish(self) -> bytes:
        magic, version, generator, _, schema = self.module.header
        instructions = [*self.preamble, *self.annotations, *self.globals, *self.code]
        return encode((magic, version, generator, self.fresh(), schema), instructions)


def _words(text: str) -> tuple[int, ...]:
    data = text.encode()
    data += bytes(4 - len(data) % 4)
    return struct.unpack(f"<{len(data) // 4}I", data)
