"""The public class."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod
from typing import Any, Self

import numpy.typing as npt

from shaderloom.runtime import exporting, formats
from shaderloom.runtime.device import Device, Tensor
from shaderloom.runtime.dispatch.dispatcher import Forced
from shaderloom.runtime.dispatch.eager import CONVERT
from shaderloom.runtime.dispatch.work import SUBMISSION_BUDGET
from shaderloom.runtime.errors import Error
from shaderloom.runtime.registry_v1 import Library
from shaderloom.runtime.tensors.data import TensorData
from shaderloom.runtime.weights import Hold

from .feeds import DeclaredInput, Sizes
from .lowering import Outline
from .nodes import Value
from .plan import Plan
from .planner import Planner
from .recorder import IN_STAGES, Recorder
from .report import Profile, Records, records
from .runner import Launch, Runner
from .stages import Stages
from .symbols import Symbol, freeze, symbols_in
from .tasks import Request

Dimension = int | str | None
Feeds = Mapping[str, Any]


class Graph:
    """Calls recorded once and run at many shapes. Threads may share it.

    Args:
        device: Where it runs.
        submission_budget: How much work goes to the GPU in one submission, counted in small
            dispatches.
    """

    def __init__(self, device: Device, *, submission_budget: int = SUBMISSION_BUDGET) -> None:
        if not isinstance(device, Device):
            raise Error(f"a graph needs an sl.Device, not {device!r}")
        if not isinstance(submission_budget, int) or submission_budget < 1:
            raise Error(f"`submission_budget` must be 1 or more, not {submission_budget!r}")
        self._device: Device = device
        self._budget: int = submission_budget
        self._context = context = device.context
        with context.session():
            self._recorder: Recorder | None = Recorder(self, context)
            self._hold: Hold = context.weights.hold()
        self._declared: dict[str, DeclaredInput | Symbol] = {}
        self._states: dict[TensorData, Value] = {}
        self._outputs: dict[str, Value] = {}
        self._unflat: dict[str, tuple[Any, ...]] = {}  # the shapes of outputs that are held flat
        # An importer's last step on each run's results.
        self._finish: Callable[[dict[str, Any]], None] | None = None
        self._runner: Runner | Stages | None = None
        self._reader: tuple[dict[str, Value], Runner | Stages] | None = None  # for `read`
        self._last_feeds: Feeds | None = None
        self._reserved: Feeds | None = None

    @property
    def device(self) -> Device:
        """The device that the graph runs on."""
        return self._device

    @property
    def inputs(self) -> dict[str, Value | Symbol]:
        """What `run` must be fed, by name: inputs and scalars."""
        return {
            n: d.value if isinstance(d, DeclaredInput) else d for n, d in self._declared.items()
        }

    @property
    def outputs(self) -> dict[str, Value]:
        """What `run` returns, by name."""
        return dict(self._outputs)

    def input(
        self,
        name: str,
        shape: Sequence[Dimension],
        dtype: str = "f32",
        *,
        layout: str | None = None,
    ) -> Value:
        """Declare an input. A dimension that is a name or None is dynamic."""
        with self._context.session():
            recorder = self._edit()
            _check_name("an input", name, self._declared)
            formats.check_choice("dtype", dtype, formats.DTYPES)
            if layout is not None:
                formats.check_choice("layout", layout, formats.LAYOUTS)
            value = recorder.value(recorder.pattern(f"`{name}`", shape), dtype)
            value._pinned = layout
            declared = DeclaredInput(name, value, recorder.scope.leaf(name))
            self._declared[name] = recorder.origins[value] = declared
            return value

    def scalar(self, name: str, dtype: str = "i32") -> Symbol:
        """Declare a number, "i32" or "f32", that each run is fed and attrs can hold."""
        with self._context.session():
            scope = self._edit().scope
            _check_name("an input", name, self._declared)
            formats.check_choice("scalar's dtype", dtype, ("i32", "f32"))
            self._declared[name] = symbol = scope.leaf(name, int if dtype == "i32" else float)
            return symbol

    def weight(
        self, data: npt.ArrayLike, *, dtype: str | None = None, layout: str | None = None
    ) -> Value:
        """Take a snapshot of an array. The device holds it once, whichever graphs use it."""
        with self._context.session():
            recorder = self._edit()
            value = recorder.weight(data, dtype)
            if layout is None:
                return value
            builtin = self._context.dispatcher.builtin
            return recorder.call(builtin, CONVERT, (value,), (layout,), None)[0]

    def state(self, tensor: Tensor, shape: Sequence[Dimension] | None = None) -> Value:
        """Use a device tensor where it is, so that ops can update it and graphs can share it.

        `shape` declares, as for an input, the dimensions that `Tensor.resize` may change.
        """
        with self._context.session():
            recorder = self._edit()
            if not isinstance(tensor, Tensor) or tensor.device is not self._device:
                raise Error(f"state must be a tensor on the graph's device, not {tensor!r:.60}")
            if tensor.data in self._states and shape is None:
                return self._states[tensor.data]
            if any(other.storage is tensor.data.storage for other in self._states):
                raise Error(f"{tensor} or a view of it is state already: use that value")
            what = f"state{len(self._states)}"
            pattern = recorder.pattern(what, tensor.shape if shape is None else shape)
            Sizes().bind("the state tensor", pattern, tensor.shape)
            value = recorder.value(pattern, tensor.dtype)
            value._state = True
            recorder.origins[value], self._states[tensor.data] = tensor.data, value
            return value

    def host(self, function: Callable[..., Any], *args: Any) -> Any:
        """A symbol for `function(*args)`, which the host computes again when an argument changes.

        Arguments may be symbols, values (which arrive as arrays), plain values, and tuples and
        lists of these. Arrays and containers among them are copied now. If all are plain or
        weights, this is the function's result itself. Each run waits for a value that the device
        computes, and reads it back.
        """
        with self._context.session():
            recorder = self._edit()
            if not callable(function):
                raise Error(f"graph.host takes a function first, not {function!r}")
            args = recorder.on_host(args)
            if not symbols_in(args):
                return function(*args)
            name = getattr(function, "__name__", "host")
            return recorder.scope.apply(function, *args, text=f"{name}(...)")

    def tensor(self, source: Any, dtype: str, shape: Sequence[Any] | None = None) -> Value:
        """A small tensor whose elements are a symbol's value, or a tuple of symbols and numbers.

        `shape` tells what is known of the result: sizes, symbols, or None for any size.
        """
        with self._context.session():
            recorder = self._edit()
            formats.check_choice("dtype", dtype, formats.DTYPES)
            if not symbols_in(source):
                return recorder.weight(source, dtype)
            return recorder.computed(source, dtype, shape)

    def output(self, name: str, value: Value) -> None:
        """Have `run` return a value under this name."""
        with self._context.session():
            recorder = self._edit()
            _check_name("an output", name, self._outputs)
            self._outputs[name] = recorder.own(f"output `{name}`", value)

    def run(
        self,
        feeds: Feeds | None = None,
        *,
        on_device: bool | None = None,
        read: Mapping[str, Value] | None = None,
    ) -> dict[str, Any]:
        """Run at the feeds' shapes, and give the outputs. Later runs leave them untouched.

        Args:
            feeds: An array or a tensor for each input, and a number for each scalar.
            on_device: Give tensors, without waiting, rather than arrays. By default, if any feed
                is a tensor.
            read: More values to give, under these names.
        """
        feeds = {} if feeds is None else feeds
        with self._context.session():
            runner = self._reading(read) if read else self._runner or self._compile()
            results = runner.run(feeds, on_device)
            self._last_feeds = runner.keep(feeds)
            for name, shape in self._unflat.items():
                if runner.plan and not isinstance(results[name], Tensor):
                    results[name] = results[name].reshape(runner.plan.values.resolve(shape))
            if self._finish:
                self._finish(results)
            return results

    def resize(self, shapes: Feeds) -> None:
        """Get ready for a run without making one. A tuple stands for an input of that shape."""
        with self._context.session():
            runner = self._runner or self._compile()
            runner.resize(runner.stand_ins(shapes))

    def reserve(self, shapes: Feeds) -> None:
        """As `resize`, and make these sizes the upper bound: smaller ones allocate nothing."""
        with self._context.session():
            self._reserved = None
            runner = self._runner or self._compile()
            runner.reserve(feeds := runner.stand_ins(shapes))
            self._reserved = runner.snapshot(feeds)

    def plan(self) -> Records:
        """A record for each dispatch at the latest shapes, which prints as a table."""
        with self._context.session():
            return Records(record for plan in self._plans() for record in records(plan))

    def profile(self, feeds: Feeds | None = None) -> Profile:
        """Run one dispatch at a time, and time each on the GPU. By default, on the last feeds."""
        with self._context.session():
            runner = self._runner or self._compile()
            self._context.pipelines.background.wait()
            profile, tickets = Profile(), set()

            def launch(_: Runner, plan: Plan, ticket: object) -> None:
                if ticket not in tickets:
                    tickets.add(ticket)
                    seconds = [each for part in plan.programs.parts for each in part.profile()]
                    profile.extend(records(plan, seconds))

            runner.execute((self._last_feeds or {}) if feeds is None else feeds, launch)
            return profile

    def export(
        self,
        out: str | os.PathLike[str],
        *,
        to: str,
        name: str = "model",
        shapes: Feeds | Sequence[Feeds] = (),
        state: Mapping[str, Tensor] | None = None,
        profile: str | os.PathLike[str] | None = None,
        tuning: Sequence[str | os.PathLike[str]] | None = None,
    ) -> Any:
        """Write it as JavaScript or C++ with its weights: `sl.export`, with one method, `run`."""
        options = {"name": name, "state": state, "profile": profile, "tuning": tuning}
        return exporting.FACTORIES[-1]()(
            {"run": self}, out, to=to, shapes={"run": shapes}, **options
        )

    def close(self) -> None:
        """Free its memory, and the weights that no other graph uses. Dropping it does the same."""
        with self._context.lock:
            self._recorder = self._runner = self._reader = self._last_feeds = self._reserved = None
            self._states = {}
            self._hold.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Graph({self.inputs} -> {self._outputs})"

    def _record(
        self,
        library: Library,
        op: str,
        inputs: tuple[Any, ...],
        attrs: tuple[Any, ...],
        forced: Forced,
    ) -> tuple[Value, ...]:
        with self._context.session():
            return self._edit().call(library, op, inputs, attrs, forced)

    def calls(self) -> list[tuple[Request, int]]:
        """The calls that a run makes at the latest shapes, and how many times it makes each."""
        with self._context.session():
            return [
                (group.request.at(plan.values), count)
                for plan in self._plans()
                for group, count in Counter(task.group for task in plan.tasks).items()
            ]

    def _flat_input(
        self, name: str, shape: Sequence[Dimension], dtype: str
    ) -> tuple[Value, tuple[Any, ...]]:
        """An input past the device's ranks, which a value holds flat, and its sizes."""
        with self._context.session():
            recorder = self._edit()
            _check_name("an input", name, self._declared)
            sizes = tuple(recorder.pattern(f"`{name}.{i}`", [n])[0] for i, n in enumerate(shape))
            value = recorder.value((prod(sizes),), dtype)
            declared = DeclaredInput(name, value, recorder.scope.leaf(name), sizes)
            self._declared[name] = recorder.origins[value] = declared
            return value, sizes

    def _run_nested(self, feeds: Feeds, launch: Launch) -> dict[str, Any]:
        """Run within a pause of another graph, and give tensors."""
        runner, plan = (self._runner or self._compile()).execute(feeds, launch)
        return runner.results(plan, on_device=True)

    def _outlines(self) -> Iterator[Outline]:
        """Those of all its stages, and of the graphs that it may run between them."""
        for outline, pauses in self._open().stages(self._outputs):
            yield outline
            for body in (body for pause in pauses for body in pause.bodies):
                yield from body._outlines()

    def _open(self) -> Recorder:
        if self._recorder is None:
            raise Error("this graph is closed: build a new one")
        return self._recorder

    def _edit(self) -> Recorder:
        self._runner = self._reader = None
        return self._open()

    def _plans(self) -> list[Plan]:
        runner = self._runner or self._compile()
        return runner.plans() if isinstance(runner, Stages) else [self._current()]

    def _current(self) -> Plan:
        runner = self._runner or self._compile()
        if isinstance(runner, Stages):
            raise Error(IN_STAGES)
        if plan := runner.refresh():
            return plan
        shapes: dict[str, Any] = dict(self._last_feeds or {})
        for name, each in self._declared.items():
            if isinstance(each, DeclaredInput) and not symbols_in(each.pattern):
                shapes.setdefault(name, each.pattern)
            elif name not in shapes:
                raise Error(f"`{name}` is not known yet: call graph.run or graph.resize first")
        return runner.resize(runner.stand_ins(shapes))[0]

    def _compile(self) -> Runner | Stages:
        runner = self._new_runner(self._outputs)
        if self._reserved and self._reserved.keys() == self._declared.keys():
            runner.reserve(runner.stand_ins(self._reserved))
        self._runner = runner
        return runner

    def _reading(self, read: Mapping[str, Value]) -> Runner | Stages:
        recorder = self._open()
        if not isinstance(read, Mapping):
            raise Error("`read` maps names to values, as in {'hidden': value}")
        outputs = dict(self._outputs)
        for name, value in read.items():
            _check_name("an output", name, outputs)
            outputs[name] = recorder.own(f"`{name}`", value)
        if self._reader is None or freeze(self._reader[0]) != freeze(outputs):
            self._reader = outputs, self._new_runner(outputs)
        return self._reader[1]

    def _new_runner(self, outputs: Mapping[str, Value]) -> Runner | Stages:
        recorder, context = self._open(), self._context
        stages = recorder.stages(outputs)
        largest = max(stages, key=lambda stage: len(stage.outline.nodes))
        if not outputs and not largest.outline.nodes:
            raise Error("the graph computes nothing: name a result with graph.output(name, value)")
        states = {tensor: value.shape for tensor, value in self._states.items()}
        learns = [pause.result for stage in stages for pause in stage.pauses]
        runners = []
        for stage in stages:
            # Weights that were let go before their stage is planned would be uploaded twice.
            unplanned = recorder.unplanned if stage is largest else Hold()
            planner = Planner(context, stage.outline, self._hold, unplanned, self._budget)
            runners.append(
                Runner(self._device, stage.outline, self._declared, states, planner, learns)
            )
        return Stages(self._device, stages, runners) if learns else runners[0]


def _check_name(what: str, name: object, taken: Mapping[str, object]) -> None:
    if not isinstance(name, str):
        raise Error(f"the name of {what} must be a string, not {name!r:.60}")
    if name in taken:
        raise Error(f"the graph already has {what} `{name}`: choose another name")
