"""Turning a choice's dispatches into commands, and handing those to the backend."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Protocol

from shaderloom.runtime.backends.protocol import (
    Backend,
    Command,
    Pipeline,
    Program,
    Resizable,
    Resource,
)
from shaderloom.runtime.errors import Error
from shaderloom.runtime.faults import FLAGS, Labels
from shaderloom.runtime.interrupts import to_completion
from shaderloom.runtime.tensors.memory import Memory, Storage

from .launches import Choice, Dispatch, texture_type
from .operands import bound_to
from .pipelines import Pipelines
from .work import SUBMISSION_BUDGET


class Stored(Protocol):
    @property
    def storage(self) -> Storage: ...


def run_all(programs: Sequence[Program], ticket: object) -> None:
    """Run programs in turn. Repeating the call with its ticket queues only what was left out."""
    for program in programs:
        program.run(ticket)


class Encoder:
    """Eager calls, graphs and tools share it. Its caller holds the device's lock."""

    def __init__(self, backend: Backend, memory: Memory, pipelines: Pipelines) -> None:
        self._backend, self._memory, self._pipelines = backend, memory, pipelines
        self.faults = memory.faults
        self.encodes = 0
        self._spent = 0  # at least the cost of the dispatches in the backend's batch

    def command(
        self,
        choice: Choice,
        dispatch: Dispatch,
        bound: Mapping[str, Any],
        *,
        barrier: bool = True,
        hurry: bool = False,
        turn: int | None = None,
        pipeline: Pipeline | None = None,
    ) -> Command:
        """One dispatch of a choice. `bound` gives each name a `Stored`, a list of them, or None.

        A labelled call's `turn` picks the flags in which it reports faults. `pipeline` is the
        dispatch's own, if the caller has it already.
        """
        resources = self._resources(choice, dispatch, bound, turn)
        pipeline = pipeline or self._pipelines.get(choice, dispatch, hurry=hurry)
        return Command(pipeline, resources, dispatch.params, dispatch.grid, barrier)

    def dispatch(self, command: Command, cost: int = 1) -> None:
        """Queue a command, in a new submission if its cost would take this one past the budget."""
        self._spent += cost
        if self._spent > SUBMISSION_BUDGET:
            self._backend.submit()
            self._spent = cost
        self._backend.dispatch(command)
        self.encodes += 1

    def dispatch_together(self, commands: Sequence[Command]) -> None:
        """Queue commands that update a tensor between them: Ctrl-C leaves all done, or none."""
        with ExitStack() as cleanup:
            programs = [self.record([command], resizable=False) for command in commands]
            for program in programs:
                cleanup.callback(program.destroy)
            to_completion(run_all, programs, object())

    def record(
        self, commands: Sequence[Command], *, resizable: Resizable, labels: Sequence[Labels] = ()
    ) -> Program:
        program = self._backend.record(commands, resizable=resizable)
        self.encodes += len(commands)
        return self.faults.watch(program, commands, labels)

    def _resources(
        self, choice: Choice, dispatch: Dispatch, bound: Mapping[str, Any], turn: int | None
    ) -> tuple[Resource, ...]:
        resources = []
        for binding in dispatch.step.bindings:
            stored: Stored | None = bound_to(dispatch, bound.get(binding.operand), binding.item)
            if stored is None and binding.operand == FLAGS and choice.variant.faults:
                reporter = self.faults.reporter(
                    choice.call.op.name, choice.variant.faults, turn=turn
                )
                self.faults.arm(reporter)
                resources.append(reporter.flags.buffer)
                continue
            if stored is None:
                resources.append(self._memory.placeholder(texture_type(choice.variant, binding)))
                continue
            resources.append(stored.storage.resource)
            if binding.writable:
                stored.storage.derived.clear()
        for binding, resource in zip(dispatch.step.bindings, resources, strict=True):
            if binding.writable and resources.count(resource) > 1:
                raise Error(
                    f"{choice.call}: `{binding.operand}` is updated in place, "
                    "so its tensor cannot be another operand too"
                )
        return tuple(resources)
