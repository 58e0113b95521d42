"""Running one case in poisoned, guarded memory."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

import numpy as np

from shaderloom.runtime import formats
from shaderloom.runtime.backends.protocol import Backend, Bytes, DeviceInfo, Resource
from shaderloom.runtime.device import Device
from shaderloom.runtime.dispatch.eager import Eager, Operand
from shaderloom.runtime.dispatch.launches import Choice, texture_type
from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.errors import Fault
from shaderloom.runtime.formats import Array, Form
from shaderloom.runtime.tensors.data import TensorData
from shaderloom.runtime.tensors.memory import Kind, Memory, Storage, bytes_of, least_kind

from .findings import Finding, first
from .oracle import Data, Oracle, Undefined
from .slack import absent_inputs, with_slack
from .verdicts import GUARD_BYTES, POISONS, bits, judge, overrun, padded, unpacked


class Runner(Protocol):
    """Where cases run: on a device, or in a browser."""

    @property
    def info(self) -> DeviceInfo: ...

    def holding(self) -> AbstractContextManager[None]:
        """Surrounds the cases of one variant."""

    def fault(self, choice: Choice, oracle: Oracle, repeats: int) -> Finding | None: ...

    def wait(self) -> None:
        """Raise what the validation layers found."""


class _GuardedMemory(Memory):
    """Every buffer is longer than its tensor, and starts out full of one byte."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.fill = POISONS[0]
        self.held: list[tuple[Storage, Form]] = []

    def allocate(self, form: Form) -> Storage:
        storage = super().allocate(form)
        self._poison(storage.resource, storage.kind)
        self.held.append((storage, form))
        return storage

    def poison_placeholders(self, memory: Memory, choice: Choice) -> None:
        """Poison what is bound for the optional inputs that a call leaves out."""
        absent = absent_inputs(choice)
        bindings = [b for d in choice.dispatches for b in d.step.bindings if b.operand in absent]
        for texture in {texture_type(choice.variant, binding) for binding in bindings}:
            self._poison(memory.placeholder(texture), least_kind(texture))

    def raw(self, storage: Storage, form: Form) -> Bytes:
        """A texture's texels, or a buffer's bytes up to the end of its guard."""
        if form.extent and not form.nbytes:
            return np.empty(0, np.uint8)
        nbytes = form.nbytes if form.extent else padded(form) + GUARD_BYTES
        return self.backend.read(storage.resource, nbytes, form.extent)

    def free(self) -> None:
        self.held.clear()
        self.trim()

    def _poison(self, resource: Resource, kind: Kind) -> None:
        extent = None if isinstance(kind, int) else kind[0]
        self.backend.write(resource, np.full(bytes_of(kind), self.fill, np.uint8), extent)

    def kind(self, form: Form) -> Kind:
        if form.extent:
            return super().kind(form)
        return super().kind(Form(((padded(form) + GUARD_BYTES) // 4,), "f32", "row_major"))


class Bench:
    """Runs cases on a device, in memory of its own. Its user holds the device's lock."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._memory = _GuardedMemory(device.context.backend)
        self._eager = Eager(device.context.dispatcher, self._memory, device.context.encoder)

    @property
    def info(self) -> DeviceInfo:
        return self._device.info

    @contextmanager
    def holding(self) -> Iterator[None]:
        with self._device.context.session():
            self._device.context.faults.check()  # of earlier work, which is no variant's
            try:
                yield
            finally:
                self.free()

    def wait(self) -> None:
        self._device.wait()

    def free(self) -> None:
        self._memory.free()

    def fault(self, choice: Choice, oracle: Oracle, repeats: int) -> Finding | None:
        """What is wrong with a variant on one case, or None."""
        runs: list[list[Array]] = []
        for repeat in range(repeats):
            self._memory.fill = POISONS[repeat % len(POISONS)]
            try:
                results, damage = self._run(choice, oracle, audit=repeat < 2, inputs=not repeat)
            finally:
                self._memory.held.clear()
            if damage:
                return damage
            runs.append(results)
        return judge(runs, oracle)

    def _run(
        self, choice: Choice, oracle: Oracle, *, audit: bool, inputs: bool
    ) -> tuple[list[Array], Finding | None]:
        """What the call wrote, and any harm that it did elsewhere."""
        memory, call = self._memory, choice.call
        tensors = {
            operand.name: self._upload(data, given)
            for operand, given, data in zip(call.op.inputs, call.inputs, oracle.inputs, strict=True)
        }
        arrays = dict(zip(tensors, oracle.inputs, strict=True))
        memory.poison_placeholders(self._device.context.memory, choice)
        try:
            outputs = self._eager.run(with_slack(choice), tensors)
            self._device.context.faults.check()
        except Fault as error:
            if oracle.hardship:
                raise Undefined(str(error)) from None  # the op may well refuse such data
            fix = "if these inputs do break a precondition, rule them out under `check: ranges`"
            return [], Finding(f"it reports a fault on a valid case: {error}\nfix: {fix}")
        tensors |= zip((name for name, _ in call.op.outputs), outputs, strict=True)

        results: dict[str, Array] = {}
        unnamed = {id(storage): (storage, form) for storage, form in memory.held}
        for name, operand in tensors.items():
            for item, tensor in enumerate(flat([operand])):
                form = tensor.form
                unnamed.pop(id(tensor.storage), None)
                if name not in oracle.forms and not inputs:
                    continue
                data = memory.raw(tensor.storage, form)
                if fault := overrun(f"`{name}`", data, form, memory.fill):
                    return [], fault
                array = unpacked(data, form)
                if name in oracle.forms:
                    results[name] = array
                    continue
                sent = flat([arrays[name]])[item]
                changed = bits(array) != bits(sent.astype(array.dtype))
                if changed.any():
                    return [], Finding(f"it changed its input: {first(name, changed)[1]}")
        for storage, form in unnamed.values() if audit else ():
            scratch = [f"`{name}`" for name, other in choice.scratch.items() if other == form]
            label = " or ".join(scratch) or "a prepacked or converted input"
            if form.extent:
                continue
            if fault := overrun(label, memory.raw(storage, form), form, memory.fill):
                return [], fault
        return [results[name] for name in oracle.forms], None

    def _upload(self, data: Data, given: Any) -> Operand:
        if data is None:
            return None
        if isinstance(data, list):
            return [self._tensor(*pair) for pair in zip(data, given, strict=True)]
        return self._tensor(data, given)

    def _tensor(self, array: Array, form: Form) -> TensorData:
        memory = self._memory
        storage = memory.allocate(form)
        if array.size:
            data = formats.pack(array, form, memory.fill)
            memory.backend.write(storage.resource, data, form.extent)
        return TensorData(form, storage)
