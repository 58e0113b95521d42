"""Our side of a case: the default choice, a sample of its results, and its time on the GPU."""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from functools import cache
from math import prod
from statistics import median
from typing import Any

import numpy as np

import shaderloom as sl
from shaderloom.generated import LIBRARY
from shaderloom.runtime.dispatch.calls import Call, bind
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.dispatch.operands import flat, mapped
from shaderloom.runtime.formats import Form, kind_of
from shaderloom.runtime.tensors.data import TensorData
from shaderloom.tools.check.subjects import subjects
from shaderloom.tools.library import open_library
from shaderloom.tools.tune import timing

from .case import Case, Input, case
from .data import Pool, Pools, each_input

#: About this many elements of a result are compared, spread evenly and ending with its last.
SAMPLE = 30_011
ROUNDS = 3


def sampled(size: int) -> slice:
    step = size // SAMPLE | 1
    return slice((size - 1) % step, size, step)


class Runner:
    """Runs cases on one device, with no tuning."""

    def __init__(self, device: sl.Device, pools: Pools) -> None:
        self.device, self._pools = device, pools
        self._uploaded: dict[Pool, TensorData] = {}
        self._copies: dict[int, float] = {}
        self._dispatcher = Dispatcher(device.info, LIBRARY, ())

    def without_tensor_cores(self) -> "Runner":
        """A runner that shares this one's data, and chooses as if the device had none."""
        info, other = self.device.info, copy(self)
        features = frozenset(name for name in info.features if "matrix" not in name)
        other._dispatcher = Dispatcher(replace(info, features=features), LIBRARY, ())
        return other

    def bind(self, case: Case) -> Call:
        forms = each_input(case, lambda _, given: Form(given.shape, given.dtype, given.layout))
        op = LIBRARY.op(case.op)
        attrs = [case.attrs.get(attr.name) for attr in op.attrs]
        return bind(op, forms, attrs, self._dispatcher.device)

    def choose(self, case: Case) -> Choice:
        return self._dispatcher.untuned(LIBRARY, self.bind(case), None)

    def build(self, choices: Iterable[Choice]) -> object:
        """Build the pipelines, which last for as long as the result is kept."""
        with self.device.context.session():
            return self.device.context.pipelines.build_all(choices)

    def results(self, case: Case, choice: Choice) -> list[np.ndarray]:
        """A sample of each output, and then of each input that the op updates."""
        operands, inputs = choice.call.op.inputs, self._inputs(case)
        named = {operand.name: given for operand, given in zip(operands, inputs, strict=True)}
        with self.device.context.session():
            written = self.device.context.eager.run(choice, named)
        written += [named[operand.name] for operand in operands if operand.update]
        return [self._sample(sl.Tensor(self.device, data)) for data in written]

    def seconds(self, case: Case, choice: Choice) -> float:
        inputs = self._inputs(case)
        with self.device.context.session():
            with timing.Rig(self.device, choice.call, inputs).watch(choice) as watch:
                seconds = median(watch() for _ in range(ROUNDS))
            for data in flat(inputs):
                data.storage.derived.clear()  # prepacked weights, which no other case can use
        return seconds

    def copy_seconds(self, choice: Choice) -> float:
        """The time of a copy that moves as many bytes as the call reads and writes."""
        operands = zip(choice.call.op.inputs, choice.call.inputs, strict=True)
        read = flat(given for operand, given in operands if not operand.update)
        count = max(sum(form.nbytes for form in (*read, *choice.outputs)) // 8, 1)
        power = 1 << count.bit_length() - 1
        if power not in self._copies:
            x = self.device.tensor(np.zeros(power, np.float32))
            negation = self.choose(case("neg", "f32", (power,)))
            with (
                self.device.context.session(),
                timing.Rig(self.device, negation.call, [x.data]).watch(negation) as watch,
            ):
                self._copies[power] = median(watch() for _ in range(ROUNDS))
        return self._copies[power] * count / power

    def _inputs(self, case: Case) -> list[Any]:
        inputs = each_input(case, self._view)
        for index, operand in enumerate(LIBRARY.op(case.op).inputs):
            if operand.update:  # it gets a tensor of its own, so that the pool stays as it is
                inputs[index] = self.device.tensor(each_input(case, self._pools.array)[index]).data
        return inputs

    def _view(self, pool: Pool, given: Input) -> TensorData:
        if pool not in self._uploaded:
            whole = self._pools.whole(pool)
            self._uploaded[pool] = self.device.tensor(whole, dtype=pool.dtype).data
        form = Form(given.shape, given.dtype, given.layout)
        return TensorData(form, self._uploaded[pool].storage)

    def _sample(self, tensor: sl.Tensor) -> np.ndarray:
        part = sampled(prod(tensor.shape))
        line = sl.ops.reshape(tensor, (part.stop,))
        return sl.ops.slice(line, (part.start,), (part.stop,), steps=(part.step,)).numpy()


@cache
def _reference(op: str) -> Any:
    return subjects(open_library(None), op)[0].reference


def numpy_results(case: Case, call: Call, pools: Pools) -> list[np.ndarray]:
    """As `Runner.results`, from the op's NumPy reference."""

    def widened(array: np.ndarray) -> np.ndarray:
        return array.astype({"float": np.float64, "integer": np.int64}.get(kind_of(array), bool))

    inputs = [mapped(widened, given) for given in each_input(case, pools.array)]
    attrs = {attr.name: getattr(call.env, attr.name) for attr in call.op.attrs}
    answer = _reference(case.op)(*inputs, **attrs)
    arrays = answer if isinstance(answer, tuple) else (answer,)
    return [np.ravel(array)[sampled(np.size(array))] for array in arrays]
