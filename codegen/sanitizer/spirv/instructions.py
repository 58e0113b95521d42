"""A SPIR-V instruction as a function of the state and a mask."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from shaderloom.codegen.sanitizer import atomics
from shaderloom.codegen.sanitizer.arithmetic import signed, unsigned
from shaderloom.codegen.sanitizer.machine import Machine
from shaderloom.codegen.sanitizer.memory import Pointer
from shaderloom.codegen.sanitizer.shadow import Scope
from shaderloom.codegen.sanitizer.subgroups import Lanes
from shaderloom.codegen.sanitizer.threads import Mask
from shaderloom.codegen.sanitizer.values import Value, Variable
from shaderloom.codegen.spirv.grammar import Opcode
from shaderloom.runtime.formats import Array

from . import collectives, operations
from .collectives import Matrices
from .declarations import Declarations

SUBGROUP_SCOPE = 3
#: Among the bits of a barrier's semantics: buffers and images, and workgroup memory.
STORAGE_MEMORY, _WORKGROUP_MEMORY = 0x840, 0x100
_LEVEL, _OFFSETS = 2, 8 | 16  # image operands

#: How each atomic combines, how it views its operand, and what it has in place of one.
_ATOMICS: dict[int, tuple[atomics.Combine, Callable[[Array], Array]]] = {
    229: (atomics.exchange, np.asarray),
    **dict.fromkeys((234, 6035), (np.add, np.asarray)),
    235: (np.add, np.negative),
    **{236: (np.fmin, signed), 237: (np.fmin, unsigned)},
    **{238: (np.fmax, signed), 239: (np.fmax, unsigned)},
    **{240: (np.bitwise_and, np.asarray), 241: (np.bitwise_or, np.asarray)},
    242: (np.bitwise_xor, np.asarray),
}


@dataclass(slots=True)
class State:
    """No function is recursive, so one list holds the value of every id."""

    machine: Machine
    values: list[Value]
    fenced: int = 0  # the semantics of the memory barriers that wait for a control barrier


Step = Callable[[State, Mask], None]


def compile_instruction(known: Declarations, op: int, args: Sequence[int], line: int) -> Step:
    match op:
        case Opcode.LOAD:
            return _load(args[1], args[2], line)
        case Opcode.STORE:
            return _store(args[0], args[1], line)
        case Opcode.ACCESS_CHAIN | Opcode.IN_BOUNDS_CHAIN:
            return _chain(known, args[1], args[2], args[3:])
        case Opcode.VARIABLE:
            held = known.types[args[0]][1][1]
            initial = known.constants[args[3]] if args[3:] else known.zero(held)
            return _effect(lambda machine, mask, line: Variable(initial, mask), args[1], (), line)
        case Opcode.CONTROL_BARRIER:
            scope = Scope.SUBGROUP if known.number(args[0]) == SUBGROUP_SCOPE else Scope.WORKGROUP
            return partial(_barrier, scope, known.number(args[2]), line)
        case Opcode.MEMORY_BARRIER:
            return partial(_fence, known.number(args[1]))
    if found := _memory(known, op, args) or _collective(known, op, args):
        return _effect(*found, line)
    how, operands = known.operation(op, args[0], args[2:])
    step = _computation(how, args[1], operands)
    return _observed(step, op, args[1], operands) if op in operations.ROLES else step


#: A function of the machine, the mask, the line and some operands; its result's id; and theirs.
_Effect = tuple[Callable[..., Value], int, Sequence[int]]


def _memory(known: Declarations, op: int, args: Sequence[int]) -> _Effect | None:
    match op:
        case Opcode.COPY_MEMORY:
            return lambda m, k, n, to, of: to.store(m, k, n, of.load(m, k, n)), 0, args[:2]
        case Opcode.ARRAY_LENGTH:
            return lambda m, k, n, block: block.part(args[3]).length(), args[1], args[2:3]
        case Opcode.EXTRACT_DYNAMIC:
            return lambda m, k, n, of, at: Variable(of, k).part(at).load(m, k, n), args[1], args[2:]
        case Opcode.INSERT_DYNAMIC:
            return _insert, args[1], args[2:]
        case Opcode.EXT_INST if args[3] in operations.THROUGH_POINTER:
            how = operations.EXTENDED[operations.THROUGH_POINTER[args[3]]]
            return partial(_second_stored, how), args[1], args[4:]
        case Opcode.ATOMIC_LOAD:
            return lambda m, k, n, at: at.load(m, k, n, "atomically reads"), args[1], args[2:3]
        case Opcode.ATOMIC_STORE:
            return partial(_atomic, atomics.exchange, np.asarray), 0, (args[0], args[3])
        case Opcode.COMPARE_EXCHANGE:
            return atomics.compare_exchange, args[1], (args[2], args[7], args[6])
        case _ if op in _ATOMICS:
            return partial(_atomic, *_ATOMICS[op]), args[1], (args[2], args[5])
        case Opcode.IMAGE_FETCH | Opcode.IMAGE_READ:
            flags, *extra = args[4:] or (0,)
            given = extra[: bool(flags & _LEVEL) + bool(flags & _OFFSETS)]
            return partial(_fetch, bool(flags & _LEVEL)), args[1], (*args[2:4], *given)
        case Opcode.IMAGE_WRITE:
            return lambda m, k, n, image, *rest: image.store(m, k, n, *rest), 0, args[:3]
        case Opcode.IMAGE_SIZE | Opcode.IMAGE_SIZE_AT_LEVEL:
            dtype = known.dtype(args[0])
            return lambda m, k, n, image: image.size().astype(dtype), args[1], args[2:3]
    return None


def _collective(known: Declarations, op: int, args: Sequence[int]) -> _Effect | None:
    how: Callable[..., Value]
    result = 0 if op == Opcode.MATRIX_STORE else args[1]
    if op in collectives.COMBINING or op == collectives.BIT_COUNT:
        how, operands = partial(collectives.combine, op, args[3]), args[4:]
    elif op in collectives.OTHERS:
        how, operands = collectives.OTHERS[op], args[3:]
    elif op == Opcode.MATRIX_LOAD:
        how = _on_matrices(Matrices.load, known.sides(args[0]), known.dtype(args[0]))
        operands = args[2:5]
    elif op == Opcode.MATRIX_STORE:
        how, operands = _on_matrices(Matrices.store, known.sides(known.type_of[args[1]])), args[:4]
    elif op == Opcode.MATRIX_MULTIPLY_ADD:
        sizes = *known.sides(args[0]), known.sides(known.type_of[args[2]])[1]
        how, operands = _on_matrices(Matrices.multiply_add, sizes), args[2:5]
    else:
        return None
    return lambda m, k, n, *given: how(Lanes(m, k, n), *given), result, operands


def _on_matrices(method: Callable[..., Value], *fixed: Any) -> Callable[..., Value]:
    return lambda lanes, *given: method(Matrices(lanes), *fixed, *given)


def _effect(how: Callable[..., Value], result: int, operands: Sequence[int], line: int) -> Step:
    def step(state: State, mask: Mask) -> None:
        values = state.values
        values[result] = how(state.machine, mask, line, *[values[each] for each in operands])

    return step


def _computation(how: Callable[..., Value], result: int, operands: Sequence[int]) -> Step:
    def step(state: State, mask: Mask) -> None:
        values = state.values
        values[result] = how(*[values[each] for each in operands])

    return step


def _observed(compute: Step, op: int, result: int, operands: Sequence[int]) -> Step:
    role, view = operations.ROLES[op]

    def step(state: State, mask: Mask) -> None:
        compute(state, mask)
        if state.machine.watches:
            sides = (view(state.values[each]) for each in operands)
            state.machine.observe(result, role, mask, *sides, state.values[result])

    return step


def _load(result: int, pointer: int, line: int) -> Step:
    def step(state: State, mask: Mask) -> None:
        state.values[result] = state.values[pointer].load(state.machine, mask, line)

    return step


def _store(pointer: int, value: int, line: int) -> Step:
    def step(state: State, mask: Mask) -> None:
        state.values[pointer].store(state.machine, mask, line, state.values[value])

    return step


def _chain(known: Declarations, result: int, base: int, indices: Sequence[int]) -> Step:
    fixed = [None if known.constants[each] is None else known.number(each) for each in indices]
    path = list(zip(fixed, indices, strict=True))

    def step(state: State, mask: Mask) -> None:
        pointer = state.values[base]
        for number, index in path:
            pointer = pointer.part(state.values[index] if number is None else number)
        state.values[result] = pointer

    return step


def _barrier(scope: Scope, semantics: int, line: int, state: State, mask: Mask) -> None:
    semantics |= state.fenced
    state.fenced = 0 if scope == Scope.WORKGROUP and mask.full else state.fenced
    shared, storage = bool(semantics & _WORKGROUP_MEMORY), bool(semantics & STORAGE_MEMORY)
    state.machine.barrier(mask, line, scope, shared=shared, storage=storage)


def _fence(semantics: int, state: State, mask: Mask) -> None:
    state.fenced |= semantics


def _insert(machine: Machine, mask: Mask, line: int, whole: Array, new: Array, at: Array) -> Value:
    variable = Variable(whole, mask)
    variable.part(at).store(machine, mask, line, new)
    return variable.value


def _second_stored(
    how: Callable[[Array], Value], machine: Machine, mask: Mask, line: int, value: Array, to: Any
) -> Value:
    first, second = how(value)
    to.store(machine, mask, line, second)
    return first


def _atomic(
    combine: atomics.Combine,
    view: Callable[[Array], Array],
    machine: Machine,
    mask: Mask,
    line: int,
    pointer: Pointer,
    operand: Array,
) -> Array:
    return atomics.update(machine, mask, line, pointer, combine, view(operand)).view(operand.dtype)


def _fetch(
    has_level: bool, machine: Machine, mask: Mask, line: int, image: Any, at: Array, *rest: Array
) -> Value:
    level = rest[0] if has_level else np.zeros(1, np.int32)
    return image.load(machine, mask, line, sum(rest[has_level:], at), level)
