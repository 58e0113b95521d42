"""Copies between the host and the device, in pieces that keep staging memory small."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from shaderloom.runtime.backends.protocol import Bytes, Extent, Flags
from shaderloom.runtime.errors import Error

from .native import Handle, ffi, lib, round_up
from .queue import Queue
from .resources import Buffer, Storage, Texture, split_rows

# The device takes in one piece while the host stages the next.
_WRITE_BYTES = 4 << 20
_READ_BYTES = 32 << 20
_LEAST_BYTES = 64 << 10  # what any staging counts as, so that tiny writes are bounded too
_ROW_ALIGNMENT = 256


class Transfers:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._staging: Buffer | None = None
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

    def read_buffer(
        self, buffer: Storage, nbytes: int, flags: Sequence[Flags] = (), offset: int = 0
    ) -> Bytes:
        result = np.empty(nbytes, np.uint8)
        for start in range(0, nbytes, _READ_BYTES):
            piece = result[start : start + _READ_BYTES]
            self._read_span(buffer, offset + start, piece, flags)
        return result

    def read_texture(self, texture: Texture, extent: Extent, flags: Sequence[Flags]) -> Bytes:
        row = extent[0] * texture.texel_bytes
        pitch = round_up(row or 1, _ROW_ALIGNMENT)
        result, start = np.empty((extent[1] * extent[2], row), np.uint8), 0
        for origin, box in split_rows(extent, _READ_BYTES // pitch):
            rows = box[1] * box[2]
            self._read_box(texture.at(origin), box, pitch, result[start : start + rows], flags)
            start += rows
        return result.reshape(-1)

    def close(self) -> None:
        if self._staging:
            staging, self._staging = self._staging, None
            staging.free()

    def _order_write(self, target: Storage) -> None:
        """wgpu runs writes ahead of the batch, so a batch that uses the target must go first."""
        self._queue.device.check("write")
        if target.batch == self._queue.batch and self._queue.work:
            self._queue.flush()

    def _read_span(
        self, buffer: Storage, start: int, result: Bytes, flags: Sequence[Flags]
    ) -> None:
        size = round_up(result.nbytes, 4)

        def copy(encoder: Handle, staging: Handle) -> None:
            lib.wgpuCommandEncoderCopyBufferToBuffer(
                encoder, buffer.handle, start, staging, 0, size
            )

        self._fetch(copy, size, result.reshape(1, -1), flags)

    def _read_box(
        self, source: Handle, box: Extent, pitch: int, result: Bytes, flags: Sequence[Flags]
    ) -> None:
        def copy(encoder: Handle, staging: Handle) -> None:
            target = ffi.new("WGPUTexelCopyBufferInfo *", [[0, pitch, box[1]], staging])
            size = ffi.new("WGPUExtent3D *", box)
            lib.wgpuCommandEncoderCopyTextureToBuffer(encoder, source, target, size)

        self._fetch(copy, pitch, result, flags)

    def _reserve(self, nbytes: int, extra: int) -> Handle:
        if self._staging is None or self._staging.nbytes < nbytes + extra:
            self.close()
            usage = lib.WGPUBufferUsage_MapRead | lib.WGPUBufferUsage_CopyDst
            size = max(1 << (nbytes - 1).bit_length(), _LEAST_BYTES) + round_up(extra, _LEAST_BYTES)
            self._staging = Buffer(self._queue.device, size, usage)
        return self._staging.handle

    def _fetch(
        self,
        copy_rows: Callable[[Handle, Handle], None],
        pitch: int,
        rows: Bytes,
        flags: Sequence[Flags],
    ) -> None:
        """Submit the batch and the copies together, wait once, and fill `rows` and `flags`."""
        nbytes = end = len(rows) * pitch
        placed = []  # each of the flags, with its offset in the staging buffer
        for each in flags:
            placed.append((each, end))
            end += len(each.host)
        staging = self._reserve(nbytes, end - nbytes)

        def copy(encoder: Handle) -> None:
            copy_rows(encoder, staging)
            for (buffer, host), offset in placed:
                source = cast(Storage, buffer).handle
                lib.wgpuCommandEncoderCopyBufferToBuffer(
                    encoder, source, 0, staging, offset, len(host)
                )

        try:
            self._queue.work.append(copy)
            self._queue.flush()
            self._statuses.clear()
            lib.wgpuBufferMapAsync(staging, lib.WGPUMapMode_Read, 0, end, self._on_mapped[0])
            self._queue.poll()
            if self._statuses[-1:] != [lib.WGPUMapAsyncStatus_Success]:
                raise Error("wgpu could not read back: the device may be lost; open a new one")
            mapped = ffi.buffer(lib.wgpuBufferGetConstMappedRange(staging, 0, end), end)
            rows[:] = np.frombuffer(mapped, np.uint8, nbytes).reshape(-1, pitch)[:, : rows.shape[1]]
            for (_, host), offset in placed:
                host[:] = mapped[offset : offset + len(host)]
            lib.wgpuBufferUnmap(staging)
        except BaseException:
            # It may be mapped, and submitting a copy into a mapped buffer would abort.
            if copy in self._queue.work:
                self._queue.work.remove(copy)
            self.close()
            raise
