"""A raw shader's bindings as one dispatch has them: a single set, and a single uniform block.

The host packs each number where it is told to, so the block's layout is ours to choose. It holds
32-bit numbers, and a member of another width is converted as it is loaded. Each member is named
for the block that it came from, as `VARIABLE|TYPE.member`, and then `:BITS` if it was narrower.
"""

import itertools

from shaderloom.codegen.wgsl.rewrites.bindings import SET_STRIDE

from .builder import Builder
from .grammar import Decoration, Opcode, StorageClass
from .module import Instruction, Module

_CHAINS = (Opcode.ACCESS_CHAIN, Opcode.IN_BOUNDS_CHAIN)
_OTHER_WIDTHS = {(Opcode.FLOAT, 16), (Opcode.INT, 8), (Opcode.INT, 16), (Opcode.INT, 64)}


def merge(code: bytes) -> bytes:
    """The same bytes, if the shader needs nothing done."""
    return _Merger(Module(code)).run()


class _Merger(Builder):
    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.types, self.decorations = module.types, module.decorations
        buffers = dict(module.buffers())
        self.blocks = {
            variable: kind
            for variable, _, kind in module.variables(StorageClass.UNIFORM)
            if variable not in buffers and self.types[kind][0] == Opcode.STRUCT
        }

    def run(self) -> bytes:
        module = self.module
        loaded = {args[2] for _, args in module.each(Opcode.LOAD)}
        loaded.update(word for _, args in module.each(Opcode.CALL) for word in args[3:])
        samplers = {
            variable
            for variable, _, kind in module.variables(StorageClass.OPAQUE)
            if self.types[kind][0] == Opcode.SAMPLER and variable not in loaded
        }
        further_sets = any(own.get(Decoration.SET) for own in self.decorations.values())
        members = [member for kind in self.blocks.values() for member in self.types[kind][1]]
        merging = len(self.blocks) > 1 or any(map(self.has_other_width, members))
        if not (samplers or further_sets or merging):
            return module.code
        # Otherwise two bindings could become one. The sets then stay, and are refused.
        if all(own.get(Decoration.BINDING, 0) < SET_STRIDE for own in self.decorations.values()):
            self.annotations = list(map(self.in_first_set, self.annotations))
        self.remove(samplers)
        if merging:
            self.remove(set(self.blocks))
            self.copy_code(*self.declare_block())
        else:
            self.code = self.original
        return self.finish()

    def in_first_set(self, instruction: Instruction) -> Instruction:
        op, args = instruction
        if op == Opcode.DECORATE and args[1] == Decoration.SET:
            return op, (*args[:2], 0)
        if op == Opcode.DECORATE and args[1] == Decoration.BINDING:
            number = self.decorations[args[0]].get(Decoration.SET, 0) * SET_STRIDE + args[2]
            return op, (*args[:2], number)
        return instruction

    def scalar(self, kind: int) -> Instruction:
        op, args = self.types[kind]
        return self.types[args[0]] if op == Opcode.VECTOR else (op, args)

    def has_other_width(self, kind: int) -> bool:
        op, args = self.scalar(kind)
        return bool(args) and (op, args[0]) in _OTHER_WIDTHS

    def as_32_bits(self, kind: int) -> int:
        if not self.has_other_width(kind):
            return kind
        op, args = self.scalar(kind)
        scalar = self.type(op, 32, *args[1:])
        op, args = self.types[kind]
        return self.type(op, scalar, args[1]) if op == Opcode.VECTOR else scalar

    def size(self, kind: int, layout: dict[int, int]) -> int:
        op, args = self.types[kind]
        if op == Opcode.STRUCT:
            last = self.decorations[kind, len(args) - 1]
            return -(-(last[Decoration.OFFSET] + self.size(args[-1], last)) // 16) * 16
        if op == Opcode.ARRAY:
            return self.module.values[args[1]] * self.decorations[kind][Decoration.ARRAY_STRIDE]
        if op == Opcode.MATRIX:
            lines = self.types[args[0]][1][1] if Decoration.ROW_MAJOR in layout else args[1]
            return lines * layout[Decoration.MATRIX_STRIDE]
        return args[1] * self.size(args[0], layout) if op == Opcode.VECTOR else args[0] // 8

    def declare_block(self) -> tuple[int, dict[int, int]]:
        """The new block's variable, and the index of each old block's first member in it."""
        names, origins, firsts = self.module.names, list[tuple[int, int, int]](), {}
        for variable, kind in self.blocks.items():
            firsts[variable] = len(origins)
            origins += [(variable, kind, index) for index in range(len(self.types[kind][1]))]
        members = [self.as_32_bits(self.types[kind][1][index]) for _, kind, index in origins]
        struct, end = self.new_type(Opcode.STRUCT, *members), 0
        for number, (variable, kind, index) in enumerate(origins):
            size = self.size(members[number], self.decorations[kind, index])
            end += -end % (size if size <= 8 else 16)
            self.annotations += [
                (op, (struct, number, *args[2:]))
                for op, args in self.annotations
                if op == Opcode.MEMBER_DECORATE
                and args[:2] == (kind, index)
                and args[2] != Decoration.OFFSET
            ]
            self.annotations.append(
                (Opcode.MEMBER_DECORATE, (struct, number, Decoration.OFFSET, end))
            )
            block = "|".join(filter(None, (names[variable], names[kind])))
            scalar, widths = self.scalar(self.types[kind][1][index])
            bits = f":{widths[0]}" if scalar == Opcode.INT and widths[0] < 32 else ""
            self.name_member(struct, number, f"{block}.{names[kind, index]}{bits}")
            end += size
        pointer = self.type(Opcode.POINTER, StorageClass.UNIFORM, struct)
        merged = self.declare(Opcode.VARIABLE, pointer, StorageClass.UNIFORM)
        taken = {
            args[2]
            for op, args in self.annotations
            if op == Opcode.DECORATE and args[1] == Decoration.BINDING
        }
        binding = next(number for number in itertools.count() if number not in taken)
        self.annotations += [
            (Opcode.DECORATE, (struct, Decoration.BLOCK)),
            (Opcode.DECORATE, (merged, Decoration.SET, 0)),
            (Opcode.DECORATE, (merged, Decoration.BINDING, binding)),
        ]
        self.use_in_entry_point(merged)
        return merged, firsts

    def copy_code(self, merged: int, firsts: dict[int, int]) -> None:
        """The compiler reaches a block only through a chain, whose first index is the member."""
        widened: set[int] = set()
        for op, args in self.original:
            if op in _CHAINS and args[2] in firsts:
                pointer, result, variable, index, *rest = args
                index = self.module.values[index]
                if self.has_other_width(self.types[self.blocks[variable]][1][index]):
                    held = self.as_32_bits(self.types[pointer][1][1])
                    pointer = self.type(Opcode.POINTER, StorageClass.UNIFORM, held)
                    widened.add(result)
                member = self.number(firsts[variable] + index)
                self.code.append((op, (pointer, result, merged, member, *rest)))
            elif op == Opcode.LOAD and args[2] in widened:
                value = self.emit(op, self.as_32_bits(args[0]), *args[2:])
                scalar, (_, *signed) = self.scalar(args[0])
                if scalar == Opcode.FLOAT:
                    convert = Opcode.FLOAT_CONVERT
                else:
                    convert = Opcode.SIGNED_CONVERT if signed[0] else Opcode.UNSIGNED_CONVERT
                self.code.append((convert, (*args[:2], value)))
            else:
                self.code.append((op, args))
