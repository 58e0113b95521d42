"""Running one op at once: convert and prepack its inputs, allocate its outputs, dispatch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .backends.protocol import Command, Resource
from .calls import Given, bind
from .dispatcher import Forced
from .errors import Error
from .launches import Choice, Dispatch
from .layouts import NUMPY, Form, same_bytes
from .registry_v1 import Input, Library, Op
from .tensor import Tensor

if TYPE_CHECKING:
    from .device import Device

#: The built-in op that changes a tensor's layout.
CONVERT = "to_layout"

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
        tensors = [self._operand(op, *pair, inputs) for pair in zip(op.inputs, inputs, strict=True)]
        forms = [_form(given) for given in tensors]
        operands = {operand.name: t for operand, t in zip(op.inputs, tensors, strict=True)}
        if op.view:
            ((shape, dtype),) = bind(op, forms, attrs, self._device.info).outputs
            return (self._view(op, operands[op.view], Form(shape, dtype, "row_major")),)
        return self.run(self._dispatcher.choose(library, name, forms, attrs, forced), operands)

    def run(self, choice: Choice, inputs: Mapping[str, Operand]) -> tuple[Tensor, ...]:
        device, variant = self._device, choice.variant
        bound = dict(inputs)
        if choice.dispatches:
            bound = {name: self._ready(choice, name, given) for name, given in inputs.items()}
        outputs = []
        for (name, _), form in zip(choice.call.op.outputs, choice.outputs, strict=True):
            if len(form.shape) < 3 and form.layout == "channels_last":
                form = form._replace(layout="row_major")
            tensor = bound[name] = Tensor(device, form, self._memory.allocate(form))
            tensor._variant = (variant.name, variant.key)
            outputs.append(tensor)
        for name, form in choice.scratch.items():
            bound[name] = Tensor(device, form, self._memory.allocate(form))
        commands = [
            Command(
                device._pipelines.get(choice, d), self._bind(choice, d, bound), d.params, d.grid
            )
            for d in choice.dispatches
            if d.grid[0]
        ]
        for command in commands:
            device._backend.dispatch(command)
        device._encodes += len(commands)
        return tuple(outputs)

    def convert(self, tensor: Tensor, layout: str) -> Tensor:
        if same_bytes(tensor.shape, tensor.layout, layout):
            return tensor
        return self.call(self._dispatcher.builtin, CONVERT, (tensor,), (layout,))[0]

    def _operand(self, op: Op, operand: Input, given: Any, inputs: tuple[Any, ...]) -> Operand:
        if given is None:
            return None
        if not operand.variadic:
            if isinstance(given, int | float | np.number | np.bool_):
                return self._device.tensor(given, dtype=scalar_dtype(op, operand, inputs))
            return self._own(op, operand, given)
        if not isinstance(given, list | tuple) or not given:
            raise Error(f"{op.name}: `{operand.name}` takes a list of one or more tensors")
        return [self._own(op, operand, item) for item in given]

    def _own(self, op: Op, operand: Input, given: Any) -> Tensor:
        if not isinstance(given, Tensor):
            raise Error(
                f"{op.name}: `{operand.name}` is of type {type(given).__name__}, and the other "
                "operands are tensors. Wrap it with device.tensor(...)."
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
        source = self.convert(source, "row_major")
        if form.nbytes > source._form.nbytes:
            raise Error(f"{op.name}: the view {list(form.shape)} is larger than {source}")
        return Tensor(self._device, form, source._storage)

    def _ready(self, choice: Choice, name: str, given: Operand) -> Operand:
        """An input as the variant reads it."""
        if given is None:
            return None
        layout = choice.variant.layouts[name]
        if isinstance(given, list):
            return [self.convert(item, layout) for item in given]
        if name not in choice.prepack:
            return self.convert(given, layout)
        op, attrs = choice.prepack[name]
        library = choice.library if op in choice.library.ops else self._dispatcher.builtin
        values = tuple(attrs.get(attr.name) for attr in self._dispatcher.op(library, op).attrs)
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

    def _bind(
        self, choice: Choice, dispatch: Dispatch, bound: Mapping[str, Operand]
    ) -> tuple[Resource, ...]:
        resources = []
        for binding in dispatch.step.bindings:
            given = bound[binding.operand]
            tensor = given[dispatch.item] if isinstance(given, list) else given
            if tensor is None:
                resources.append(
                    self._memory.placeholder(binding.dtype if binding.texture else None)
                )
                continue
            resources.append(tensor._storage.resource)
            if binding.writable:
                tensor._storage.derived.clear()
        for binding, resource in zip(dispatch.step.bindings, resources, strict=True):
            if binding.writable and sum(other is resource for other in resources) > 1:
                raise Error(
                    f"{choice.call}: `{binding.operand}` is updated in place, "
                    "so its tensor cannot be another operand too"
                )
        return tuple(resources)


def _form(given: Operand) -> Given:
    if isinstance(given, list):
        return [item._form for item in given]
    return None if given is None else given._form


def scalar_dtype(op: Op, operand: Input, inputs: tuple[Any, ...]) -> str | None:
    """The dtype that a Python number takes as an operand: that of the tensors beside it."""
    if operand.dtype in NUMPY:
        return operand.dtype
    for other, given in zip(op.inputs, inputs, strict=True):
        if other.dtype == operand.dtype and hasattr(given, "_apply"):
            return str(given.dtype)
    return None
