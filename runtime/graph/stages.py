"""Running a graph in stages: a runner for each, and the host's work between them.

A stage's outputs stay where they are, and a later stage copies in those that it takes. What the
host learns in a pause reaches later stages as a symbol's value, so it resizes them as a feed would.
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from shaderloom.runtime import formats
from shaderloom.runtime.device import Device, Tensor
from shaderloom.runtime.dispatch.encoder import run_all
from shaderloom.runtime.errors import Error
from shaderloom.runtime.interrupts import to_completion
from shaderloom.runtime.tensors.data import TensorData

from .lowering import Outline
from .nodes import Value
from .pauses import Pause
from .plan import Plan
from .runner import Fed, Launch, Runner
from .symbols import Symbol

Feeds = Mapping[str, Any]


class Stage(NamedTuple):
    outline: Outline
    pauses: Sequence[Pause]


def handle(value: Value) -> str:
    """The name under which a value passes between stages. No input of the user's has it."""
    return f"\0{id(value)}"


class Stages:
    """It stands in for a `Runner`. Only the first stage can be made ready without a run."""

    def __init__(self, device: Device, stages: Sequence[Stage], runners: Sequence[Runner]) -> None:
        self._device, self._runners = device, runners
        self._pauses = [stage.pauses for stage in stages]
        self._updates = any(runner.updates for runner in runners)
        self._ran: list[Runner] = []  # in the last run, those of nested graphs too
        self.stand_ins, self.snapshot = runners[0].stand_ins, runners[0].snapshot

    @property
    def plan(self) -> Plan | None:
        """The one that gives the outputs."""
        return self._runners[-1].plan

    def run(self, feeds: Feeds, on_device: bool | None) -> dict[str, Any]:
        runner, plan = self.execute(feeds, _queue)
        if on_device is None:
            on_device = Tensor in map(type, feeds.values())
        return runner.results(plan, on_device)

    def execute(self, feeds: Feeds, launch: Launch) -> tuple[Runner, Plan]:
        run, self._ran = _Run(self._device, feeds, launch), []
        steps: deque[Callable[[], None]] = deque()
        for runner, pauses in zip(self._runners, self._pauses, strict=True):
            steps += [partial(run.load, runner), partial(run.start, runner, object())]
            steps += [partial(run.pause, pause) for pause in pauses]
        if self._updates:  # of which Ctrl-C must leave all done, or none
            to_completion(_drain, steps)
        else:
            _drain(steps)
        self._ran = list(run.ran)
        return self._runners[-1], run.plan

    def resize(self, feeds: Feeds) -> None:
        self._ran = []
        self._runners[0].resize(feeds)

    def reserve(self, feeds: Feeds) -> None:
        self._ran = []
        self._runners[0].reserve(feeds)

    def keep(self, feeds: Feeds) -> Feeds:
        for runner in self._runners:
            feeds = runner.keep(feeds)
        return feeds

    def plans(self) -> list[Plan]:
        if not self._ran:
            raise Error("this graph's plan depends on its data: call graph.run first")
        return [plan for runner in self._ran if (plan := runner.refresh())]


class _Run:
    """One run. Each of its steps is safe to repeat, until the next has begun."""

    plan: Plan  # of the latest stage

    def __init__(self, device: Device, feeds: Feeds, launch: Launch) -> None:
        self._device, self._feeds, self._launch = device, feeds, launch
        self._learned: dict[Symbol, Any] = {}
        self._held: Fed = {}
        self.ran: dict[Runner, None] = {}

    def load(self, runner: Runner) -> None:
        self.plan, _ = runner.load(self._feeds, self._learned or None, self._held)

    def start(self, runner: Runner, ticket: object) -> None:
        self.launch(runner, plan := self.plan, ticket)
        for name, place in plan.outputs.items():
            form = formats.plain(plan.output_forms[name])
            self._held[name] = Tensor(self._device, TensorData(form, place.storage))

    def launch(self, runner: Runner, plan: Plan, ticket: object) -> None:
        self.ran[runner] = None
        self._launch(runner, plan, ticket)

    def pause(self, pause: Pause) -> None:
        args = [
            self._held[handle(arg)] if isinstance(arg, Value) else self.plan.values.resolve(arg)
            for arg in pause.args
        ]
        if pause.function is None:
            array = args[0].numpy() if isinstance(args[0], Tensor) else args[0].copy()
            array.flags.writeable = False
            self._learned[pause.result] = array
            return
        results = pause.function(self.launch, *args)
        self._held.update(zip(map(handle, pause.outputs), results, strict=True))
        self._learned[pause.result] = tuple(result.shape for result in results)


def _queue(runner: Runner, plan: Plan, ticket: object) -> None:
    run_all(plan.programs.parts, ticket)


def _drain(steps: deque[Callable[[], None]]) -> None:
    while steps:
        steps[0]()
        steps.popleft()
