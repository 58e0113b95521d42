"""The backend protocol, put together from the parts beside this file."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any, cast

from shaderloom.runtime.backends import protocol
from shaderloom.runtime.backends.protocol import Bytes, Command, Extent, Flags, PipelineSource, Span
from shaderloom.runtime.errors import Error

from .api import lib
from .device import Device
from .eager import Eager
from .instance import Instance, shared_instance
from .pipeline_cache import PipelineCache
from .pipelines import Pipeline, Pipelines
from .program import Program
from .queue import Queue
from .resources import Resource, Resources
from .transfers import Transfers


class VulkanBackend:
    """An open Vulkan device. `protocol.Backend` says what each method does."""

    def __init__(self, index: int, *, validate: bool) -> None:
        self._closed = False
        self.messages: list[str] = []
        instance = shared_instance()
        with ExitStack() as cleanup:
            if validate:
                instance = Instance(validate=True)
                cleanup.callback(instance.close)
                self.messages = instance.messages
            if not 0 <= index < len(instance.adapters):
                names = (f"{i} ({each.info.name})" for i, each in enumerate(instance.adapters))
                raise Error(f"Vulkan: there is no adapter {index}. Use {' or '.join(names)}.")
            self.info = instance.adapters[index].info
            self._device = device = Device(instance.adapters[index], robust=validate)
            cleanup.callback(device.close)
            instance.require_current_layer()
            cache = PipelineCache(device)
            cleanup.callback(cache.close)
            self._queue = Queue(device)
            self._pipelines = Pipelines(device, cache, self._queue)
            cleanup.callback(self._pipelines.close)
            self._resources = Resources(device, self._queue)
            cleanup.callback(self._resources.close)
            cleanup.callback(self._queue.close)  # first, as it still has resources to free
            self._transfers = Transfers(self._queue, self._resources)
            cleanup.callback(self._transfers.results.clear)
            self._eager = Eager(device, self._queue, self._resources)
            self._cleanup = cleanup.pop_all()

    def create_buffer(self, nbytes: int) -> Resource:
        self._device.ensure_usable()
        return self._resources.storage_buffer(nbytes)

    def create_texture(self, extent: Extent, dtype: str, dimensions: int = 3) -> Resource:
        self._device.ensure_usable()
        return self._resources.texture(extent, dtype, dimensions)

    def create_flags(self, nbytes: int) -> Flags:
        self._device.ensure_usable()
        buffer = self._resources.host_storage_buffer(nbytes)
        return Flags(buffer, buffer.mapped().data)

    def destroy(self, resource: protocol.Resource) -> None:
        # Finalizers call this, so it is quiet on a lost or closed device: `close` frees all.
        if not self._device.failure:
            self._resources.destroy(cast(Resource, resource))

    def write(
        self,
        resource: protocol.Resource,
        data: Bytes,
        extent: Extent | None = None,
        offset: int = 0,
    ) -> None:
        self._device.ensure_usable()
        self._transfers.write(cast(Resource, resource), data.reshape(-1), extent, offset)

    def read(
        self,
        resource: protocol.Resource,
        nbytes: int,
        extent: Extent | None = None,
        offset: int = 0,
    ) -> Bytes:
        return self.read_all([Span(resource, nbytes, extent, offset)])[0]

    def read_all(self, spans: Sequence[Span], flags: Sequence[Flags] = ()) -> list[Bytes]:
        """Flags need no copy: they are mapped, and every read's barrier shows them to the host."""
        self._device.ensure_usable()
        return self._transfers.read(spans)

    def copy(
        self,
        source: protocol.Resource,
        target: protocol.Resource,
        nbytes: int,
        extent: Extent | None,
    ) -> None:
        self._device.ensure_usable()
        self._transfers.copy(cast(Resource, source), cast(Resource, target), nbytes, extent)

    def create_pipeline(self, source: PipelineSource) -> Pipeline:
        self._device.ensure_usable()
        return self._pipelines.create(source)

    def release_pipelines(self) -> None:
        self._pipelines.destroy_dropped()

    def dispatch(self, command: Command) -> None:
        self._device.ensure_usable()
        fields: Any = command  # its pipeline and resources are this backend's own
        self._eager.dispatch(*fields)

    def record(self, commands: Sequence[Command], *, resizable: protocol.Resizable) -> Program:
        self._device.ensure_usable()
        parts = self._device, self._queue, self._resources, self._transfers
        return Program(*parts, commands, resizable=resizable)

    def submit(self) -> None:
        self._device.ensure_usable()
        self._queue.submit()

    def wait(self) -> None:
        self._device.ensure_usable()
        self._queue.wait(self._queue.latest)

    def close(self) -> None:
        if self._closed:
            return
        with suppress(Error):  # a lost device is freed all the same
            self.wait()
        # This returns at once unless the wait failed. Whatever its result, all is freed.
        lib.vkDeviceWaitIdle(self._device.handle)
        self._closed = True
        self._device.failure = "Vulkan: the device is closed. Open a new one."
        self._cleanup.close()
