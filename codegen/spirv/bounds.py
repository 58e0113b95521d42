"""The SPIR-V of a user's GLSL with a bounds check on every access.

It follows the rules of `wgsl.bounds`, and reads the same array of bounds from the end of the
uniform block. Each access to a tensor gets a branch of its own, and every other index is clamped.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce

from . import capabilities
from .builder import Builder
from .grammar import READS, WRITES, Decoration, Opcode, StorageClass
from .module import Module

#: The member that is added to the block.
MEMBER = "checked_bounds"

_PLAIN = (Opcode.INT, Opcode.FLOAT, Opcode.VECTOR)
_NARROW = {
    (Opcode.FLOAT, 16): capabilities.FLOAT16,
    (Opcode.INT, 16): capabilities.INT16,
    (Opcode.INT, 8): capabilities.INT8,
}
_LEVEL = 2  # an image operand
_SLACK = 3  # the lane of a bound that says how far past it an access may go


@dataclass(frozen=True)
class _Pointer:
    """A pointer into a storage buffer. Its numbers are the ids of values."""

    variable: int
    offset: int  # in bytes
    tests: tuple[int, ...] = ()  # that its indices are in range
    counted: bool = False  # those alone show that it starts within the tensor
    layout: Mapping[int, int] = field(default_factory=dict)  # its member's decorations


def contain(code: bytes, block_bytes: int) -> bytes:
    """`block_bytes` is the size of the shader's own block, rounded up to 16, or 0 for none."""
    return Checker(Module(code), block_bytes).run()


class Checker(Builder):
    def __init__(self, module: Module, block_bytes: int) -> None:
        super().__init__(module)
        self.types, self.decorations = module.types, module.decorations
        buffers = dict(module.buffers())
        images = [variable for variable, _, _ in module.variables(StorageClass.OPAQUE)]
        bindings = {v: self.decorations[v].get(Decoration.BINDING, 0) for v in (*buffers, *images)}
        ordered = sorted(set(bindings.values()))
        self.slots = {variable: ordered.index(binding) for variable, binding in bindings.items()}
        self.pointers = {variable: _Pointer(variable, self.number(0)) for variable in buffers}
        self.images = {variable: variable for variable in images}  # and the values loaded from them
        # For each image that is a function's parameter, a variable in which callers put its slot.
        self.passed: dict[int, int] = {}
        self.parameters = self.find_parameters()
        self.items: dict[int, tuple[int, int]] = {}  # of other arrays: the index, and the count
        self.literals = {args[1] for _, args in module.each(Opcode.CONSTANT)}
        self.label = 0  # of the block that is being written
        if ordered:
            self.block, self.member = self.add_bounds(ordered, block_bytes)

    def find_parameters(self) -> dict[int, list[int]]:
        """Those of each function."""
        found: dict[int, list[int]] = {}
        for op, args in self.original:
            if op == Opcode.FUNCTION:
                own = found[args[1]] = []
            elif op == Opcode.PARAMETER:
                own.append(args[1])
                kind, held = self.types[args[0]]
                if kind == Opcode.POINTER and held[0] == StorageClass.OPAQUE:
                    self.images[args[1]], self.passed[args[1]] = args[1], self.private_uint()
        return found

    def add_bounds(self, bindings: list[int], offset: int) -> tuple[int, int]:
        """Give the uniform block its last member. Returns the variable, and the member's index."""
        vector, count = self.type(Opcode.VECTOR, self.uint, 4), self.number(len(bindings))
        array = self.new_type(Opcode.ARRAY, vector, count)
        self.hoist(self.uint, vector, count, array)
        self.annotations.append((Opcode.DECORATE, (array, Decoration.ARRAY_STRIDE, 16)))
        uniforms = self.module.variables(StorageClass.UNIFORM)
        if blocks := [(v, kind) for v, _, kind in uniforms if v not in self.pointers]:
            ((block, kind),) = blocks
            members = self.types[kind][1]
            at = self.globals.index((Opcode.STRUCT, (kind, *members)))
            self.globals[at] = Opcode.STRUCT, (kind, *members, array)
        else:
            kind, members = self.new_type(Opcode.STRUCT, array), ()
            pointer = self.type(Opcode.POINTER, StorageClass.UNIFORM, kind)
            block = self.declare(Opcode.VARIABLE, pointer, StorageClass.UNIFORM)
            binding = next(number for number in itertools.count() if number not in bindings)
            self.annotations += [
                (Opcode.DECORATE, (kind, Decoration.BLOCK)),
                (Opcode.DECORATE, (block, Decoration.SET, 0)),
                (Opcode.DECORATE, (block, Decoration.BINDING, binding)),
            ]
        self.annotations.append(
            (Opcode.MEMBER_DECORATE, (kind, len(members), Decoration.OFFSET, offset))
        )
        self.name_member(kind, len(members), MEMBER)
        self.use_in_entry_point(block)
        return block, len(members)

    def run(self) -> bytes:
        # A narrow type that was only loaded and stored now has a zero, and passes through branches.
        for op, args in list(self.types.values()):
            if args and (op, args[0]) in _NARROW:
                self.require(_NARROW[Opcode(op), args[0]])
        ends: dict[int, int] = {}  # the last piece of each block
        phis, start = [], 0
        for op, args in self.original:
            if op == Opcode.LABEL:
                start = self.label = args[0]
            elif op == Opcode.PHI:
                phis.append(len(self.code))
            self.copy(op, args)
            ends[start] = self.label
        for at in phis:
            self.code[at] = Opcode.PHI, tuple(ends.get(word, word) for word in self.code[at][1])
        return self.finish()

    def copy(self, op: int, args: tuple[int, ...]) -> None:
        if op in (Opcode.ACCESS_CHAIN, Opcode.IN_BOUNDS_CHAIN):
            self.chain(*args)
        elif op == Opcode.ARRAY_LENGTH and args[2] in self.pointers:
            self.code.append((Opcode.COPY, (*args[:2], self.length(args[2], self.bound(args[2])))))
        elif op in (Opcode.IMAGE_SIZE, Opcode.IMAGE_SIZE_AT_LEVEL):
            self.code.append((Opcode.CONSTRUCT, (*args[:2], *self.sides_as(args[0], args[2]))))
        elif op in (Opcode.IMAGE_FETCH, Opcode.IMAGE_READ, Opcode.IMAGE_WRITE):
            self.texel(op, args)
        elif op in READS or op in WRITES:
            self.access(op, args)
        elif op in (Opcode.CALL, Opcode.EXT_INST):  # such as `modf`, straight into a buffer
            given = args[3:] if op == Opcode.CALL else args[4:]
            for parameter, word in zip(self.parameters.get(args[2], ()), given, strict=False):
                if parameter in self.passed:
                    self.code.append((Opcode.STORE, (self.passed[parameter], self.slot(word))))
            pointers = [word for word in given if word in self.pointers]
            self.branch([test for word in pointers for test in self.tests(word)], op, args)
        else:
            self.code.append((op, args))

    def slot(self, variable: int) -> int:
        if variable in self.passed:
            return self.arithmetic(Opcode.LOAD, self.passed[variable])
        return self.number(self.slots[variable])

    def bound(self, variable: int, lane: int = 0) -> int:
        pointer = self.type(Opcode.POINTER, StorageClass.UNIFORM, self.uint)
        path = self.number(self.member), self.slot(variable), self.number(lane)
        return self.arithmetic(
            Opcode.LOAD, self.emit(Opcode.ACCESS_CHAIN, pointer, self.block, *path)
        )

    def reach(self, variable: int, lane: int = 0) -> int:
        return self.arithmetic(Opcode.ADD, self.bound(variable, lane), self.bound(variable, _SLACK))

    def pointee(self, pointer: int) -> int:
        return self.types[self.type_of[pointer]][1][1]

    def length(self, variable: int, size: int) -> int:
        """Of a runtime-sized array. A last number or vector counts even if it is partly padding."""
        members = self.types[kind := self.pointee(variable)][1]
        array, start = members[-1], self.decorations[kind, len(members) - 1][Decoration.OFFSET]
        stride = self.decorations[array][Decoration.ARRAY_STRIDE]
        first = self.number(
            start + (1 if self.types[self.types[array][1][0]][0] in _PLAIN else stride)
        )
        rest = self.arithmetic(Opcode.SUBTRACT, size, first)
        others = self.arithmetic(Opcode.DIVIDE, rest, self.number(stride))
        count = self.arithmetic(Opcode.ADD, others, self.number(1))
        count = self.arithmetic(Opcode.SELECT, self.less(size, first), self.number(0), count)
        return self.smaller(count, self.arithmetic(Opcode.ARRAY_LENGTH, variable, len(members) - 1))

    def count(self, kind: int) -> int:
        """The items in a vector, a matrix or an array of fixed size."""
        op, args = self.types[kind]
        if op == Opcode.COOPERATIVE_MATRIX:
            return self.arithmetic(Opcode.MATRIX_LENGTH, kind)
        return self.unsigned(args[1]) if op == Opcode.ARRAY else self.number(args[1])

    def chain(self, kind: int, result: int, base: int, *indices: int) -> None:
        held, pointer, kept = self.pointee(base), self.pointers.get(base), []
        for index in indices:
            op, args = self.types[held]
            if op == Opcode.STRUCT:
                member = self.module.values[index]
                if pointer:
                    layout = self.decorations[held, member]
                    offset = self.arithmetic(
                        Opcode.ADD, pointer.offset, self.number(layout[Decoration.OFFSET])
                    )
                    pointer = replace(pointer, offset=offset, layout=layout)
                held = args[member]
            else:
                if pointer:
                    index = index if index in self.literals else self.unsigned(index)
                    pointer = self.item(pointer, held, self.unsigned(index))
                elif op != Opcode.RUNTIME_ARRAY:
                    count = self.count(held)
                    # The compiler has checked a literal, unless the length is set later.
                    if not self.literals.issuperset(
                        (index, args[1]) if op == Opcode.ARRAY else [index]
                    ):
                        last = self.arithmetic(Opcode.SUBTRACT, count, self.number(1))
                        index = self.smaller(self.unsigned(index), last)
                    self.items[result] = index, count
                held = args[0]
            kept.append(index)
        self.code.append((Opcode.ACCESS_CHAIN, (kind, result, base, *kept)))
        if pointer:
            self.pointers[result] = pointer

    def item(self, pointer: _Pointer, whole: int, index: int) -> _Pointer:
        op, args = self.types[whole]
        if op == Opcode.RUNTIME_ARRAY:
            count = self.length(pointer.variable, self.reach(pointer.variable))
        else:
            count = self.count(whole)
        tests, counted, stride = [self.less(index, count)], pointer.counted, 0
        if op == Opcode.RUNTIME_ARRAY:
            stride, counted = self.decorations[whole][Decoration.ARRAY_STRIDE], True
        elif op == Opcode.ARRAY:
            stride = self.decorations[whole][Decoration.ARRAY_STRIDE]
            most = self.arithmetic(Opcode.DIVIDE, self.reach(pointer.variable), self.number(stride))
            tests.append(self.emit(Opcode.LESS_OR_EQUAL, self.bool, index, most))  # no overflow
        elif op == Opcode.MATRIX:  # its columns may be strided, so all of it must fit
            tests, counted = [*tests, self.fits(pointer, whole)], True
        elif Decoration.MATRIX_STRIDE not in pointer.layout:
            stride, counted = self.plain_bytes(args[0]), False
        step = self.arithmetic(Opcode.MULTIPLY, index, self.number(stride))
        offset = self.arithmetic(Opcode.ADD, pointer.offset, step)
        return replace(pointer, offset=offset, tests=(*pointer.tests, *tests), counted=counted)

    def plain_bytes(self, kind: int) -> int:
        op, args = self.types[kind]
        return args[1] * self.plain_bytes(args[0]) if op == Opcode.VECTOR else args[0] // 8

    def size(self, kind: int, layout: Mapping[int, int]) -> int:
        op, args = self.types[kind]
        if op == Opcode.STRUCT:
            last = self.decorations[kind, len(args) - 1]
            return self.arithmetic(
                Opcode.ADD, self.number(last[Decoration.OFFSET]), self.size(args[-1], last)
            )
        if op == Opcode.ARRAY:
            stride = self.number(self.decorations[kind][Decoration.ARRAY_STRIDE])
            return self.arithmetic(Opcode.MULTIPLY, self.count(kind), stride)
        if op == Opcode.MATRIX:
            lines = self.types[args[0]][1][1] if Decoration.ROW_MAJOR in layout else args[1]
            return self.number(lines * layout[Decoration.MATRIX_STRIDE])
        return self.number(self.plain_bytes(kind))

    def fits(self, pointer: _Pointer, kind: int) -> int:
        """Whether a number or vector starts within the tensor, or anything else ends within it."""
        if self.types[kind][0] in _PLAIN:
            return self.less(pointer.offset, self.reach(pointer.variable))
        end = self.arithmetic(Opcode.ADD, pointer.offset, self.size(kind, pointer.layout))
        return self.emit(Opcode.LESS_OR_EQUAL, self.bool, end, self.reach(pointer.variable))

    def tests(self, word: int) -> list[int]:
        if not (pointer := self.pointers.get(word)):
            return []
        if pointer.counted:
            return list(pointer.tests)
        return [*pointer.tests, self.fits(pointer, self.pointee(word))]

    def access(self, op: int, args: tuple[int, ...]) -> None:
        word = args[WRITES.get(op, 2)]
        tests = self.tests(word)
        if word in self.images:
            self.images[args[1]] = self.images[word]
        if op == Opcode.COPY_MEMORY:
            tests += self.tests(args[1])
        elif op == Opcode.MATRIX_LOAD:
            tests += self.tile_fits(word, args[0], *args[3:5])
        elif op == Opcode.MATRIX_STORE:
            tests += self.tile_fits(word, self.type_of[args[1]], *args[2:4])
        if word in self.pointers and op in (Opcode.LOAD, Opcode.ATOMIC_LOAD):
            self.branch(tests, op, args, then=partial(self.trimmed, self.pointers[word]))
        elif op == Opcode.COMPARE_EXCHANGE:  # it reports success, so that a loop around it ends
            self.branch(tests, op, args, otherwise=args[-1])
        else:
            self.branch(tests, op, args)

    def tile_fits(self, word: int, matrix: int, order: int, stride: int) -> list[int]:
        """A cooperative matrix is loaded or stored whole, or not at all."""
        unit = self.number(self.plain_bytes(self.pointee(word)))
        if pointer := self.pointers.get(word):
            padded = self.arithmetic(Opcode.ADD, self.reach(pointer.variable), self.number(15))
            limit = self.arithmetic(Opcode.BIT_AND, padded, self.number(0xFFFFFFF0))
            room = self.arithmetic(Opcode.SUBTRACT, limit, pointer.offset)
        elif word in self.items:
            index, count = self.items[word]
            left = self.arithmetic(Opcode.SUBTRACT, count, self.unsigned(index))
            room = self.arithmetic(Opcode.MULTIPLY, left, unit)
        else:
            return []
        component, _, rows, columns, _ = self.types[matrix][1]
        lines, each = map(
            self.unsigned, (columns, rows) if self.module.values[order] else (rows, columns)
        )
        line = self.arithmetic(Opcode.MULTIPLY, each, self.number(self.plain_bytes(component)))
        spare = self.arithmetic(Opcode.DIVIDE, self.arithmetic(Opcode.SUBTRACT, room, line), unit)
        widest = self.arithmetic(
            Opcode.DIVIDE, spare, self.arithmetic(Opcode.SUBTRACT, lines, self.number(1))
        )
        pairs = (line, room), (self.unsigned(stride), widest)
        return [self.emit(Opcode.LESS_OR_EQUAL, self.bool, *pair) for pair in pairs]

    def trimmed(self, pointer: _Pointer, value: int) -> int:
        """A tensor may end within a vector, or within a word of narrower numbers. The rest is 0."""
        op, args = self.types[kind := self.type_of[value]]
        scalar, count = (args[0], args[1]) if op == Opcode.VECTOR else (kind, 1)
        words = self.types[scalar][0] == Opcode.INT and self.plain_bytes(scalar) == 4
        if (
            op not in _PLAIN
            or (count == 1 and not words)
            or Decoration.MATRIX_STRIDE in pointer.layout
        ):
            return value
        room, lanes = (
            self.arithmetic(Opcode.SUBTRACT, self.reach(pointer.variable), pointer.offset),
            [],
        )
        for n in range(count):
            lane = self.emit(Opcode.EXTRACT, scalar, value, n) if count > 1 else value
            start = self.number(n * self.plain_bytes(scalar))
            if words:
                left = self.arithmetic(Opcode.SUBTRACT, room, self.smaller(room, start))
                bits = self.arithmetic(
                    Opcode.MULTIPLY, self.smaller(left, self.number(4)), self.number(4)
                )
                outside = self.number(0xFFFFFFFF)
                for _ in range(2):  # one shift by 32 would be undefined
                    outside = self.arithmetic(Opcode.SHIFT_LEFT, outside, bits)
                kept = self.arithmetic(
                    Opcode.BIT_AND, self.unsigned(lane), self.arithmetic(Opcode.BIT_NOT, outside)
                )
                lanes.append(
                    kept if scalar == self.uint else self.emit(Opcode.BITCAST, scalar, kept)
                )
            else:
                zero = self.declare(Opcode.NULL, scalar)
                lanes.append(self.emit(Opcode.SELECT, scalar, self.less(start, room), lane, zero))
        return self.emit(Opcode.CONSTRUCT, kind, *lanes) if count > 1 else lanes[0]

    def sides(self, image: int, limit: Callable[[int, int], int]) -> list[int]:
        """The extent of an image, cut to its tensor's bound or reach."""
        self.require(capabilities.IMAGE_QUERY)
        _, dimension, _, _, _, sampled, *_ = self.types[self.type_of[image]][1]
        signed = self.type(Opcode.INT, 32, 1)
        vector = self.type(Opcode.VECTOR, signed, dimension + 1)
        if sampled == 1:
            size = self.emit(
                Opcode.IMAGE_SIZE_AT_LEVEL, vector, image, self.declare(Opcode.CONSTANT, signed, 0)
            )
        else:
            size = self.emit(Opcode.IMAGE_SIZE, vector, image)
        sides = [
            self.unsigned(self.emit(Opcode.EXTRACT, signed, size, n)) for n in range(dimension + 1)
        ]
        return [self.smaller(side, limit(self.images[image], n)) for n, side in enumerate(sides)]

    def sides_as(self, vector: int, image: int) -> list[int]:
        scalar = self.types[vector][1][0]
        return [
            side if scalar == self.uint else self.emit(Opcode.BITCAST, scalar, side)
            for side in self.sides(image, self.bound)
        ]

    def texel(self, op: int, args: tuple[int, ...]) -> None:
        image, at = args[:2] if op == Opcode.IMAGE_WRITE else args[2:4]
        scalar, tests = self.types[self.type_of[at]][1][0], []
        mask, *operands = args[4:] if op == Opcode.IMAGE_FETCH and args[4:] else (0,)
        if mask & _LEVEL:
            tests.append(self.less(self.unsigned(operands.pop(0)), self.number(1)))
        for offset in operands:  # of `texelFetchOffset`
            at = self.emit(Opcode.ADD, self.type_of[at], at, offset)
        for n, side in enumerate(self.sides(image, self.reach)):
            tests.append(self.less(self.unsigned(self.emit(Opcode.EXTRACT, scalar, at, n)), side))
        self.branch(tests, op, args)

    def branch(
        self,
        tests: Sequence[int],
        op: int,
        args: tuple[int, ...],
        *,
        then: Callable[[int], int] = lambda value: value,
        otherwise: int = 0,
    ) -> None:
        """Run an instruction only if all the tests hold. Else its result is `otherwise`, or 0."""
        if not tests:
            self.code.append((op, args))
            return
        inside = reduce(lambda a, b: self.emit(Opcode.AND, self.bool, a, b), tests)
        before, taken, self.label = self.label, self.fresh(), self.fresh()
        self.code += [
            (Opcode.SELECTION_MERGE, (self.label, 0)),
            (Opcode.BRANCH_IF, (inside, taken, self.label)),
            (Opcode.LABEL, (taken,)),
        ]
        merge = [(Opcode.BRANCH, (self.label,)), (Opcode.LABEL, (self.label,))]
        if args[0] in self.types and self.types[args[0]][0] != Opcode.VOID:
            kind, result, *operands = args
            value = then(self.emit(op, kind, *operands))
            otherwise = otherwise or self.declare(Opcode.NULL, kind)
            self.code += [*merge, (Opcode.PHI, (kind, result, value, taken, otherwise, before))]
        else:
            self.code += [(op, args), *merge]
