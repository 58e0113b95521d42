"""Running one op at once: convert and prepack its inputs, allocate its outputs, dispatch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from shaderloom.runtime import formats
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import TEXTURES, Form, same_bytes
from shaderloom.runtime.registry_v1 import Input, Library, Op, texels
from shaderloom.runtime.tensors.tensor import Tensor

from .calls import bind
from .dispatcher import CONVERT as CONVERT
from .dispatcher import Forced
from .launches import Choice
from .operands import NUMBERS, command, gather, mapped, scalar_dtype

if TYPE_CHECKING:
    from shaderloom.runtime.device import Device

Operand = Tensor | list[Tensor] | None


class Eager:
    """Its caller holds the device's lock."""

    def __init__(self, device: "Device") -> None:
        self._device = device
        self._dispatcher, self._memory = device._dispatcher, device._memory

    def call(
        self,
        library: Library,
        name: str,
        inputs: tuple[Any, ...],
        attrs: tuple[Any, ...],
        forced: Forced = None,
    ) -> tuple[Tensor, ...]:
        op = self._dispatcher.op(library, name)
        tensors = gather(op, inputs, lambda operand, given: self._adopt(op, operand, given, inputs))
        forms = [mapped(_form, given) for given in tensors]
        operands = {operand.name: t for operand, t in zip(op.inputs, tensors, strict=True)}
        if op.view:
            ((shape, dtype),) = bind(op, forms, attrs, self._device.info).outputs
            return (self._view(op, operands[op.view], Form(shape, dtype, "row_major")),)
        if name == CONVERT and library is self._dispatcher.builtin and isinstance(forms[0], Form):
            attrs = (fallback(forms[0], attrs[0], self._device.info),)
        return self.run(self._dispatcher.choose(library, name, forms, attrs, forced), operands)

    def run(self, choice: Choice, inputs: Mapping[str, Operand]) -> tuple[Tensor, ...]:
        device, variant = self._device, choice.variant
        bound = dict(inputs)
        if choice.dispatches:
            bound = {name: self._ready(choice, name, given) for name, given in inputs.items()}
        outputs = []
        for (name, _), form in zip(choice.call.op.outputs, choice.outputs, strict=True):
            tensor = bound[name] = Tensor(device, formats.plain(form), self._memory.allocate(form))
            tensor._variant = (variant.name, variant.key)
            outputs.append(tensor)
        for name, form in choice.scratch.items():
            bound[name] = Tensor(device, form, self._memory.allocate(form))
        commands = [command(device, choice, d, bound) for d in choice.dispatches if d.grid[0]]
        for each in commands:
            device._backend.dispatch(each)
        device._encodes += len(commands)
        return tuple(outputs)

    def convert(self, tensor: Tensor, layout: str) -> Tensor:
        if same_bytes(tensor.shape, tensor.layout, layout):
            return tensor
        return self.call(self._dispatcher.builtin, CONVERT, (tensor,), (layout,))[0]

    def _adopt(self, op: Op, operand: Input, given: Any, inputs: tuple[Any, ...]) -> Tensor:
        if not isinstance(given, Tensor):
            if isinstance(given, NUMBERS):
                return self._device.tensor(given, dtype=scalar_dtype(op, operand, inputs))
            fix = "Wrap it with device.tensor(...)"
            if hasattr(given, "_apply"):
                fix = "A tensor joins a graph through graph.state(...) or graph.weight(...)"
            raise Error(
                f"{op.name}: `{operand.name}` is of type {type(given).__name__}, and the other "
                f"operands are tensors. {fix}."
            )
        if given._device is not self._device:
            raise Error(
                f"{op.name}: `{operand.name}` is on another device. "
                "Move it with device.tensor(tensor.numpy())."
            )
        return given

    def _view(self, op: Op, source: Operand, form: Form) -> Tensor:
        if not isinstance(source, Tensor):
            raise Error(f"{op.name}: a view is of one tensor")
        return Tensor(self._device, form, self.convert(source, "row_major")._storage)

    def _ready(self, choice: Choice, name: str, given: Operand) -> Operand:
        """An input as the variant reads it."""
        if given is None:
            return None
        layout = choice.variant.layouts[name]
        if isinstance(given, list):
            return [self.convert(item, layout) for item in given]
        if name not in choice.prepack:
            return self.convert(given, layout)
        library, op, values = self._dispatcher.prepacker(choice, name)
        key, derived = (library, op, values, given._form, layout), given._storage.derived
        if key not in derived:
            packed = self.convert(self.call(library, op, (given,), values)[0], layout)
            if packed.dtype != given.dtype:
                raise Error(f"{choice.variant.name}: `{op}` must keep the dtype of `{name}`")
            if packed._storage is given._storage:
                return packed
            derived[key] = packed
        found: Tensor = derived[key]
        return found


def _form(tensor: Tensor) -> Form:
    return tensor._form


def fallback(form: Form, layout: Any, device: DeviceInfo) -> Any:
    """The layout asked for, or a buffer's if that is a texture too large for the device."""
    texture = isinstance(layout, str) and layout in TEXTURES
    if texture and max(texels(form.shape, layout)) > device.max_texture_extent:
        return formats.settle(form.shape, form.dtype, layout, device).layout
    return layout
