"""A backend that gives each command a buffer of records, waits, and tells what that holds."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from shaderloom.codegen.instrument import printing, records
from shaderloom.codegen.instrument.records import Record
from shaderloom.codegen.instrument.written import Watched
from shaderloom.runtime.backends.protocol import (
    Backend,
    Command,
    Pipeline,
    PipelineSource,
    Program,
    Resizable,
    Resource,
)
from shaderloom.runtime.faults import Faults

Instrument = Callable[[PipelineSource], tuple[PipelineSource, Watched] | None]

_HEAD_BYTES = 4 * records.HEAD_WORDS
_MOST_STRAYS = 3  # places, for each dispatch


class _Log(NamedTuple):
    label: str
    shader: Watched
    buffer: Resource


class RecordingBackend:
    """All that it does not define is the real backend's. A stray access is raised as a fault is."""

    def __init__(self, backend: Backend, faults: Faults, instrument: Instrument) -> None:
        self._backend, self._faults, self._instrument = backend, faults, instrument
        self._shaders = WeakKeyDictionary[Pipeline, Watched]()
        self._logs: dict[Watched, _Log] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def create_pipeline(self, source: PipelineSource) -> Pipeline:
        if (found := self._instrument(source)) is None:
            return self._backend.create_pipeline(source)
        pipeline = self._backend.create_pipeline(found[0])
        self._shaders[pipeline] = found[1]
        return pipeline

    def dispatch(self, command: Command) -> None:
        log = self._log(command)
        self._backend.dispatch(_logging(command, log))
        self._tell([log] if log else [])

    def record(self, commands: Sequence[Command], *, resizable: Resizable) -> Program:
        """A command that prints has a buffer to itself, so that its lines come in their turn."""
        logs = [self._log(command) for command in commands]
        own = {n: self._new_log(*log[:2]) for n, log in enumerate(logs) if log and _prints(log)}
        logs = [own.get(n, log) for n, log in enumerate(logs)]
        program = self._backend.record(list(map(_logging, commands, logs)), resizable=resizable)

        def destroy() -> None:
            program.destroy()
            while own:
                self._backend.destroy(own.popitem()[1].buffer)

        told = list(dict.fromkeys(filter(None, logs)))
        return _TellingProgram(program, lambda: self._tell(told), destroy)

    def _log(self, command: Command) -> _Log | None:
        if (shader := self._shaders.get(command.pipeline)) is None:
            return None
        if shader not in self._logs:
            self._logs[shader] = self._new_log(command.pipeline.source.label, shader)
        return self._logs[shader]

    def _new_log(self, label: str, shader: Watched) -> _Log:
        buffer = self._backend.create_buffer(records.BYTES)
        self._backend.write(buffer, np.zeros(_HEAD_BYTES, np.uint8))
        return _Log(label, shader, buffer)

    def _tell(self, logs: Sequence[_Log]) -> None:
        for log in logs:
            if not self._backend.read(log.buffer, 4).any():
                continue
            data = self._backend.read(log.buffer, records.BYTES)
            self._backend.write(log.buffer, np.zeros(_HEAD_BYTES, np.uint8))
            found, dropped = records.decode(data, log.shader.sites)
            for message in _strays(log, found):
                self._faults.report(message)
            for record, text in printing.lines(found):
                place = log.shader.place(record.site.line, record.site) or log.label
                print(f"{place} [{_thread(record)}] {text}")
            if dropped and _prints(log):
                room = f"a dispatch has room for {records.CAPACITY}"
                print(f"{log.label}: {dropped} more records were lost, as {room}")


def _prints(log: _Log) -> bool:
    return any(site.kind == printing.KIND for site in log.shader.sites)


def _logging(command: Command, log: _Log | None) -> Command:
    """Commands that share a buffer must not overlap."""
    resources = (*command.resources, log.buffer) if log else command.resources
    return command._replace(resources=resources, barrier=True)


def _thread(record: Record) -> str:
    return f"group {','.join(map(str, record.group))} thread {record.local_index}"


def _strays(log: _Log, found: list[Record]) -> Iterator[str]:
    """For each line that strayed, what its first thread did."""
    groups: dict[object, list[Record]] = {}
    for record in found:
        if record.site.kind == "bounds":
            groups.setdefault((record.site, record.line), []).append(record)
    for first, *others in list(groups.values())[:_MOST_STRAYS]:
        place = log.shader.place(first.line) or f"{log.label}, line {first.line}"
        action, comma, unit = first.site.label.partition(", at ")
        indices = ", ".join(str(np.uint32(value).view(np.int32)) for value in first.values)
        where = f" at {unit if comma else 'index'} {indices}" if indices else ""
        more = f", and {len(others)} more" if others else ""
        yield (
            f"{place}: it {action} out of bounds{where} [{_thread(first)}{more}]\n"
            f"    {log.shader.excerpt(first.line)}\n"
            f"  in {log.label}\n"
            "  fix: guard the access, or clamp its index"
        )


class _TellingProgram:
    def __init__(
        self, program: Program, tell: Callable[[], None], destroy: Callable[[], None]
    ) -> None:
        self._program, self._tell, self.destroy = program, tell, destroy
        self.update, self.update_all = program.update, program.update_all

    def run(self, ticket: object = None) -> None:
        self._program.run(ticket)
        self._tell()

    def profile(self) -> list[float]:
        seconds = self._program.profile()
        self._tell()
        return seconds

    def time(self) -> float:
        seconds = self._program.time()
        self._tell()
        return seconds

    def __getattr__(self, name: str) -> Any:
        return getattr(self._program, name)
