"""The working parts of an open device, which tensors, graphs and tools share."""

import os
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from . import loop_limit
from .backends import FORKED
from .backends.clocks import ClockHold
from .backends.protocol import Backend
from .debugging import Debugger
from .dispatch.dispatcher import Dispatcher
from .dispatch.eager import Eager
from .dispatch.encoder import Encoder
from .dispatch.pipelines import Pipelines
from .errors import Error
from .registry_v1 import Library
from .tensors.memory import Memory
from .tuning.folders import COSTS, TABLE, find_tables
from .weights import Weights


class Context:
    """Each part is built on those before it. None is thread-safe: use them in a `session`."""

    def __init__(
        self,
        backend: Backend,
        builtin: Library,
        extensions: Sequence[Library],
        tuning_folder: Path | None,
        clocks: ClockHold | None = None,
        debugger: Debugger | None = None,
    ) -> None:
        backend, self.faults = loop_limit.guarded(backend)
        self.debugger = debugger
        if debugger:
            backend = debugger.attach(backend, self.faults)
        self.backend, self.info = backend, backend.info
        self._clocks = clocks
        self.lock = threading.RLock()
        self._process: int | None = os.getpid()  # None once closed
        self.memory = Memory(backend, self.faults)
        self.pipelines = Pipelines(backend, owner=self)
        self.encoder = Encoder(backend, self.memory, self.pipelines)
        self.dispatcher = Dispatcher(self.info, builtin, extensions)
        self.dispatcher.watch = debugger.watch if debugger else None
        self.eager = Eager(self.dispatcher, self.memory, self.encoder)
        self.weights = Weights(self.memory, self.eager, self.pipelines)
        self.tuning_folder = tuning_folder
        self.load_tuning()

    def session(self) -> AbstractContextManager[Any]:
        """The device's lock, provided that the device is open in this process."""
        if self._process != os.getpid():
            if self._process is None:
                raise Error("this device is closed: open a new sl.Device")
            raise Error(FORKED)
        return self.lock

    def load_tuning(self) -> None:
        """Read the device's table and fitted costs, and have every choice made again."""
        found = find_tables(self.tuning_folder, self.info) if self.tuning_folder else {}
        # A device with neither starts faster without these imports.
        if TABLE in found:
            from .tuning.table import Table

            self.dispatcher.table = Table.open(found[TABLE], self.info)
        if COSTS in found:
            from .tuning.fits import Fits

            self.dispatcher.fitted = Fits.open(found[COSTS], self.info)
        self.dispatcher.forget()

    def wait_for_clocks(self) -> None:
        """Call this before timing. A card's clocks are held only a moment after it is opened."""
        if self._clocks:
            self._clocks.wait()

    def wait(self, *, pipelines: bool = False) -> None:
        with self.session():
            if pipelines:
                self.pipelines.background.wait()
            self.memory.collect()
            self.faults.check()
            self.backend.wait()
            self._report()

    def close(self) -> None:
        if self._process == os.getpid():
            with self.lock:
                self._process = self._clocks = None
                self.pipelines.background.close()
                self.backend.close()
                self._report()

    def __del__(self) -> None:
        if getattr(self, "_process", None) == os.getpid():
            self.backend.close()

    def _report(self) -> None:
        if messages := self.backend.messages:
            text = "\n".join(messages[:10])
            messages.clear()
            raise Error(f"validation failed on {self.info.name}:\n{text}")
