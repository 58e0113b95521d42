"""Running one case in poisoned, guarded memory, and saying what went wrong."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

import numpy as np

from ..runtime import layouts
from ..runtime.backends.protocol import TEXEL_BYTES, Backend, Bytes, DeviceInfo, Resource
from ..runtime.device import Device
from ..runtime.eager import Eager, Operand
from ..runtime.launches import Choice
from ..runtime.layouts import Array, Form
from ..runtime.memory import Kind, Memory, Storage
from ..runtime.tensor import Tensor
from .oracle import Data, Oracle, first

GUARD_BYTES = 1024
# NaN spreads through sums, but `max` drops it; the second pattern is a huge number in every dtype.
POISONS = (0xFF, 0x7B, 0xFB)


class Runner(Protocol):
    """Where cases run: on a device, or in a browser."""

    @property
    def info(self) -> DeviceInfo: ...

    def holding(self) -> AbstractContextManager[None]:
        """Surrounds the cases of one variant."""

    def fault(self, choice: Choice, oracle: Oracle, repeats: int) -> str | None: ...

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
        pairs = zip(choice.call.op.inputs, choice.call.inputs, strict=True)
        absent = {operand.name for operand, given in pairs if given is None}
        bindings = [b for d in choice.dispatches for b in d.step.bindings if b.operand in absent]
        for dtype in {binding.dtype if binding.texture else None for binding in bindings}:
            self._poison(memory.placeholder(dtype), ((1, 1, 1), dtype) if dtype else 16)

    def raw(self, storage: Storage, form: Form) -> Bytes:
        """A texture's texels, or a buffer's bytes up to the end of its guard."""
        if form.extent and not form.nbytes:
            return np.empty(0, np.uint8)
        nbytes = form.nbytes if form.extent else _padded(form) + GUARD_BYTES
        return self.backend.read(storage.resource, nbytes, form.extent)

    def free(self) -> None:
        self.held.clear()
        self.trim()

    def _poison(self, resource: Resource, kind: Kind) -> None:
        if isinstance(kind, int):
            self.backend.write(resource, np.full(kind, self.fill, np.uint8))
        else:
            nbytes = int(np.prod(kind[0])) * TEXEL_BYTES[kind[1]]
            self.backend.write(resource, np.full(nbytes, self.fill, np.uint8), kind[0])

    def kind(self, form: Form) -> Kind:
        if form.extent:
            return super().kind(form)
        return super().kind(Form(((_padded(form) + GUARD_BYTES) // 4,), "f32", "row_major"))


class Bench:
    """Runs cases on a device, in memory of its own. Its user holds the device's lock."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._memory = _GuardedMemory(device._backend)
        self._eager = Eager(device)
        self._eager._memory = self._memory

    @property
    def info(self) -> DeviceInfo:
        return self._device.info

    @contextmanager
    def holding(self) -> Iterator[None]:
        with self._device._session():
            try:
                yield
            finally:
                self.free()

    def wait(self) -> None:
        self._device.wait()

    def free(self) -> None:
        self._memory.free()

    def fault(self, choice: Choice, oracle: Oracle, repeats: int) -> str | None:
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
    ) -> tuple[list[Array], str | None]:
        """What the call wrote, and any harm that it did elsewhere."""
        memory, call = self._memory, choice.call
        tensors = {
            operand.name: self._upload(data, given)
            for operand, given, data in zip(call.op.inputs, call.inputs, oracle.inputs, strict=True)
        }
        arrays = dict(zip(tensors, oracle.inputs, strict=True))
        memory.poison_placeholders(self._device._memory, choice)
        outputs = self._eager.run(choice, tensors)
        tensors |= zip((name for name, _ in call.op.outputs), outputs, strict=True)

        results: dict[str, Array] = {}
        unnamed = {id(storage): (storage, form) for storage, form in memory.held}
        for name, operand in tensors.items():
            for item, tensor in enumerate(_listed(operand)):
                form = tensor._form
                unnamed.pop(id(tensor._storage), None)
                if name not in oracle.forms and not inputs:
                    continue
                data = memory.raw(tensor._storage, form)
                if fault := overrun(f"`{name}`", data, form, memory.fill):
                    return [], fault
                array = unpacked(data, form)
                if name in oracle.forms:
                    results[name] = array
                    continue
                sent = _listed(arrays[name])[item]
                changed = _bits(array) != _bits(sent.astype(array.dtype))
                if changed.any():
                    return [], f"it changed its input: {first(name, changed)[1]}"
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

    def _tensor(self, array: Array, form: Form) -> Tensor:
        memory = self._memory
        storage = memory.allocate(form)
        if array.size:
            data = layouts.pack(array, form, memory.fill)
            memory.backend.write(storage.resource, data, form.extent)
        return Tensor(self._device, form, storage)


def judge(runs: list[list[Array]], oracle: Oracle) -> str | None:
    """What is wrong with the results of some runs, each under the next of `POISONS`."""
    for name, *arrays in zip(oracle.forms, *runs, strict=True):
        if fault := _unwritten(name, arrays):
            return fault
    if mismatch := oracle.mismatch(_values(runs[0], oracle)):
        changes = any(_unsteady("", list(arrays)) for arrays in zip(*runs, strict=True))
        return mismatch + "; it differs between runs, so " * changes + _WHY_UNSTEADY * changes
    for (name, (_, dtype)), *arrays in zip(oracle.forms.items(), *runs, strict=True):
        if dtype == "bool" and (odd := arrays[0].view(np.uint32) > 1).any():
            return f"{first(name, odd)[1]} is stored as neither 0 nor 1"
        if fault := _unsteady(name, arrays):
            return fault
    return None


def overrun(label: str, data: Bytes, form: Form, fill: int) -> str | None:
    if form.extent or not (touched := data[_padded(form) :] != fill).any():
        return None
    width = 2 if form.dtype == "f16" else 4
    at = (_padded(form) + int(touched.argmax())) // width
    return f"it wrote past the end of {label}: at element {at} of {form.nbytes // width}"


_WHY_UNSTEADY = "it races, or reads padding, scratch or an absent input"


def _padded(form: Form) -> int:
    """A buffer is padded to 16 bytes, and a kernel may write its padding."""
    return form.nbytes + -form.nbytes % 16


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [] if given is None else [given]


def unpacked(data: Bytes, form: Form) -> Array:
    """A tensor's elements, with a bool left as the word that holds it."""
    form = form._replace(dtype="i32") if form.dtype == "bool" else form
    if not form.nbytes:
        return np.empty(form.shape, layouts.NUMPY[form.dtype])
    return layouts.unpack(data, form)


def _values(results: list[Array], oracle: Oracle) -> list[Array]:
    pairs = zip(results, oracle.forms.values(), strict=True)
    return [np.asarray(array != 0) if dtype == "bool" else array for array, (_, dtype) in pairs]


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def _unwritten(name: str, runs: list[Array]) -> str | None:
    """An element that holds each run's own poison."""
    untouched = np.ones(runs[0].shape, np.bool_)
    for array, fill in zip(runs[:2], POISONS, strict=False):
        untouched &= _bits(array) == int.from_bytes(bytes([fill]) * array.itemsize)
    if not untouched.any():
        return None
    count = f"{untouched.sum()} of {untouched.size} elements"
    return f"{first(name, untouched)[1]} was never written, or was copied from padding ({count})"


def _unsteady(name: str, runs: list[Array]) -> str | None:
    for other in runs[1:]:
        if (differs := np.asarray(_bits(runs[0]) != _bits(other))).any():
            at, element = first(name, differs)
            values = f"{runs[0][at]} in one run and {other[at]} in the next"
            return f"{element} is {values}: {_WHY_UNSTEADY}"
    return None
