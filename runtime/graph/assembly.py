"""Elementwise calls as a program, in the opcodes of the op that is to run it."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from shaderloom.runtime.dispatch.calls import bind, check_attr
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES, Form
from shaderloom.runtime.registry_v1 import Library, Opcode, Program

from .nodes import Node, Value
from .symbols import symbols_in

_OPCODE_BITS, _SLOT_BITS = 8, 6


class Assembled(NamedTuple):
    tensors: list[Value]  # those that it reads, in the order of their slots
    steps: tuple[int, ...]
    scalars: tuple[int, ...]  # as bits


class _Call(NamedTuple):
    """A node, apart from any one program."""

    words: tuple[tuple[str, str], ...]  # its dtypes and enums
    attrs: dict[str, Any]
    numbers: frozenset[Value]  # the inputs that need no binding


class Assembler:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._calls: dict[Node, _Call] = {}

    def takes(self, node: Node) -> bool:
        """Whether a program may do a node's work. Constants are computed once, and left alone."""
        if node.kind != "call" or not node.op.elementwise or node.forced is not None:
            return False
        extended = self._dispatcher.extended(node.library, node.op.name)
        return not (extended or node.outputs[0]._constant or symbols_in(node.attrs))

    def assemble(
        self, nodes: Sequence[Node], library: Library, program: Program, own: Value | None = None
    ) -> Assembled | None:
        """None if it does not fit. `own` is the result of the op that runs the program, if any."""
        first_scalar = 1 + len(program.operands)
        first_result = first_scalar + program.scalars
        tensors = [] if own is None else [own]
        slots: dict[Value, int] = dict.fromkeys(tensors, 0)
        steps: list[int] = []
        scalars: list[int] = []

        def scalar(number: Any, kind: str) -> int:
            # Equal numbers do not share a slot, or the steps would depend on them.
            scalars.append(_bits(number, kind))
            return first_scalar + len(scalars) - 1

        for node in nodes:
            call = self._call(node)
            if not (opcode := self._opcode(node, library, program)):
                return None
            arguments = []
            for value in flat(node.inputs):
                if value in call.numbers:
                    arguments.append(scalar(value._number, DTYPES[value.dtype].computed))
                    continue
                if value not in slots:
                    slots[value] = len(tensors)
                    tensors.append(value)
                arguments.append(slots[value])
            if (known := self._scalars(node, opcode)) is None:
                return None
            arguments += [scalar(known[name], kind) for name, kind in opcode.scalars]
            # The store narrows the last result.
            for code in opcode.codes[:1] if node is nodes[-1] else opcode.codes:
                if code > program.cheap:
                    later = (n for n in program.full_steps if n >= len(steps))
                    steps += [0] * (next(later, program.steps) - len(steps))
                shifted = (s << _OPCODE_BITS + _SLOT_BITS * i for i, s in enumerate(arguments))
                steps.append(code | sum(shifted))
                arguments = [first_result + len(steps) - 1]
            slots[node.outputs[0]] = arguments[0]
        spare_steps, spare_scalars = program.steps - len(steps), program.scalars - len(scalars)
        if spare_steps < 0 or spare_scalars < 0 or len(tensors) > first_scalar:
            return None
        return Assembled(tensors, (*steps, *[0] * spare_steps), (*scalars, *[0] * spare_scalars))

    def _opcode(self, node: Node, library: Library, program: Program) -> Opcode | None:
        own = node.library is not self._dispatcher.builtin
        if own and node.library is not library:
            return None
        return program.table.get((node.op.name, own, self._call(node).words))

    def _call(self, node: Node) -> _Call:
        if (call := self._calls.get(node)) is None:
            pairs = zip(node.op.attrs, node.attrs, strict=True)
            attrs = {attr.name: check_attr(attr, value) for attr, value in pairs}
            words = node.dtypes | {a.name: attrs[a.name] for a in node.op.attrs if a.values}
            inputs = flat(node.inputs)
            # A number of a higher rank than the tensors beside it has a say in the result's shape.
            rank = max((value.rank or 0 for value in inputs if value._number is None), default=0)
            numbers = (v for v in inputs if v._number is not None and len(v.shape) <= rank)
            call = _Call(tuple(sorted(words.items())), attrs, frozenset(numbers))
            self._calls[node] = call
        return call

    def _scalars(self, node: Node, opcode: Opcode) -> dict[str, Any] | None:
        """A node's attrs, and any values that its spec derives from them for the formula."""
        known = self._call(node).attrs
        if any(name not in known for name, _ in opcode.scalars):
            forms = [Form((), value.dtype, "row_major") for value in flat(node.inputs)]
            try:
                known |= vars(bind(node.op, forms, node.attrs, self._dispatcher.device).env)
            except Error:
                return None
        return known


def _bits(number: Any, kind: str) -> int:
    """A number as a slot holds it, given the WGSL type that it is computed in."""
    if kind == "f32":
        return int.from_bytes(struct.pack("<f", number), "little")
    return int(number) & 0xFFFFFFFF
