"""Copies between the host and the device, in pieces that keep staging memory small."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from math import prod
from typing import NamedTuple, cast

import numpy as np

from shaderloom.runtime.backends.protocol import Bytes, Extent, Flags, Span
from shaderloom.runtime.backends.results import Results
from shaderloom.runtime.errors import Error

from .native import Handle, ffi, lib, round_up
from .queue import Queue
from .resources import Buffer, Storage, Texture, split_rows

# The device takes in one piece while the host stages the next.
_WRITE_BYTES = 4 << 20
_READ_BYTES = 32 << 20
_LEAST_BYTES = 64 << 10  # what any staging counts as, so that tiny writes are bounded too
_ROW_ALIGNMENT = 256


class _Download(NamedTuple):
    """A part of a read that fits the staging buffer, where its rows are `pitch` bytes apart."""

    copy: Callable[[Handle, Handle, int], None]  # given an encoder, that buffer and an offset
    pitch: int
    rows: Bytes

    @property
    def nbytes(self) -> int:
        return len(self.rows) * self.pitch


class Transfers:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._staging: Buffer | None = None
        self.results = Results()
        # Ctrl-C during a wait would be raised inside a callback written in Python, and lost. A
        # built-in runs no bytecode. It takes the status, and C lets it ignore the other arguments.
        self._statuses: list[int] = []
        self._callback = ffi.callback("void(int)", self._statuses.append)
        self._on_mapped = ffi.new("WGPUBufferMapCallbackInfo *")
        self._on_mapped.mode = lib.WGPUCallbackMode_AllowProcessEvents
        self._on_mapped.callback = ffi.cast("WGPUBufferMapCallback", self._callback)

    def write_buffer(self, buffer: Storage, data: Bytes, offset: int = 0) -> None:
        self._order_write(buffer)
        pointer = ffi.from_buffer(data)
        for start in range(0, data.nbytes, _WRITE_BYTES):
            if start:
                self._queue.flush()
            size = min(_WRITE_BYTES, data.nbytes - start)
            self._queue.upload(buffer, offset + start, pointer + start, size)
            self._queue.hold(max(size, _LEAST_BYTES))

    def write_texture(self, texture: Texture, data: Bytes, extent: Extent) -> None:
        queue, row = self._queue, extent[0] * texture.texel_bytes
        if data.nbytes < row * extent[1] * extent[2]:
            raise Error(f"{data.nbytes:,} bytes do not fill {extent} texels")
        self._order_write(texture)
        pointer, start = ffi.from_buffer(data), 0
        pitch = round_up(row or 1, _ROW_ALIGNMENT)
        for origin, box in split_rows(extent, _WRITE_BYTES // pitch):
            if start:
                queue.flush()
            rows = box[1] * box[2]
            layout = ffi.new("WGPUTexelCopyBufferLayout *", [0, row, box[1]])
            size = ffi.new("WGPUExtent3D *", box)
            lib.wgpuQueueWriteTexture(
                queue.handle, texture.at(origin), pointer + start, rows * row, layout, size
            )
            texture.batch = queue.batch
            queue.device.check(f"write {extent} texels")
            queue.hold(max(rows * pitch, _LEAST_BYTES))
            start += rows * row

    def read(self, spans: Sequence[Span], flags: Sequence[Flags] = ()) -> list[Bytes]:
        arrays: list[Bytes] = []
        load: list[_Download] = []
        used = 0
        for resource, nbytes, extent, offset in spans:
            if isinstance(resource, Texture):
                extent = extent or resource.extent
                arrays.append(self.results.take(prod(extent) * resource.texel_bytes)[0])
                downloads = _of_texture(resource, extent, arrays[-1])
            else:
                arrays.append(self.results.take(nbytes)[0])
                downloads = _of_buffer(cast(Storage, resource), offset, arrays[-1])
            for download in downloads:
                if load and used + download.nbytes > _READ_BYTES:
                    self._fetch(load, ())
                    load, used = [], 0
                load.append(download)
                used += round_up(download.nbytes, _ROW_ALIGNMENT)
        if load:
            self._fetch(load, flags)
        return arrays

    def close(self) -> None:
        self.results.clear()
        self._free_staging()

    def _free_staging(self) -> None:
        if self._staging:
            staging, self._staging = self._staging, None
            staging.free()

    def _order_write(self, target: Storage) -> None:
        """wgpu runs writes ahead of the batch, so a batch that uses the target must go first."""
        self._queue.device.check("write")
        if target.batch == self._queue.batch and self._queue.work:
            self._queue.flush()

    def _reserve(self, nbytes: int, extra: int) -> Handle:
        if self._staging is None or self._staging.nbytes < nbytes + extra:
            self._free_staging()
            usage = lib.WGPUBufferUsage_MapRead | lib.WGPUBufferUsage_CopyDst
            size = max(1 << (nbytes - 1).bit_length(), _LEAST_BYTES) + round_up(extra, _LEAST_BYTES)
            self._staging = Buffer(self._queue.device, size, usage)
        return self._staging.handle

    def _fetch(self, load: Sequence[_Download], flags: Sequence[Flags]) -> None:
        """Submit the batch and the copies together, wait once, and fill results and `flags`."""
        downloads = list(load)
        for buffer, host in flags:
            downloads += _of_buffer(cast(Storage, buffer), 0, np.frombuffer(host, np.uint8))
        sizes = (round_up(download.nbytes, _ROW_ALIGNMENT) for download in downloads)
        starts = list(accumulate(sizes, initial=0))
        end = starts[-1]
        staging = self._reserve(starts[len(load)], end - starts[len(load)])

        def copy(encoder: Handle) -> None:
            for download, at in zip(downloads, starts, strict=False):
                download.copy(encoder, staging, at)

        try:
            self._queue.work.append(copy)
            self._queue.flush()
            self._statuses.clear()
            lib.wgpuBufferMapAsync(staging, lib.WGPUMapMode_Read, 0, end, self._on_mapped[0])
            self._queue.poll()
            if self._statuses[-1:] != [lib.WGPUMapAsyncStatus_Success]:
                raise Error("wgpu could not read back: the device may be lost; open a new one")
            mapped = ffi.buffer(lib.wgpuBufferGetConstMappedRange(staging, 0, end), end)
            for (_, pitch, rows), at in zip(downloads, starts, strict=False):
                rows[:] = np.ndarray(rows.shape, np.uint8, mapped, at, (pitch, 1))
            lib.wgpuBufferUnmap(staging)
        except BaseException:
            # It may be mapped, and submitting a copy into a mapped buffer would abort.
            if copy in self._queue.work:
                self._queue.work.remove(copy)
            self._free_staging()
            raise


def _of_buffer(buffer: Storage, offset: int, result: Bytes) -> Iterator[_Download]:
    def copy(start: int, size: int, encoder: Handle, staging: Handle, at: int) -> None:
        lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, buffer.handle, start, staging, at, size)

    for start in range(0, result.nbytes, _READ_BYTES):
        row = result[None, start : start + _READ_BYTES]
        size = round_up(row.nbytes, 4)
        yield _Download(partial(copy, offset + start, size), size, row)


def _of_texture(texture: Texture, extent: Extent, result: Bytes) -> Iterator[_Download]:
    row = extent[0] * texture.texel_bytes
    pitch = round_up(row or 1, _ROW_ALIGNMENT)

    def copy(origin: Extent, box: Extent, encoder: Handle, staging: Handle, at: int) -> None:
        target = ffi.new("WGPUTexelCopyBufferInfo *", [[at, pitch, box[1]], staging])
        size = ffi.new("WGPUExtent3D *", box)
        lib.wgpuCommandEncoderCopyTextureToBuffer(encoder, texture.at(origin), target, size)

    rows, start = result.reshape(extent[1] * extent[2], row), 0
    for origin, box in split_rows(extent, _READ_BYTES // pitch):
        end = start + box[1] * box[2]
        yield _Download(partial(copy, origin, box), pitch, rows[start:end])
        start = end
