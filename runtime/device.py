"""An open GPU, with its memory, pipelines and dispatcher."""

import os
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

import numpy.typing as npt

from . import formats
from .backends import FORKED, open_backend
from .backends.protocol import DeviceInfo
from .dispatch.dispatcher import Dispatcher
from .dispatch.eager import Eager
from .dispatch.pipelines import Pipelines
from .errors import Error
from .registry_v1 import Library
from .tensors.memory import Memory
from .tensors.tensor import Tensor, check_bound
from .tensors.weights import Weights
from .tuning import Where, folder_of, open_table


@dataclass(frozen=True)
class Stats:
    """A device's counts at one moment."""

    encodes: int  # dispatches encoded so far; a graph's count when it records them
    allocations: int  # buffers and textures handed out so far
    pipelines: int  # built so far
    live_bytes: int  # held now
    weight_bytes: int  # held now for graphs' weights and what is computed from them alone


class Device:
    """A GPU, through Vulkan or wgpu. Threads may share it.

    Args:
        backend: "vulkan" or "wgpu". The best available one by default.
        adapter: An index or part of a name, as `shaderloom doctor` lists them.
        libraries: Generated packages whose `extends` kernels join the built-in ops.
        tuning: The folder of tuning tables, or False to use none. By default, the one that
            `SHADERLOOM_TUNING` names, or else one in the cache.
        validate: Turn on the driver's validation. What it finds is raised by `wait` and `close`.
    """

    def __init__(
        self,
        backend: str | None = None,
        *,
        adapter: int | str | None = None,
        libraries: Sequence[ModuleType] = (),
        tuning: Where = None,
        validate: bool = False,
    ) -> None:
        from shaderloom.generated import LIBRARY

        if isinstance(libraries, ModuleType | str):
            raise Error("`libraries` takes a list of generated packages: `libraries=[my_kernels]`")
        extensions = [_library_of(package) for package in libraries]
        self._tuning = folder_of(tuning)
        self._backend = open_backend(backend, adapter=adapter, validate=validate)
        self._lock = threading.RLock()
        self._process: int | None = os.getpid()  # None once closed
        self._encodes = 0
        self._memory = Memory(self._backend)
        self._pipelines = Pipelines(self._backend)
        self._dispatcher = Dispatcher(self._backend.info, LIBRARY, extensions)
        self._dispatcher.table = open_table(self._tuning, self._backend.info)
        self._eager = Eager(self)
        self._weights = Weights(self)

    @property
    def info(self) -> DeviceInfo:
        """The device's name, features and limits."""
        return self._backend.info

    @property
    def stats(self) -> Stats:
        with self._session():
            memory, weights, pipelines = self._memory, self._weights.nbytes, len(self._pipelines)
            return Stats(self._encodes, memory.allocations, pipelines, memory.live_bytes, weights)

    def tensor(
        self,
        data: npt.ArrayLike,
        *,
        dtype: str | None = None,
        layout: str = "row_major",
        max_shape: Sequence[int] | None = None,
    ) -> Tensor:
        """Copy an array to the device.

        By default floats become f32, unless they are f16, and integers become i32. A value that
        does not fit is an error. With `max_shape`, the tensor has room to be resized up to that.
        """
        formats.check_choice("layout", layout, formats.LAYOUTS)
        array, dtype = formats.as_array(data, dtype)
        most = array.shape
        if max_shape is not None:
            check_bound(array.shape, most := formats.as_shape(max_shape))
        room = formats.settle(most, dtype, layout, self.info)
        form = formats.Form(array.shape, dtype, room.layout)
        with self._session():
            storage = self._memory.allocate(room)
            self._memory.write(storage, array, form)
        tensor = Tensor(self, form, storage)
        tensor._max_shape = None if max_shape is None else most
        return tensor

    def wait(self) -> None:
        """Return once everything queued is done."""
        with self._session():
            self._memory.collect()
            self._backend.wait()
            self._report()

    def close(self) -> None:
        """Free the device and all that is on it. Harmless when repeated."""
        if self._process == os.getpid():
            with self._lock:
                self._process = None
                self._backend.close()
                self._report()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __del__(self) -> None:
        if getattr(self, "_process", None) == os.getpid():
            self._backend.close()

    def __repr__(self) -> str:
        return f"Device({self.info.backend!r}, {self.info.name!r})"

    def _session(self) -> AbstractContextManager[Any]:
        """Hold this while using the backend."""
        if self._process != os.getpid():
            if self._process is None:
                raise Error("this device is closed: open a new sl.Device")
            raise Error(FORKED)
        return self._lock

    def _report(self) -> None:
        if messages := self._backend.messages:
            text = "\n".join(messages[:10])
            messages.clear()
            raise Error(f"validation failed on {self.info.name}:\n{text}")


def _library_of(package: ModuleType) -> Library:
    library = getattr(package, "LIBRARY", None)
    if not isinstance(library, Library):
        raise Error(f"{package!r} is not a generated package: import it, and pass the module")
    return library
