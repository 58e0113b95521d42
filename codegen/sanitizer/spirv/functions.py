"""A SPIR-V function: its blocks, and the threads that wait at each.

The compiler writes a block after all that lead to it, loops apart. So running the earliest block at
which any thread waits brings the threads together again where their paths meet.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from shaderloom.codegen.sanitizer.loops import Loop
from shaderloom.codegen.sanitizer.threads import Mask, join
from shaderloom.codegen.sanitizer.values import Value, blend
from shaderloom.codegen.spirv.grammar import Opcode
from shaderloom.codegen.spirv.module import Instruction

from .declarations import Declarations
from .instructions import State, Step, compile_instruction

_WITHOUT_EFFECT = (Opcode.UNDEFINED, Opcode.NO_LINE, Opcode.SELECTION_MERGE)


@dataclass
class _Block:
    label: int
    #: Its instructions with their lines. They are compiled when a thread first gets here.
    code: list[tuple[int, Sequence[int], int]] = field(default_factory=list)
    steps: list[Step] | None = None
    phis: list[tuple[int, dict[int, int]]] = field(default_factory=list)  # the value by origin
    loop: tuple[int, int] | None = None  # that it heads: its line, and the label of its exit


class Function:
    def __init__(
        self, known: Declarations, code: Sequence[Instruction], find: Callable[[int], "Function"]
    ) -> None:
        self._known, self._find = known, find
        self._parameters: list[int] = []
        self._blocks: list[_Block] = []
        line = 0
        for op, args in code:
            if op == Opcode.LINE:
                line = args[1]
            elif op == Opcode.PARAMETER:
                self._parameters.append(args[1])
            elif op == Opcode.LABEL:
                self._blocks.append(_Block(args[0]))
            elif op == Opcode.LOOP_MERGE:
                self._blocks[-1].loop = line, args[0]
            elif op == Opcode.PHI:
                self._blocks[-1].phis.append(
                    (args[1], dict(zip(args[3::2], args[2::2], strict=True)))
                )
            elif op not in _WITHOUT_EFFECT:
                self._blocks[-1].code.append((op, args, line))
        self._places = {block.label: place for place, block in enumerate(self._blocks)}

    def __call__(self, state: State, mask: Mask, arguments: Sequence[Value]) -> Value:
        values, waiting, result = state.values, {0: mask}, None
        for parameter, argument in zip(self._parameters, arguments, strict=True):
            values[parameter] = argument
        loops: list[tuple[int, Loop]] = []  # those that threads are in, and the place of each exit
        while waiting:
            block, mask = self._blocks[place := min(waiting)], waiting.pop(place)
            while loops and place >= loops[-1][0]:
                loops.pop()[1].leave()
            if block.loop:
                line, end = block.loop[0], self._places[block.loop[1]]
                if loops and loops[-1][0] == end:
                    loops[-1][1].again(mask)
                else:
                    loops.append((end, Loop(state.machine, line)))
            if block.steps is None:
                block.steps = [self._compile(*each) for each in block.code[:-1]]
            state.machine.spend(1 + len(block.steps) // 2)  # half of them only move values about
            for step in block.steps:
                step(state, mask)
            op, args, _ = block.code[-1]
            if op == Opcode.RETURN_VALUE:
                given = values[args[0]]
                result = given if result is None else blend(mask.bits, given, result)
            for label, taking in self._targets(values, mask, op, args):
                there = waiting.get(place := self._places[label])
                for phi, origins in self._blocks[place].phis:
                    given = values[origins[block.label]]
                    values[phi] = blend(taking.bits, given, values[phi]) if there else given
                waiting[place] = join(there, taking) or taking
        for _, loop in loops:
            loop.leave()
        return result

    def _targets(
        self, values: list[Value], mask: Mask, op: int, args: Sequence[int]
    ) -> Iterator[tuple[int, Mask]]:
        if op == Opcode.BRANCH:
            yield args[0], mask
        elif op == Opcode.BRANCH_IF:
            sides = zip(args[1:3], mask.split(values[args[0]]), strict=True)
            yield from ((label, taking) for label, taking in sides if taking)
        elif op == Opcode.SWITCH:
            selector, rest = values[args[0]].astype(np.uint32), mask
            for number, label in zip(args[2::2], args[3::2], strict=True):
                taking, others = rest.split(selector == number)
                if taking:
                    yield label, taking
                if others is None:
                    return
                rest = others
            yield args[1], rest

    def _compile(self, op: int, args: Sequence[int], line: int) -> Step:
        if op != Opcode.CALL:
            return compile_instruction(self._known, op, args, line)
        callee = self._find(args[2])

        def call(state: State, mask: Mask) -> None:
            machine, values = state.machine, state.values
            outer, machine.calls = machine.calls, machine.site(line)
            values[args[1]] = callee(state, mask, [values[each] for each in args[3:]])
            machine.calls = outer

        return call
