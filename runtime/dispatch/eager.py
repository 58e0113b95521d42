"""Running one op at once: convert and prepack its inputs, allocate its outputs, dispatch."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

from shaderloom.runtime import formats
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import TEXTURES, Form, same_bytes
from shaderloom.runtime.registry_v1 import Library, Op
from shaderloom.runtime.tensors.data import TensorData
from shaderloom.runtime.tensors.memory import Memory, Storage

from . import targets
from .calls import bind
from .dispatcher import CONVERT as CONVERT
from .dispatcher import Dispatcher, Forced
from .encoder import Encoder
from .launches import Choice
from .operands import mapped
from .work import dispatch_cost

Operand = TensorData | list[TensorData] | None

_form = attrgetter("form")


class Eager:
    """Its caller holds the device's lock."""

    def __init__(self, dispatcher: Dispatcher, memory: Memory, encoder: Encoder) -> None:
        self._dispatcher, self._memory, self._encoder = dispatcher, memory, encoder

    def call(
        self,
        library: Library,
        op: Op,
        inputs: Sequence[Operand],
        attrs: tuple[Any, ...],
        forced: Forced = None,
        out: targets.Targets = (),
    ) -> list[TensorData]:
        """`out` has, for each output or for none, a tensor to write it into or None."""
        dispatcher, name = self._dispatcher, op.name
        forms = [mapped(_form, given) for given in inputs]
        operands = {operand.name: given for operand, given in zip(op.inputs, inputs, strict=True)}
        if op.view:
            call = bind(op, forms, attrs, dispatcher.device)
            targets.check(call, out)
            ((shape, dtype),) = call.outputs
            view = self._view(op, operands[op.view], Form(shape, dtype, "row_major"))
            return [self.assign(out[0], view) if out and out[0] else view]
        if name == CONVERT and library is dispatcher.builtin and isinstance(forms[0], Form):
            attrs = (fallback(forms[0], attrs[0], dispatcher.device),)
        choice = dispatcher.choose(library, name, forms, attrs, forced)
        if not out:
            return self.run(choice, operands, hurry=forced is None)
        targets.check(choice.call, out)
        results = self.run(
            choice, operands, targets.direct(choice, inputs, out), hurry=forced is None
        )
        pairs = zip(out, results, strict=True)
        return [self.assign(target, result) if target else result for target, result in pairs]

    def assign(self, target: TensorData, source: TensorData) -> TensorData:
        """Give a tensor the elements of another that has its shape and dtype."""
        if source.storage is not target.storage:
            converted = self.convert(source, target.form.layout)
            self._memory.copy(converted.storage, target.storage, target.form)
        target.variant = source.variant
        return target

    def run(
        self,
        choice: Choice,
        inputs: Mapping[str, Operand],
        storages: Mapping[str, Storage] | None = None,
        hurry: bool = False,
    ) -> list[TensorData]:
        """An output that is named in `storages` is written there."""
        allocate, encoder = self._memory.allocate, self._encoder
        if choice.dispatches:
            bound = {name: self.ready(choice, name, given) for name, given in inputs.items()}
        else:
            bound = {}
        variant = (choice.variant.name, choice.variant.key)
        outputs = []
        for (name, _), form in zip(choice.call.op.outputs, choice.outputs, strict=True):
            storage = storages[name] if storages and name in storages else allocate(form)
            output = bound[name] = TensorData(formats.plain(form), storage, variant)
            outputs.append(output)
        for name, form in choice.scratch.items():
            bound[name] = TensorData(form, allocate(form))
        commands = [
            encoder.command(choice, d, bound, hurry=hurry) for d in choice.dispatches if d.grid[0]
        ]
        if len(commands) > 1 and any(operand.update for operand in choice.call.op.inputs):
            encoder.dispatch_together(commands)
        else:
            cost = choice.cost or dispatch_cost(choice, self._dispatcher.device)
            for command in commands:
                encoder.dispatch(command, cost)
        return outputs

    def builtin(
        self, name: str, given: TensorData, *attrs: Any, out: TensorData | None = None
    ) -> TensorData:
        """Run a built-in op that has one input and one output."""
        library = self._dispatcher.builtin
        op = self._dispatcher.op(library, name)
        return self.call(library, op, (given,), attrs, out=(out,) if out else ())[0]

    def convert(self, given: TensorData, layout: str) -> TensorData:
        shape, _, held = given.form
        if held == layout or same_bytes(shape, held, layout):
            return given
        return self.builtin(CONVERT, given, layout)

    def ready(self, choice: Choice, name: str, given: Operand) -> Operand:
        """An input as the variant reads it."""
        if given is None:
            return None
        layout = choice.variant.layouts[name]
        if isinstance(given, list):
            return [self.convert(item, layout) for item in given]
        if name not in choice.prepack:
            return given if given.form.layout == layout else self.convert(given, layout)
        library, op, values = self._dispatcher.prepacker(choice, name)
        key, derived = (library, op, values, given.form, layout), given.storage.derived
        if key not in derived:
            packer = self._dispatcher.op(library, op)
            with self._encoder.faults.confirmed():
                packed = self.convert(self.call(library, packer, (given,), values)[0], layout)
            if packed.form.dtype != given.form.dtype:
                raise Error(f"{choice.variant.name}: `{op}` must keep the dtype of `{name}`")
            if packed.storage is given.storage:
                return packed
            derived[key] = packed
        found: TensorData = derived[key]
        return found

    def _view(self, op: Op, source: Operand, form: Form) -> TensorData:
        if not isinstance(source, TensorData):
            raise Error(f"{op.name}: a view is of one tensor")
        return self.convert(source, "row_major").view(form)


def fallback(form: Form, layout: Any, device: DeviceInfo) -> Any:
    """The layout asked for, or a buffer's if that is a texture too large for the device."""
    texture = isinstance(layout, str) and layout in TEXTURES
    if texture and formats.too_large(form.shape, layout, device):
        return formats.settle(form.shape, form.dtype, layout, device).layout
    return layout
