"""The backend protocol on wgpu."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import cast

from shaderloom.runtime.backends.protocol import (
    Bytes,
    Command,
    Extent,
    Flags,
    Pipeline,
    PipelineSource,
    Program,
    Resizable,
    Resource,
    Span,
)
from shaderloom.runtime.errors import Error, OutOfMemory

from .adapter import Adapter
from .eager import Dispatcher
from .native import Device, Handle, ffi, lib, round_up
from .pipeline import WgpuPipeline
from .program import WgpuProgram
from .queue import Queue
from .resources import STORAGE, Buffer, Storage, Texture
from .transfer import Transfers

_BATCH_COPIES = 256
_DESTROYED = "a resource was used after it was destroyed, or on another device"


class WgpuBackend:
    def __init__(self, adapter: Adapter, validate: bool) -> None:
        self.info = adapter.info
        self._validate = validate
        self._device = Device(adapter.handle, adapter.features, adapter.limits)
        self._queue = Queue(self._device)
        self._dispatcher = Dispatcher(self._queue)
        self._transfers = Transfers(self._queue)
        self._resources: set[Resource] = set()
        self._pipelines: dict[weakref.ref[WgpuPipeline], Callable[[], None]] = {}
        self._programs: set[WgpuProgram] = set()
        self._closed = False

    @property
    def messages(self) -> list[str]:
        """wgpu's complaints are raised, so these are only the ones that no call has raised yet."""
        return [] if self._device.lost else [message for _, message in self._device.errors]

    def create_buffer(self, nbytes: int) -> Resource:
        if nbytes > self.info.max_buffer_bytes:
            most = self.info.max_buffer_bytes
            raise OutOfMemory(f"a buffer of {nbytes:,} bytes is past the limit of {most:,}")
        return self._allocate(lambda: Buffer(self._device, nbytes, STORAGE))

    def create_texture(self, extent: Extent, dtype: str, dimensions: int = 3) -> Resource:
        if not self.info.max_texture_extent:
            raise Error("textures do not work on OpenGL: use a buffer layout or a Vulkan driver")
        return self._allocate(lambda: Texture(self._device, extent, dtype, dimensions))

    def create_flags(self, nbytes: int) -> Flags:
        """WebGPU maps no storage buffer, so a read copies the flags behind its own bytes."""
        return Flags(self.create_buffer(nbytes), memoryview(bytearray(nbytes)))

    def destroy(self, resource: Resource) -> None:
        if resource not in self._resources:
            return
        self._resources.remove(resource)
        storage = cast(Storage, resource)
        while storage.users:
            storage.users.popitem()[1]()
        if storage.batch == self._queue.batch:
            self._queue.after_batch(storage.free)
        else:
            storage.free()
        if not self._device.gone:
            self._queue.hold(storage.nbytes)

    def write(
        self, resource: Resource, data: Bytes, extent: Extent | None = None, offset: int = 0
    ) -> None:
        storage = self._own(resource)
        if isinstance(storage, Texture):
            self._transfers.write_texture(storage, data, extent or storage.extent)
        else:
            self._transfers.write_buffer(storage, data, offset)

    def read(
        self, resource: Resource, nbytes: int, extent: Extent | None = None, offset: int = 0
    ) -> Bytes:
        return self.read_all([Span(resource, nbytes, extent, offset)])[0]

    def read_all(self, spans: Sequence[Span], flags: Sequence[Flags] = ()) -> list[Bytes]:
        for span in spans:
            self._own(span.resource)
        return self._transfers.read(spans, flags)

    def copy(self, source: Resource, target: Resource, nbytes: int, extent: Extent | None) -> None:
        old, new = self._own(source), self._own(target)

        def copy(encoder: Handle) -> None:
            if isinstance(old, Texture) and isinstance(new, Texture):
                size, origin = ffi.new("WGPUExtent3D *", extent or old.extent), (0, 0, 0)
                lib.wgpuCommandEncoderCopyTextureToTexture(
                    encoder, old.at(origin), new.at(origin), size
                )
            else:
                lib.wgpuCommandEncoderCopyBufferToBuffer(
                    encoder, old.handle, 0, new.handle, 0, round_up(nbytes, 4)
                )

        if type(old) is not type(new):
            raise Error("cannot copy between a buffer and a texture")
        if len(self._queue.work) >= _BATCH_COPIES:
            self._queue.flush()
        old.batch = new.batch = self._queue.batch
        self._queue.work.append(copy)

    def release_pipelines(self) -> None:
        for reference in list(self._pipelines):
            if reference() is None and (release := self._pipelines.pop(reference, None)):
                release()

    def create_pipeline(self, source: PipelineSource) -> Pipeline:
        pipeline = WgpuPipeline(self._device, source, self._validate)
        self._pipelines[weakref.ref(pipeline)] = pipeline.releaser()
        return pipeline

    def dispatch(self, command: Command) -> None:
        if not self._resources.issuperset(command.resources):
            raise Error(self._device.gone or _DESTROYED)
        self._dispatcher.dispatch(command)

    def record(self, commands: Sequence[Command], *, resizable: Resizable) -> Program:
        """Every program here is resizable, since each run encodes its grids."""
        if not all(self._resources.issuperset(command.resources) for command in commands):
            raise Error(self._device.gone or _DESTROYED)
        program = WgpuProgram(self._queue, self._transfers, self._programs.discard)
        self._programs.add(program)
        try:
            program.prepare(commands)
        except BaseException:
            program.destroy()
            raise
        return program

    def submit(self) -> None:
        if self._queue.work:
            self._queue.flush()

    def wait(self) -> None:
        self._queue.wait()

    def close(self) -> None:
        if self._closed:
            return
        with suppress(Error):
            self._queue.flush()
        with suppress(Error):
            self._queue.poll()
        self._closed = True
        for program in list(self._programs):
            program.destroy()
        self._dispatcher.close()
        self._transfers.close()
        while self._resources:
            cast(Storage, self._resources.pop()).free()
        while self._pipelines:
            self._pipelines.popitem()[1]()
        self._queue.close()
        self._device.close()

    def _allocate(self, create: Callable[[], Storage]) -> Storage:
        try:
            storage = create()
        except OutOfMemory:
            # What was destroyed is given back only when the work before it is done.
            self._queue.wait()
            storage = create()
        self._resources.add(storage)
        return storage

    def _own(self, resource: Resource) -> Storage:
        if self._device.gone or resource not in self._resources:
            raise Error(self._device.gone or _DESTROYED)
        return cast(Storage, resource)
