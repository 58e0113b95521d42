"""A backend that adds the probe to its pipelines, and the trial that tells if one is needed."""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from shaderloom.runtime.backends.protocol import (
    Backend,
    Command,
    Pipeline,
    PipelineSource,
    Program,
    Resizable,
    Slot,
)
from shaderloom.runtime.errors import DriverLimit
from shaderloom.runtime.faults import Faults, Reporter

from . import spirv, wgsl

#: More than one, with room for any that a compiler peels off the loop.
_PROBE_TURNS = 16
_TRIAL_TURNS = 1 << 17
_LANGUAGES = {"vulkan": spirv, "wgpu": wgsl}


def ends_a_long_loop(backend: Backend) -> bool:
    """Run the probe alone, with many turns."""
    empty = PipelineSource(
        label="a trial of long loops",
        key=0,
        code=_LANGUAGES[backend.info.backend].EMPTY,
        slots=(),
        params_binding=None,
        params_bytes=0,
        constants=(),
        workgroup=(1, 1, 1),
        requires=frozenset(),
    )
    pipeline = backend.create_pipeline(_probed(backend, empty, _TRIAL_TURNS))
    flags = backend.create_buffer(16)
    try:
        backend.write(flags, np.zeros(16, np.uint8))
        backend.dispatch(Command(pipeline, (flags,), b"", (1, 1, 1)))
        return bool(backend.read(flags, 4).any())
    finally:
        backend.destroy(flags)


def _probed(backend: Backend, source: PipelineSource, turns: int) -> PipelineSource:
    """The source with the probe, whose flags are its last slot."""
    binding = 1 + max([source.params_binding or 0, *(slot.binding for slot in source.slots)])
    code = _LANGUAGES[backend.info.backend].add_probe(source.code, binding, turns)
    flags = Slot(binding, texture=False, writable=True, dtype="i32")
    return replace(source, code=code, slots=(*source.slots, flags))


class ProbingBackend:
    """All that it does not define is the real backend's."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.faults = Faults(cast(Backend, self))
        self._reporters = weakref.WeakKeyDictionary[Pipeline, Reporter]()
        self._message = (
            f"the driver, {backend.info.driver}, ended this kernel's loops early, so its results "
            "are wrong. Old releases of Mesa's software driver give a thread 65,535 turns in all. "
            "Use a GPU, or a newer lavapipe: install conda-forge's mesa-lavapipe, and name its "
            "lvp_icd JSON file in VK_DRIVER_FILES."
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def create_pipeline(self, source: PipelineSource) -> Pipeline:
        backend = self._backend
        if not _LANGUAGES[backend.info.backend].has_loop(source.code):
            return backend.create_pipeline(source)
        reporter = self.faults.reporter(source.label, (self._message,), DriverLimit)
        pipeline = backend.create_pipeline(_probed(backend, source, _PROBE_TURNS))
        self._reporters[pipeline] = reporter
        return pipeline

    def dispatch(self, command: Command) -> None:
        if reporter := self._reporters.get(command.pipeline):
            self.faults.arm(reporter)
        self._backend.dispatch(self._with_flags(command))

    def record(self, commands: Sequence[Command], *, resizable: Resizable) -> Program:
        commands = [self._with_flags(command) for command in commands]
        return self.faults.watch(self._backend.record(commands, resizable=resizable), commands)

    def _with_flags(self, command: Command) -> Command:
        if reporter := self._reporters.get(command.pipeline):
            return command._replace(resources=(*command.resources, reporter.flags.buffer))
        return command
