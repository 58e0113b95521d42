"""A program for a kernel to run, as if a graph had fused it in, and the answers that follow.

It is plain arithmetic, in which every step shows: the test is of where the kernel applies a program
and reads its operands. The formulas have kernels of their own, which are checked as any other.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from shaderloom.runtime.dispatch.calls import bind
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.formats import DTYPES, Array, Form
from shaderloom.runtime.registry_v1 import Program, Shape

from .oracle import Oracle
from .reference import Data, Reference
from .subjects import Subject

_OPCODE_BITS, _SLOT_BITS = 8, 6
#: Each op's sign, what it does, what undoes it, and the number that it is given.
_ARITHMETIC: dict[str, tuple[str, Callable[..., Array], Callable[..., Array], float]] = {
    "mul": ("*", np.multiply, np.divide, -1.5),
    "sub": ("-", np.subtract, np.add, 0.75),
    "add": ("+", np.add, np.subtract, 0.375),
}


class _Step(NamedTuple):
    op: str
    code: int
    place: int  # in the program
    name: str  # of the operand that it takes, if it takes one
    other: Array  # that operand, or a number


class Fused(NamedTuple):
    choice: Choice
    oracle: Oracle
    inputs: list[Data]  # the call's, and then the program's operands
    formula: str


def places(subject: Subject) -> list[str]:
    """The operands that a variant may apply a program to: its output, and perhaps an input."""
    program, outputs = subject.op.program, subject.op.outputs
    if not program or not subject.variant.runs_program or subject.functions("compare"):
        return []
    return [outputs[0][0], *([program.input] if program.input else [])]


def fuse(
    choice: Choice, oracle: Oracle, onto: str, dispatcher: Dispatcher, seed: int
) -> Fused | None:
    """None if this call cannot take one."""
    call, variant, program = choice.call, choice.variant, choice.call.op.program
    assert program
    names, on_input = [operand.name for operand in call.op.inputs], onto == program.input
    form = call.inputs[names.index(onto)] if on_input else choice.outputs[0]
    if not isinstance(form, Form) or DTYPES[form.dtype].kind != "float" or not form.nbytes:
        return None
    bound = {binding.operand for step in variant.steps for binding in step.bindings}
    wanted = [name for name in program.operands if name in bound and not on_input]
    if not (steps := _steps(program, form, wanted, np.random.default_rng(seed))):
        return None
    operands = {step.name: step.other for step in steps if step.name}
    forms = [
        Form(operands[name].shape, form.dtype, variant.layouts[name]) if name in operands else None
        for name in program.operands
    ]
    attrs = [
        *(getattr(call.env, a.name) for a in call.op.attrs),
        *_encoded(program, steps, seed),
        on_input,
    ]
    call = bind(call.op.with_program, [*call.inputs, *forms], attrs, dispatcher.device)
    if not (fused := dispatcher.attempt(call, dispatcher.candidate(choice.library, variant), ())):
        return None
    oracle = _with_steps(oracle, steps, names.index(onto) if on_input else None)
    formula = onto
    for step in steps:
        other = f"{step.name}{list(step.other.shape)}" if step.name else step.other
        formula = f"({formula} {_ARITHMETIC[step.op][0]} {other})"
    return Fused(
        fused, oracle, [*oracle.inputs, *map(operands.get, program.operands)], formula[1:-1]
    )


def _steps(
    program: Program, form: Form, operands: list[str], random: np.random.Generator
) -> list[_Step]:
    """Two with a number, and then one with each operand, as far as they fit."""
    codes = {
        each.op: each.codes[0]
        for each in program.opcodes
        if each.op in _ARITHMETIC and not each.own and {w for _, w in each.words} == {form.dtype}
    }
    ops = [op for op in _ARITHMETIC if op in codes]
    shapes, steps, place = _shapes(form.shape, random), [], 0
    for turn, name in enumerate([""] * min(2, program.scalars) + operands if ops else ()):
        op = ops[turn % len(ops)]
        if codes[op] > program.cheap:
            place = next((n for n in program.full_steps if n >= place), program.steps)
        if place >= program.steps:
            break
        other = np.array(_ARITHMETIC[op][3])
        if name:
            shape = shapes[turn % len(shapes)]
            other = random.uniform(0.5, 1.5, shape) * random.choice((-1, 1), shape)
            other = np.asarray(other, DTYPES[form.dtype].numpy)
        steps.append(_Step(op, codes[op], place, name, other))
        place += 1
    return steps


def _shapes(result: Shape, random: np.random.Generator) -> list[Shape]:
    """In any order, those that an operand may have: the result's, or a vector's along one axis."""
    vectors = [(n, *[1] * (len(result) - 1 - axis)) for axis, n in enumerate(result) if n > 1]
    shapes = [result, *vectors]
    return [shapes[index] for index in random.permutation(len(shapes))]


def _encoded(
    program: Program, steps: list[_Step], seed: int
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The words and the scalars, as `Program` describes them. The seed picks the scalars' slots."""
    first_scalar = 1 + len(program.operands)
    words, scalars, last = [0] * program.steps, [0] * program.scalars, 0
    for turn, step in enumerate(steps):
        if step.name:
            other = 1 + program.operands.index(step.name)
        else:
            slot = (2 * seed + turn) % program.scalars
            other, scalars[slot] = first_scalar + slot, int(step.other.astype("f4").view("u4"))
        words[step.place] = step.code | (last | other << _SLOT_BITS) << _OPCODE_BITS
        last = first_scalar + program.scalars + step.place
    return tuple(words), tuple(scalars)


class _Reference(Reference):
    """With some steps applied to the input at a place, or else to the result."""

    def __init__(self, plain: Reference, steps: list[_Step], place: int | None) -> None:
        super().__init__(plain.subject, plain.call)
        self._steps, self._place = steps, place

    def as_given(self, inputs: Sequence[Data]) -> list[Array]:
        if self._place is None:
            result, *updated = super().as_given(inputs)
            return [self._applied(result), *updated]
        changed = list(inputs)
        changed[self._place] = self._applied(np.asarray(inputs[self._place]))
        return super().as_given(changed)

    def _applied(self, value: Array) -> Array:
        for step in self._steps:
            value = _ARITHMETIC[step.op][1](value, step.other.astype(np.float64))
        return np.asarray(value)


def _with_steps(plain: Oracle, steps: list[_Step], place: int | None) -> Oracle:
    inputs = list(plain.inputs)
    if place is not None:  # what the op then sees is the input that was drawn, which is valid
        drawn = np.asarray(inputs[place])
        value = drawn.astype(np.float64)
        for step in reversed(steps):
            value = _ARITHMETIC[step.op][2](value, step.other)
        inputs[place] = np.asarray(value, drawn.dtype)
    return plain.following(_Reference(plain.reference, steps, place), inputs)
