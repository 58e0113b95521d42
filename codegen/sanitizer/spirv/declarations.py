"""A module's types and constants, once its specialization constants have their values."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from shaderloom.codegen.sanitizer import arithmetic, values
from shaderloom.codegen.sanitizer.arithmetic import Function
from shaderloom.codegen.sanitizer.findings import Unchecked
from shaderloom.codegen.sanitizer.memory import Layout, number_layout, vector_layout
from shaderloom.codegen.sanitizer.values import Value
from shaderloom.codegen.spirv.grammar import TYPES, Decoration, Opcode
from shaderloom.codegen.spirv.module import Module

from . import operations

_SHAPED = (Opcode.VECTOR, Opcode.MATRIX, Opcode.COOPERATIVE_MATRIX, Opcode.IMAGE)


class Declarations:
    """`constants` has a place for each id, with None for those that are no constant."""

    def __init__(self, module: Module, given: Mapping[int, float], lanes: int) -> None:
        self.module, self.types, self.lanes = module, module.types, lanes
        self.constants: list[Value] = [None] * module.header[3]
        self.type_of = {
            args[1]: args[0]
            for op, args in module.instructions
            if op not in TYPES and op >= Opcode.EXT_INST and args[1:] and args[0] in self.types
        }
        for op, args in module.instructions:
            if op == Opcode.UNDEFINED or Opcode.TRUE <= op <= Opcode.SPEC_OP:
                kind, result, *words = args
                value = given.get(module.decorations[result].get(Decoration.SPEC_ID, -1))
                self.constants[result] = (
                    self._constant(op, kind, words)
                    if value is None
                    else np.array([value]).astype(self.dtype(kind))
                )

    def _constant(self, op: int, kind: int, words: Sequence[int]) -> Value:
        if op in (Opcode.CONSTANT, Opcode.SPEC_CONSTANT):
            return np.array(words, np.uint32).view(self.dtype(kind))[:1]
        if op in (Opcode.NULL, Opcode.UNDEFINED):
            return self.zero(kind)
        if op in (Opcode.COMPOSITE, Opcode.SPEC_COMPOSITE):
            words = (Opcode.CONSTRUCT, *words)
        elif op != Opcode.SPEC_OP:
            return np.array([op in (Opcode.TRUE, Opcode.SPEC_TRUE)])
        how, operands = self.operation(words[0], kind, words[1:])
        return how(*(self.constants[operand] for operand in operands))

    def number(self, constant: int) -> int:
        return int(self.constants[constant][0])

    def dtype(self, kind: int) -> np.dtype[Any]:
        """Of a number, or of the numbers in a vector, a matrix or an image."""
        op, args = self.types[kind]
        if op in _SHAPED:
            return self.dtype(args[0])
        if op == Opcode.BOOL:
            return np.dtype(np.bool_)
        return np.dtype(f"{'f' if op == Opcode.FLOAT else 'ui'[args[1]]}{args[0] // 8}")

    def sides(self, matrix: int) -> tuple[int, int]:
        """The rows and columns of a cooperative matrix."""
        _, scope, rows, columns, _ = self.types[matrix][1]
        shape = self.number(rows), self.number(columns)
        if self.number(scope) != 3 or shape[0] * shape[1] % self.lanes:
            raise Unchecked("it has a cooperative matrix that a subgroup's lanes cannot share")
        return shape

    def count(self, kind: int) -> int:
        """The items in a composite. For a cooperative matrix, those that each lane holds."""
        op, args = self.types[kind]
        if op == Opcode.COOPERATIVE_MATRIX:
            rows, columns = self.sides(kind)
            return rows * columns // self.lanes
        return self.number(args[1]) if op == Opcode.ARRAY else args[1]

    def zero(self, kind: int) -> Value:
        op, args = self.types[kind]
        if op == Opcode.STRUCT:
            return list(map(self.zero, args))
        if op in (Opcode.ARRAY, Opcode.MATRIX):
            return [self.zero(args[0])] * self.count(kind)
        if op in (Opcode.BOOL, Opcode.INT, Opcode.FLOAT):
            return np.zeros(1, self.dtype(kind))
        if op in (Opcode.VECTOR, Opcode.COOPERATIVE_MATRIX):
            return np.zeros((self.count(kind), 1), self.dtype(kind))
        raise Unchecked(f"it has a type, SPIR-V's number {op}, that the sanitizer lacks")

    def layout(self, kind: int, member: Mapping[int, int] = {}) -> Layout:
        """Workgroup memory has no decorations, and is laid out here."""
        (op, args), decorations = self.types[kind], self.module.decorations
        if op == Opcode.STRUCT:
            members, end = [], 0
            for index, each in enumerate(args):
                part = self.layout(each, decorations[kind, index])
                start = decorations[kind, index].get(Decoration.OFFSET, end)
                members.append((self.module.names[kind, index], start, part))
                end = start + part.size + -part.size % 8
            return Layout(end, members=tuple(members))
        if op == Opcode.VECTOR:
            return vector_layout(self.layout(args[0]), args[1])
        if op not in (Opcode.ARRAY, Opcode.RUNTIME_ARRAY, Opcode.MATRIX):
            return number_layout(self.zero(kind).dtype)
        if op == Opcode.MATRIX and Decoration.ROW_MAJOR in member:
            raise Unchecked("it has a row-major matrix in a buffer")
        element = self.layout(args[0], member)
        given = member if op == Opcode.MATRIX else decorations[kind]
        key = Decoration.MATRIX_STRIDE if op == Opcode.MATRIX else Decoration.ARRAY_STRIDE
        stride = given.get(key, element.size)
        count = 0 if op == Opcode.RUNTIME_ARRAY else self.count(kind)
        return Layout(count * stride, element=element, count=count, stride=stride)

    def operation(self, op: int, kind: int, words: Sequence[int]) -> tuple[Function, Sequence[int]]:
        """An instruction that only computes: its function, and the ids of its operands."""
        shape = self.types[kind][0]
        match op:
            case Opcode.CONSTRUCT if shape == Opcode.COOPERATIVE_MATRIX:
                return partial(values.splat, count=self.count(kind)), words
            case Opcode.CONSTRUCT if shape == Opcode.VECTOR:
                return lambda *parts: values.vector(parts), words
            case Opcode.CONSTRUCT:
                return lambda *parts: list(parts), words
            case Opcode.EXTRACT:
                return partial(_extract, words[1:]), words[:1]
            case Opcode.INSERT:
                return lambda new, whole: values.replaced(whole, words[2:], new, None), words[:2]
            case Opcode.SHUFFLE:
                return partial(_shuffle, words[2:]), words[:2]
            case Opcode.MATRIX_LENGTH:
                return partial(np.array, [self.count(words[0])], self.dtype(kind)), ()
            case Opcode.EXT_INST if words[1] in operations.EXTENDED:
                how, words = operations.EXTENDED[words[1]], words[2:]
            case _ if op in operations.TYPED:
                if op in operations.INTEGER_DOTS:  # a last word may say that they are packed
                    words = words[: 2 + operations.INTEGER_DOTS.index(op) // 3]
                return partial(operations.TYPED[op], self.dtype(kind)), words
            case _ if op in operations.CORE:
                how = operations.CORE[op]
            case _:
                name = f"GLSL.std.450's number {words[1]}" if op == Opcode.EXT_INST else op
                raise Unchecked(f"it has a SPIR-V instruction, {name}, that the sanitizer lacks")
        if shape in (Opcode.INT, Opcode.VECTOR, Opcode.COOPERATIVE_MATRIX):
            view = {"i": arithmetic.signed, "u": arithmetic.unsigned}.get(self.dtype(kind).kind)
            if view:
                return lambda *operands: view(how(*operands)), words
        return how, words


def _extract(path: Sequence[int], value: Value) -> Value:
    for index in path:
        value = value[index]
    return value


def _shuffle(picks: Sequence[int], a: Value, b: Value) -> Value:
    rows = [*a, *b]
    return values.vector([rows[pick % len(rows)] for pick in picks])
