"""Running choices for one call on the same data, and timing them with the GPU's timestamps."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from shaderloom.runtime.backends.protocol import Command, Program
from shaderloom.runtime.device import Device
from shaderloom.runtime.dispatch import operands
from shaderloom.runtime.dispatch.calls import Call
from shaderloom.runtime.dispatch.launches import Choice, Workgroups
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES, Array, Form
from shaderloom.runtime.tensors.data import TensorData
from shaderloom.runtime.tensors.memory import POISON
from shaderloom.tools.check.oracle import Data, Oracle
from shaderloom.tools.check.subjects import Subject

#: A kernel is repeated until one timing is this long, so that the timer's own cost is lost in it.
SPAN = 400e-6
MOST_REPEATS = 64
#: How long a GPU is kept busy before it is timed, for its clocks to rise.
WARM_UP = 0.03

#: Takes one timing, and gives the seconds of one call.
Watch = Callable[[], float]

now = time.monotonic


def gpu_seconds(program: Program, choice: Choice, repeats: int) -> float:
    return max(program.time(), 1e-9) / repeats


def require_timestamps(device: Device) -> None:
    if "timestamps" not in device.info.features:
        raise Error(f"{device.info.name} has no timestamps on {device.info.backend} to time with")


def random_inputs(subject: Subject | None, call: Call) -> Sequence[Data]:
    """Data within the spec's ranges, or with no spec, floats about 0 and whole numbers 0 or 1."""
    if subject:
        return Oracle(subject, call, answer=False).inputs
    random = np.random.default_rng(0)

    def draw(form: Form) -> Array:
        values = random.standard_normal(form.shape, np.float32)
        dtype = DTYPES[form.dtype]
        return np.asarray(values if dtype.kind == "float" else values > 0, dtype.numpy)

    return [operands.mapped(draw, given) for given in call.inputs]


class Rig:
    """One call's inputs, uploaded unless they are on the device. Its user holds the lock."""

    def __init__(self, device: Device, call: Call, inputs: Sequence[Data | TensorData]) -> None:
        device.context.faults.check()  # of earlier work, which `watch` would discard
        device.context.wait_for_clocks()
        self._device = device
        self._arrays = {i.name: data for i, data in zip(call.op.inputs, inputs, strict=True)}
        self._updated = [i.name for i in call.op.inputs if i.update]
        self._outputs: dict[tuple[str, Form], TensorData] = {}
        self._inputs: dict[str, Any] = {
            operand.name: self._upload(given, data)
            for operand, given, data in zip(call.op.inputs, call.inputs, inputs, strict=True)
        }

    def results(self, choice: Choice) -> list[Array]:
        """Run once into poisoned outputs, and give those, then the inputs that it updates."""
        memory, backend = self._device.context.memory, self._device.context.backend
        updated = [name for name in self._updated if isinstance(self._inputs[name], TensorData)]
        for name in updated:
            tensor = self._inputs[name]
            memory.write(tensor.storage, np.asarray(self._arrays[name]), tensor.form)
        commands, bound = self._commands(choice)
        outputs = [name for name, _ in choice.call.op.outputs]
        for name in (*outputs, *choice.scratch):
            if (form := bound[name].form).nbytes:
                poison = np.full(form.nbytes + -form.nbytes % 4, POISON, np.uint8)
                backend.write(bound[name].storage.resource, poison, form.extent)
        for command in commands:
            backend.dispatch(command)
        results = [bound[name] for name in (*outputs, *updated)]
        return [memory.read(result.storage, result.form) for result in results]

    @contextmanager
    def watch(self, choice: Choice) -> Iterator[Watch]:
        """A timer of all of a choice's steps. Prepacks and conversions are done beforehand."""
        commands, bound = self._commands(choice)
        faults = self._device.context.faults
        with ExitStack() as stack:
            # Inputs that are made up, or updated over and over, may break a precondition.
            stack.callback(faults.discard)

            def recorded(repeats: int) -> Watch:
                program = self._device.context.backend.record(commands * repeats, resizable=False)
                program = faults.watch(program, commands)
                stack.callback(program.destroy)
                return lambda: gpu_seconds(program, choice, repeats)

            once = recorded(1)
            first = once()  # cold, and never reported
            if first < 100 * SPAN:
                first = min(first, once())
            repeats = min(math.ceil(SPAN / first), MOST_REPEATS)
            yield recorded(repeats) if repeats > 1 else once
        del bound  # the tensors outlive the programs

    @contextmanager
    def watches(self, choices: Sequence[Choice]) -> Iterator[list[Watch]]:
        with ExitStack() as stack:
            yield [stack.enter_context(self.watch(choice)) for choice in choices]

    def _commands(self, choice: Choice) -> tuple[list[Command], dict[str, Any]]:
        device = self._device
        bound = {
            name: device.context.eager.ready(choice, name, t) for name, t in self._inputs.items()
        }
        for (name, _), form in zip(choice.call.op.outputs, choice.outputs, strict=True):
            if (name, form) not in self._outputs:
                self._outputs[name, form] = self._tensor(form)
            bound[name] = self._outputs[name, form]
        bound |= {name: self._tensor(form) for name, form in choice.scratch.items()}
        live = (dispatch for dispatch in choice.dispatches if dispatch.grid[0])
        return [device.context.encoder.command(choice, dispatch, bound) for dispatch in live], bound

    def _upload(self, given: Any, data: Data | TensorData) -> Any:
        if isinstance(data, list):
            return [self._upload(*pair) for pair in zip(given, data, strict=True)]
        if data is None or isinstance(data, TensorData):
            return data
        tensor = self._tensor(given)
        self._device.context.memory.write(tensor.storage, data, given)
        return tensor

    def _tensor(self, form: Form) -> TensorData:
        return TensorData(form, self._device.context.memory.allocate(form))


def warm_up(watch: Watch) -> None:
    end = now() + WARM_UP
    for _ in range(200):
        watch()
        if now() > end:
            break


def interleaved(watches: Sequence[Watch], rounds: int) -> list[list[float]]:
    """Each one's timings, taken in turn and in alternating order, so that drift hits all alike."""
    samples: list[list[float]] = [[] for _ in watches]
    for turn in range(rounds):
        for index in range(len(watches))[:: -1 if turn % 2 else 1]:
            samples[index].append(watches[index]())
    return samples


def workgroups_of(choice: Choice) -> Workgroups:
    """The workgroups of a choice that are not its steps' own."""
    used = {d.step: d.workgroup for d in choice.dispatches}
    sizes = tuple(
        used[step] if step in used and used[step] != step.workgroup(choice.call.env) else None
        for step in choice.variant.steps
    )
    return sizes if any(sizes) else ()


def label(choice: Choice) -> str:
    """The text that forces this choice: its variant, and any workgroups that are not its own."""
    sizes = ["x".join(map(str, size)) if size else "-" for size in workgroups_of(choice)]
    short = ",".join(text.removesuffix("x1").removesuffix("x1") for text in sizes)
    return f"{choice.variant.name}@{short}" if sizes else choice.variant.name
