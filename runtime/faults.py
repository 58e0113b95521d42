"""Faults: broken preconditions that kernels report, raised at the next read-back.

An op that declares faults has one small buffer on the device, with a word for each. Queuing a
kernel that binds the buffer arms it. A read-back brings the armed buffers along, so a correct run
waits no more often, and a device with nothing armed does no work here.

Calls that have labels, as those of a model's nodes do, take turns at a few more such buffers. So
the buffer that is set tells which call it was, or at least narrows them down.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import compress

import numpy as np

from .backends.protocol import Backend, Bytes, Command, Flags, Program, Resource, Span
from .errors import DriverLimit, Error, Fault

#: The scratch tensor in which a variant with faults sets their flags.
FLAGS = "faults"
#: How many buffers an op's labelled calls share. On wgpu, each adds a copy to the next read-back.
SLOTS = 8
_NAMED = 8  # the most labels in a message

#: What an error calls the parts of a model that a kernel computes.
Labels = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Reporter:
    """The flags of one op, and the error that each of their words stands for."""

    flags: Flags
    messages: tuple[str, ...]
    error: type[Error]


class Faults:
    """Its caller holds the device's lock."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._reporters: dict[tuple[str, tuple[str, ...], int | None], Reporter] = {}
        self._by_buffer: dict[Resource, Reporter] = {}
        self._armed: dict[Reporter, set[threading.Thread]] = {}  # and who armed each
        self._labels: dict[tuple[Reporter, Labels], None] = {}  # of the armed calls that have any
        self._armings = 0
        # Faults that were found, and that a thread has yet to hear of.
        self._unheard: dict[threading.Thread, dict[str, type[Error]]] = {}

    def reporter(
        self,
        op: str,
        messages: tuple[str, ...],
        error: type[Error] = Fault,
        turn: int | None = None,
    ) -> Reporter:
        """`turn` is a labelled call's place among those of its op."""
        key = op, messages, None if turn is None else turn % SLOTS
        if (reporter := self._reporters.get(key)) is None:
            flags = self._backend.create_flags(-(-len(messages) // 4) * 16)
            reporter = Reporter(flags, tuple(f"{op}: {message}" for message in messages), error)
            self._clear(reporter)
            self._by_buffer[flags.buffer] = reporter
            self._reporters[key] = reporter
        return reporter

    def arm(self, reporter: Reporter, labels: Labels = ()) -> None:
        """Call this before queuing a kernel that binds the reporter's buffer."""
        self._armings += 1
        self._armed.setdefault(reporter, set()).add(threading.current_thread())
        if labels:
            self._labels[reporter, labels] = None

    def report(self, message: str) -> None:
        """Have this thread's next read-back raise a fault that the host has found."""
        self._unheard.setdefault(threading.current_thread(), {})[message] = Fault

    def watch(
        self, program: Program, commands: Sequence[Command], labels: Sequence[Labels] = ()
    ) -> Program:
        """The program of these commands, made to arm the flags that they bind at each run."""
        if not self._by_buffer:
            return program
        reporters: dict[Reporter, Labels] = {}
        for command, own in zip(commands, labels or [()] * len(commands), strict=True):
            for reporter in filter(None, map(self._by_buffer.get, command.resources)):
                reporters[reporter] = reporters.get(reporter, ()) + own
        return _WatchedProgram(program, self.arm, reporters) if reporters else program

    def read_all(self, spans: Sequence[Span]) -> list[Bytes]:
        """Read as the backend does, or raise the faults of the work that was queued before."""
        if not self._armed and not self._unheard:
            return self._backend.read_all(spans)
        arrays = self._backend.read_all(spans, [each.flags for each in self._armed])
        self._collect()
        self._raise()
        return arrays

    def check(self) -> None:
        """Raise the faults of the work queued so far. It waits only if that work can fault."""
        if self._armed:
            self.read_all([Span(next(iter(self._armed)).flags.buffer, 4)])
        elif self._unheard:
            self._raise()

    @contextmanager
    def confirmed(self) -> Iterator[None]:
        """Surrounds work whose result is to be cached, and raises at once if it faults."""
        before = self._armings
        yield
        if self._armings != before:
            self.check()

    def discard(self) -> None:
        """Forget the faults of work whose results nobody reads, unless the driver cut it short."""
        with suppress(Fault):
            self.check()

    def _collect(self) -> None:
        """Note the flags that are set before clearing them, so that an interrupt loses none.

        A flag does not tell whose call set it, and threads may pass tensors to each other. So the
        reader hears of a fault, and so does every thread that queued the op.
        """
        faulted = [reporter for reporter in self._armed if any(reporter.flags.host)]
        found: dict[str, list[Reporter]] = {}
        for reporter in faulted:
            for text in compress(reporter.messages, reporter.flags.host.cast("I")):
                found.setdefault(text, []).append(reporter)
        for text, reporters in found.items():
            message = text + self._places(reporters)
            for thread in {threading.current_thread()}.union(
                *map(self._armed.__getitem__, reporters)
            ):
                self._unheard.setdefault(thread, {})[message] = reporters[0].error
        for reporter in faulted:
            self._clear(reporter)
        self._armed, self._labels = {}, {}

    def _places(self, reporters: Sequence[Reporter]) -> str:
        """The end of a message: the labelled calls that may have set these flags."""
        each = [
            [label for armed, labels in self._labels if armed is reporter for label in labels]
            for reporter in reporters
        ]
        names = list(dict.fromkeys(label for labels in each for label in labels))
        doubt = "one or more of " if any(len(set(labels)) > 1 for labels in each) else ""
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        return f" (at {doubt}{', '.join(names[:_NAMED])}{more})" if names else ""

    def _raise(self) -> None:
        if not self._unheard:
            return
        own = self._unheard.get(thread := threading.current_thread(), {})
        others = {t: f for t, f in self._unheard.items() if t is not thread and t.is_alive()}
        # A kernel that was cut short may have caused the other faults.
        error = DriverLimit if DriverLimit in own.values() else Fault
        try:
            if own:
                raise error("\n".join(own))
        finally:  # last, so that an interrupt before the raise leaves the fault to be heard
            self._unheard = others

    def _clear(self, reporter: Reporter) -> None:
        buffer, host = reporter.flags
        self._backend.write(buffer, np.zeros(len(host), np.uint8))


class _WatchedProgram:
    def __init__(
        self,
        program: Program,
        arm: Callable[[Reporter, Labels], None],
        reporters: Mapping[Reporter, Labels],
    ) -> None:
        self._program, self._arm, self._reporters = program, arm, reporters
        self.update, self.update_all = program.update, program.update_all
        self.destroy = program.destroy

    def run(self, ticket: object = None) -> None:
        self._armed().run(ticket)

    def profile(self) -> list[float]:
        return self._armed().profile()

    def time(self) -> float:
        return self._armed().time()

    def _armed(self) -> Program:
        for reporter, labels in self._reporters.items():
            self._arm(reporter, labels)
        return self._program
