"""Copies between the host and the device, through a bounded set of staging pages.

A large read that is made again and again goes straight to the memory of its result.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

from shaderloom.runtime.backends.protocol import Bytes, Extent, Span
from shaderloom.runtime.backends.results import Block, Results
from shaderloom.runtime.errors import Error, OutOfMemory

from .api import CData, ffi, lib, round_up, vk
from .memory import READ_BACK, Purpose
from .queue import BATCH_COMMANDS, Queue, host_barrier
from .resources import TRANSFER, Resource, Resources

PAGE_BYTES = 4 << 20
MAX_UPLOAD_PAGES = 16
PIN_BYTES = 8 << 20  # the host copies as many in the time that pinning and unpinning take
_INLINE_BYTES = 4096  # up to here, the data travels in the command buffer
_GENERAL = vk.VK_IMAGE_LAYOUT_GENERAL
_LAYER = {"aspectMask": vk.VK_IMAGE_ASPECT_COLOR_BIT, "layerCount": 1}


class _Page:
    def __init__(self, resources: Resources, purpose: Purpose) -> None:
        self.buffer = resources.buffer(PAGE_BYTES, TRANSFER, purpose)
        self.host = self.buffer.mapped()
        self.used = 0
        self.serial = 0  # of the last batch that uses it


class _Piece(NamedTuple):
    """A part of a transfer that fits a page: where it is on the host, and in a texture."""

    start: int
    nbytes: int
    origin: Extent = (0, 0, 0)
    extent: Extent = (0, 0, 0)


class _Download(NamedTuple):
    """A piece of a read, its place in a page, and the part of the result that it fills."""

    source: Resource
    piece: _Piece
    offset: int  # of the whole read, in a buffer
    at: int
    target: Bytes


class Transfers:
    def __init__(self, queue: Queue, resources: Resources) -> None:
        self._queue = queue
        self._resources = resources
        self._uploads: list[_Page] = []
        self._read_backs: list[_Page] = []
        self.results = Results(resources.destroy)
        self._buffer_copy = ffi.new("VkBufferCopy *")
        self._texel_copy = ffi.new("VkBufferImageCopy *", {"imageSubresource": _LAYER})

    def write(self, target: Resource, data: Bytes, extent: Extent | None, offset: int = 0) -> None:
        queue = self._queue
        for piece in _pieces(target, data.nbytes, extent):
            part = data[piece.start : piece.start + piece.nbytes]
            if not target.extent and piece.nbytes <= _INLINE_BYTES and piece.nbytes % 4 == 0:
                at, pointer = offset + piece.start, ffi.from_buffer(part)
                commands = queue.for_copy(None, target)
                lib.vkCmdUpdateBuffer(commands, target.handle, at, piece.nbytes, pointer)
            else:
                self._upload(target, part, piece, offset)
            # A full page fills a batch, so the GPU copies it while the host fills the next.
            queue.count(1 + piece.nbytes * BATCH_COMMANDS // PAGE_BYTES)

    def read(self, spans: Sequence[Span]) -> list[Bytes]:
        queue, arrays = self._queue, []
        loads: list[list[_Download]] = []  # each fills a page
        used, commands = PAGE_BYTES, None
        for resource, nbytes, extent, offset in spans:
            source = cast(Resource, resource)
            pieces = list(_pieces(source, nbytes, extent))
            array, block = self.results.take(nbytes)
            arrays.append(array)
            if block and not source.extent and (pinned := self._pinned(block)):
                commands = queue.for_copy(source, pinned)
                self._buffer_copy[0] = (offset, 0, nbytes)
                lib.vkCmdCopyBuffer(commands, source.handle, pinned.handle, 1, self._buffer_copy)
                continue
            for piece in pieces:
                if used + piece.nbytes > PAGE_BYTES:
                    loads.append([])
                    used = 0
                target = array[piece.start : piece.start + piece.nbytes]
                loads[-1].append(_Download(source, piece, offset, used, target))
                used = round_up(used + piece.nbytes, 256)
        if loads:
            self._stage(loads)
            return arrays
        if commands is not None:
            host_barrier(queue.recording or queue.barrier())
        queue.wait(queue.latest)
        return arrays

    def copy(self, source: Resource, target: Resource, nbytes: int, extent: Extent | None) -> None:
        if source.texel_bytes != target.texel_bytes:
            raise Error("Vulkan: a copy needs two buffers, or two textures of one dtype.")
        extent = extent or source.extent
        if source.extent and extent:
            nbytes = math.prod(extent) * source.texel_bytes
        _check_fits(source, nbytes, extent)
        _check_fits(target, nbytes, extent)
        if nbytes == 0 or source is target:
            return
        commands = self._queue.for_copy(source, target)
        if source.extent:
            fields = {"srcSubresource": _LAYER, "dstSubresource": _LAYER, "extent": extent}
            box = ffi.new("VkImageCopy *", fields)
            lib.vkCmdCopyImage(commands, source.handle, _GENERAL, target.handle, _GENERAL, 1, box)
        else:
            self._buffer_copy[0] = (0, 0, nbytes)
            lib.vkCmdCopyBuffer(commands, source.handle, target.handle, 1, self._buffer_copy)
        self._queue.count(1)

    def _upload(self, target: Resource, part: Bytes, piece: _Piece, offset: int) -> None:
        page = self._upload_page(piece.nbytes)
        at, staging = page.used, page.buffer.handle
        page.host[at : at + piece.nbytes] = part
        commands = self._queue.for_copy(None, target)
        page.used, page.serial = round_up(at + piece.nbytes, 256), self._queue.latest
        if target.extent:
            box = self._texel_copy
            box.bufferOffset, box.imageOffset, box.imageExtent = at, piece.origin, piece.extent
            lib.vkCmdCopyBufferToImage(commands, staging, target.handle, _GENERAL, 1, box)
        else:
            self._buffer_copy[0] = (at, offset + piece.start, piece.nbytes)
            lib.vkCmdCopyBuffer(commands, staging, target.handle, 1, self._buffer_copy)

    def _pinned(self, block: Block) -> Resource | None:
        """Pinning is slow, so it waits until a block's copies have cost as much."""
        if block.uses == 1 + math.ceil(PIN_BYTES / block.memory.nbytes):
            block.pinned = self._resources.over_host_memory(block.memory)
        return cast(Resource | None, block.pinned)

    def _stage(self, loads: Sequence[Sequence[_Download]]) -> None:
        """Two pages take turns: the GPU fills one while the host empties the other."""
        pages = self._read_backs
        while len(pages) < min(len(loads), 2):
            pages.append(_Page(self._resources, READ_BACK))
        self._fill(pages[0], loads[0])
        for index, load in enumerate(loads):
            if index + 1 < len(loads):
                self._fill(pages[(index + 1) % 2], loads[index + 1])
            page = pages[index % 2]
            self._queue.wait(page.serial)
            self._resources.invalidate(page.buffer, load[-1].at + load[-1].piece.nbytes)
            for _, piece, _, at, target in load:
                target[:] = page.host[at : at + piece.nbytes]

    def _fill(self, page: _Page, load: Sequence[_Download]) -> None:
        commands = self._queue.barrier()
        for download in load:
            self._download(commands, download, page.buffer.handle)
        host_barrier(commands)
        page.serial = self._queue.latest
        self._queue.submit()

    def _download(self, commands: CData, download: _Download, staging: CData) -> None:
        source, piece, offset, at, _ = download
        if source.extent:
            box = self._texel_copy
            box.bufferOffset, box.imageOffset, box.imageExtent = at, piece.origin, piece.extent
            lib.vkCmdCopyImageToBuffer(commands, source.handle, _GENERAL, staging, 1, box)
        else:
            self._buffer_copy[0] = (offset + piece.start, at, piece.nbytes)
            lib.vkCmdCopyBuffer(commands, source.handle, staging, 1, self._buffer_copy)

    def _upload_page(self, nbytes: int) -> _Page:
        """A page with `nbytes` free. It waits only when no more pages may be made."""
        self._queue.poll()
        while True:
            for page in self._uploads:
                if page.serial <= self._queue.done:
                    page.used = 0
                if page.used + nbytes <= PAGE_BYTES:
                    return page
            if len(self._uploads) < MAX_UPLOAD_PAGES:
                try:
                    self._uploads.append(_Page(self._resources, self._resources.staging))
                    continue
                except OutOfMemory:
                    if not self._uploads:
                        raise
            self._queue.wait(min(page.serial for page in self._uploads))


def _check_fits(resource: Resource, nbytes: int, extent: Extent | None) -> None:
    if not resource.descriptor:
        raise Error("Vulkan: a transfer names a resource that was destroyed.")
    if not resource.extent or not extent:
        if not 0 <= nbytes <= resource.nbytes:
            raise Error(f"Vulkan: {nbytes:,} bytes do not fit a buffer of {resource.nbytes:,}.")
    elif not all(0 <= part <= whole for part, whole in zip(extent, resource.extent, strict=True)):
        raise Error(f"Vulkan: {extent} texels do not fit a texture of {resource.extent}.")
    elif nbytes != math.prod(extent) * resource.texel_bytes:
        raise Error(f"Vulkan: {nbytes:,} bytes are not {extent} texels of this texture.")


def _pieces(resource: Resource, nbytes: int, extent: Extent | None) -> Iterator[_Piece]:
    """Cut a transfer to fit pages: a texture between slices, or between rows if it must be."""
    extent = (extent or resource.extent) if resource.extent else None
    _check_fits(resource, nbytes, extent)
    if extent is None or nbytes == 0:
        for start in range(0, nbytes, PAGE_BYTES):
            yield _Piece(start, min(PAGE_BYTES, nbytes - start))
        return
    width, height, depth = extent
    row_bytes = width * resource.texel_bytes
    rows = min(height, PAGE_BYTES // row_bytes)
    slices = max(1, PAGE_BYTES // (row_bytes * height))
    for z in range(0, depth, slices):
        for y in range(0, height, rows):
            box = (width, min(rows, height - y), min(slices, depth - z))
            yield _Piece((z * height + y) * row_bytes, row_bytes * box[1] * box[2], (0, y, z), box)
