"""The SPIR-V of a GLSL shader as a program. It is as shaderc wrote it: with lines, unoptimised."""

from functools import cache

import numpy as np

from shaderloom.codegen.sanitizer import memory
from shaderloom.codegen.sanitizer.findings import Unchecked
from shaderloom.codegen.sanitizer.machine import Machine
from shaderloom.codegen.sanitizer.subgroups import ballot_of
from shaderloom.codegen.sanitizer.values import Value, Variable
from shaderloom.codegen.spirv import capabilities
from shaderloom.codegen.spirv.grammar import ATOMIC_UPDATES, Decoration, Opcode, StorageClass
from shaderloom.codegen.spirv.module import Instruction, Module

from .declarations import Declarations
from .functions import Function
from .instructions import STORAGE_MEMORY, SUBGROUP_SCOPE, State

_BUILT_INS = {
    **{24: "num_workgroups", 26: "workgroup_id", 27: "local_invocation_id"},
    **{28: "global_invocation_id", 29: "local_invocation_index", 36: "subgroup_size"},
    **{38: "num_subgroups", 40: "subgroup_id", 41: "subgroup_invocation_id"},
}
#: The built-in masks: how each lane in one compares with a thread's own.
_LANE_MASKS = dict(
    enumerate((np.equal, np.greater_equal, np.greater, np.less_equal, np.less), 4416)
)
_GLOBAL = frozenset(StorageClass) - {StorageClass.FUNCTION}


class SpirvProgram:
    barriers = "`barrier()`", "`memoryBarrierBuffer()` and `barrier()`"

    def __init__(self, code: bytes) -> None:
        self._module = module = Module(code)
        features = capabilities.features(code)
        if "cooperative_matrix2" in features:
            raise Unchecked("it uses GL_NV_cooperative_matrix2")
        scopes = {module.values.get(args[0]) for _, args in module.each(Opcode.CONTROL_BARRIER)}
        self.has_subgroup_barriers = SUBGROUP_SCOPE in scopes
        self.has_loops = any(module.each(Opcode.LOOP_MERGE))
        collective = not features.isdisjoint(("subgroups", "cooperative_matrix"))
        self.uses_subgroups = collective or self.has_subgroup_barriers
        self.unordered = "it may order its workgroups by atomics and fences" * _synchronizes(module)
        self._entry = next(module.each(Opcode.ENTRY_POINT))[1][1]
        self._bodies: dict[int, list[Instruction]] = {}
        body: list[Instruction] = []
        for op, args in module.instructions:
            if op == Opcode.FUNCTION:
                body = self._bodies[args[1]] = []
            elif op == Opcode.FUNCTION_END:
                body = []
            else:
                body.append((op, args))
        self._specialized = cache(self._specialize)

    def _specialize(
        self, constants: tuple[tuple[int, float], ...], lanes: int
    ) -> tuple[Declarations, Function]:
        known = Declarations(self._module, dict(constants), lanes)

        @cache
        def function(number: int) -> Function:
            return Function(known, self._bodies[number], function)

        return known, function(self._entry)

    def execute(self, machine: Machine) -> None:
        launch = machine.launch
        known, main = self._specialized(tuple(launch.constants.items()), launch.lanes)
        state = State(machine, list(known.constants))
        for _, (pointer, variable, storage, *initial) in self._module.each(Opcode.VARIABLE):
            if storage in _GLOBAL:
                kind = known.types[pointer][1][1]
                value = known.constants[initial[0]] if initial else None
                state.values[variable] = self._global(
                    machine, known, variable, storage, kind, value
                )
        main(state, machine.everyone, ())

    def _global(
        self,
        machine: Machine,
        known: Declarations,
        variable: int,
        storage: int,
        kind: int,
        value: Value,
    ) -> Value:
        """A pointer to a module-scope variable, or None for one that is not bound."""
        decorations = self._module.decorations
        binding = decorations[variable].get(Decoration.BINDING, -1)
        if storage == StorageClass.WORKGROUP:
            name, layout = self._module.names[variable], known.layout(kind)
            return memory.workgroup_variable(machine, name, layout, zeroed=value is not None)
        if storage == StorageClass.PRIVATE:
            value = known.zero(kind) if value is None else value
        elif storage == StorageClass.INPUT:
            value = _built_in(machine, decorations[variable][Decoration.BUILT_IN])
        elif storage == StorageClass.OPAQUE:
            if binding not in machine.launch.tensors:
                return None
            while known.types[kind][0] == Opcode.SAMPLED_IMAGE:
                kind = known.types[kind][1][0]
            value = memory.Texture(machine, binding, known.dtype(kind))
        elif storage == StorageClass.STORAGE or Decoration.BUFFER_BLOCK in decorations[kind]:
            if binding not in machine.launch.tensors:
                return None
            return memory.buffer(machine, binding, known.layout(kind))
        else:
            value = memory.params(machine, known.layout(kind))
        return Variable(value, machine.everyone)


def _built_in(machine: Machine, number: int) -> Value:
    if number in _BUILT_INS:
        return machine.built_in(_BUILT_INS[number])
    if number not in _LANE_MASKS:
        raise Unchecked(f"it reads a built-in, SPIR-V's number {number}, that the sanitizer lacks")
    own = machine.built_in("subgroup_invocation_id")[:, None]
    return ballot_of(_LANE_MASKS[number](np.arange(machine.grid.lanes), own))


def _synchronizes(module: Module) -> bool:
    """Whether it has atomics, and either they or a fence can publish its other stores."""
    atomic = [args[4] for _, args in module.each(Opcode.ATOMIC_LOAD, *ATOMIC_UPDATES)]
    atomic += [args[2] for _, args in module.each(Opcode.ATOMIC_STORE)]
    fences = [args[1] for _, args in module.each(Opcode.MEMORY_BARRIER)]
    return bool(atomic) and any(module.values.get(n, 0) & STORAGE_MEMORY for n in atomic + fences)
