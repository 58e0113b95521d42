"""A compiled model's host, played by Python's dispatcher for some device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from shaderloom.runtime.dispatch import launches
from shaderloom.runtime.dispatch.calls import RULE_ERRORS, Call, Given, bind, check_attr
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.errors import Error
from shaderloom.runtime.faults import FLAGS
from shaderloom.runtime.formats import Form
from shaderloom.runtime.registry_v1 import DENSE

from .ops import Ops
from .portable.records import Choice, Request


class Chosen(NamedTuple):
    request: Request
    choice: launches.Choice


class Rehearsal:
    """A step is a choice and one of its dispatches. `among` holds keys."""

    def __init__(self, dispatcher: Dispatcher, ops: Ops) -> None:
        self.dispatcher, self._ops = dispatcher, ops
        self.binding_limit = dispatcher.device.max_binding_bytes
        self.chosen: list[Chosen] = []

    def bind(self, op: int, forms: Any, attrs: Any) -> Any:
        call = self.call(op, forms, attrs)
        numbers: tuple[int, ...] = ()
        if call.op.moves:
            offset, moves = call.op.moves(call.env)
            numbers = (offset, *moves)
        elif call.op.joins:
            numbers = (call.op.joins(call.env),)
        return tuple(shape for shape, _ in call.outputs), numbers

    def call(self, index: int, forms: Any, attrs: Any) -> Call:
        op = self._ops.op(index, len(attrs))
        padded = [*forms, *[()] * (len(op.inputs) - len(forms))]
        inputs: list[Given] = [
            (list(given) or None) if operand.variadic else next(iter(given), None)
            for operand, given in zip(op.inputs, padded, strict=True)
        ]
        return bind(op, inputs, attrs, self.dispatcher.device)

    def best(self, request: Request, call: Call) -> launches.Choice:
        library, forced = self._ops.entries[request.op][0], request.workgroups is not None
        pattern = "*" if forced else None
        choice = self.dispatcher.untuned(library, call, request.first, pattern, request.among)
        return self._prepared(choice, request.workgroups) if request.workgroups else choice

    def choose(self, request: Request, forms: Any, views: Any) -> Choice:
        call = self.call(request.op, forms, request.attrs)
        op = call.op
        names = [*(each.name for each in op.inputs), *(name for name, _ in op.outputs)]
        if op.view:
            made = [Form(*call.outputs[0], "row_major")]
            return Choice(["row_major"] * len(names), made, names.index(op.view), [], [], [], [])
        choice = self.best(request, call)
        self.chosen.append(Chosen(request, choice))
        if views:
            call.env._views = {
                (name, start // len(DENSE)): tuple(numbers[start : start + len(DENSE)])
                for name, numbers in zip(names, views, strict=True)
                for start in range(0, len(numbers), len(DENSE))
            }
            choice = self._prepared(choice, request.workgroups or ())
        variant = choice.variant
        scratch: list[Any] = [(form, None) for form in choice.scratch.values()]
        if variant.faults:
            flags = Form((len(variant.faults),), "u32", "row_major")
            scratch.append((flags, (op.name, variant.faults)))
        operands = [*names, *choice.scratch, *([FLAGS] if variant.faults else [])]
        return Choice(
            layouts=[variant.layouts.get(name, "row_major") for name in names],
            made=choice.outputs,
            viewed=-1,
            prepacks=[(names.index(name), *self._prepack(choice, name)) for name in choice.prepack],
            strided=self._strided(choice, names),
            scratch=scratch,
            dispatches=[((choice, each), _slots(each, operands)) for each in choice.dispatches],
        )

    def _prepared(self, choice: launches.Choice, sizes: launches.Workgroups) -> launches.Choice:
        try:
            device = self.dispatcher.device
            return launches.prepare(choice.call, choice.library, choice.variant, device, sizes)
        except launches.Unfit as unfit:
            raise Error(f"{choice.call}: {unfit}") from None

    def _prepack(self, choice: launches.Choice, name: str) -> tuple[int, tuple[Any, ...]]:
        """The op, and its attrs as its rules read them."""
        library, op, attrs = self.dispatcher.prepacker(choice, name)
        declared = self.dispatcher.op(library, op).attrs
        return self._ops.index(library, op), tuple(map(check_attr, declared, attrs))

    def _strided(self, choice: launches.Choice, names: Sequence[str]) -> list[Any]:
        found = []
        for operand, width, needs in choice.variant.strided:
            try:
                if operand in names:
                    found.append((names.index(operand), width, needs(choice.call.env)))
            except RULE_ERRORS:
                continue
        return found


def _slots(dispatch: launches.Dispatch, operands: Sequence[str]) -> list[Any]:
    return [
        (operands.index(each.operand) if each.operand in operands else -1, item, each.writable)
        for each in dispatch.step.bindings
        for item in [dispatch.item + each.item]
    ]


def sizes_of(call: Call) -> tuple[int, ...]:
    """The sizes of a call's own inputs, as tuning compares them."""
    count = len((call.op.plain or call.op).inputs)
    return tuple(size for form in flat(call.inputs[:count]) for size in form.shape)
