"""Device memory, allocated in blocks and shared out in ranges."""

import bisect
from typing import NamedTuple

from shaderloom.runtime.errors import OutOfMemory

from .adapter import Adapter
from .api import (
    MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT,
    NULL,
    CData,
    ffi,
    lib,
    new,
    out_of_memory,
    round_up,
    vk,
)
from .device import Device

_LOCAL = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
_VISIBLE = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT
_COHERENT = vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
_CACHED = vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
# Any other flag marks a special type: protected, lazily allocated, uncached and the like.
_ORDINARY = _LOCAL | _VISIBLE | _COHERENT | _CACHED

HOST_ALLOCATION = vk.VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT

BLOCK_BYTES = 64 << 20
#: From this size, a buffer on NVIDIA's driver has dedicated memory. Scattered loads from any other
#: memory take twice as long once they span more than 8 MB, as they would with smaller pages.
DEDICATED_BYTES = 2 << 20
MOST_DEDICATED = 2048  # half of the allocations that every driver allows
# No device's nonCoherentAtomSize is larger, and it keeps slivers out of the free lists.
_GRAIN = 256
_SMALL_WINDOW_BYTES = 256 << 20  # all that the host can map of a card, without resizable BAR


class Purpose(NamedTuple):
    """The property flags that memory must have, should have, and is better without."""

    required: int
    preferred: int
    avoided: int


DEVICE = Purpose(_LOCAL, 0, _VISIBLE)
# Every buffer can have coherent memory, so what the host writes needs no flush.
UPLOAD = Purpose(_VISIBLE | _COHERENT, _CACHED, _LOCAL)
MAPPED_DEVICE = Purpose(_VISIBLE | _COHERENT, _LOCAL, 0)
READ_BACK = Purpose(_VISIBLE, _CACHED, _LOCAL)


def staging_purpose(adapter: Adapter) -> Purpose:
    """Where uploads wait. A card's own memory saves a trip over the bus, if there is room."""
    mapped = _LOCAL | _VISIBLE | _COHERENT
    heaps = (size for flags, size in adapter.memory_types if flags & mapped == mapped)
    roomy = max(heaps, default=0) > _SMALL_WINDOW_BYTES
    return MAPPED_DEVICE if roomy and adapter.info.kind == "discrete" else UPLOAD


class Ranges:
    """The free parts of `size` bytes, as sorted (start, end) pairs that never touch."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._free = [(0, size)]

    @property
    def unused(self) -> bool:
        return self._free == [(0, self.size)]

    def take(self, size: int, alignment: int) -> int | None:
        for index, (start, end) in enumerate(self._free):
            offset = round_up(start, alignment)
            if offset + size <= end:
                rest = ((start, offset), (offset + size, end))
                self._free[index : index + 1] = [(a, b) for a, b in rest if a < b]
                return offset
        return None

    def give(self, offset: int, size: int) -> None:
        start, end = offset, offset + size
        first = last = bisect.bisect(self._free, (start, end))
        if first > 0 and self._free[first - 1][1] == start:
            first -= 1
            start = self._free[first][0]
        if last < len(self._free) and self._free[last][0] == end:
            end = self._free[last][1]
            last += 1
        self._free[first:last] = [(start, end)]


class MemoryBlock(NamedTuple):
    """One VkDeviceMemory. `host` is where it is mapped, or null."""

    handle: CData
    ranges: Ranges
    host: CData
    coherent: bool


class Allocation(NamedTuple):
    pool: list[MemoryBlock]
    block: MemoryBlock
    offset: int
    size: int


class Allocator:
    """Small resources share blocks; a large or mapped one has a block to itself."""

    def __init__(self, device: Device) -> None:
        self._device = device
        # Images and buffers never share a block, so bufferImageGranularity cannot matter.
        self._pools: dict[tuple[int, Purpose, bool], list[MemoryBlock]] = {}
        self._unshared: list[MemoryBlock] = []  # adopted or dedicated

    def allocate(self, needs: CData, purpose: Purpose, buffer: CData | None) -> Allocation:
        """Memory of the best type that has room, for a VkBuffer or, given None, for an image."""
        dedicated = (
            buffer is not None
            and purpose is DEVICE
            and needs.size >= DEDICATED_BYTES
            and len(self._unshared) < MOST_DEDICATED
            and self._device.adapter.info.vendor == "nvidia"
        )
        error = out_of_memory(f"allocate {needs.size:,} bytes", "no heap is that large")
        for index in self._types(needs, purpose):
            try:
                if not dedicated:
                    return self._allocate(index, needs, purpose, image=buffer is None)
                owner = new("VkMemoryDedicatedAllocateInfo", buffer=buffer)
                block = self._new_block(index, needs.size, mapped=False, image=False, more=owner)
                self._unshared.append(block)
                return Allocation(self._unshared, block, 0, needs.size)
            except OutOfMemory as refusal:
                error = refusal
        raise error

    def adopt(self, needs: CData, host: CData, size: int) -> Allocation | None:
        """The host's own memory as the device's, unless the driver will not have it."""
        device, found = self._device, new("VkMemoryHostPointerPropertiesEXT")
        query = device.function("vkGetMemoryHostPointerPropertiesEXT")
        if needs.size > size or query(device.handle, HOST_ALLOCATION, host, found):
            return None
        needs.memoryTypeBits &= found.memoryTypeBits
        source = new(
            "VkImportMemoryHostPointerInfoEXT", handleType=HOST_ALLOCATION, pHostPointer=host
        )
        for index in self._types(needs, UPLOAD):  # coherent, so it needs no mapping to be read
            fields = {"allocationSize": size, "memoryTypeIndex": index}
            info = new("VkMemoryAllocateInfo", pNext=source, **fields)
            handle = ffi.new("VkDeviceMemory *")
            if lib.vkAllocateMemory(device.handle, info, NULL, handle) == vk.VK_SUCCESS:
                block = MemoryBlock(handle[0], Ranges(0), NULL, True)
                self._unshared.append(block)
                return Allocation(self._unshared, block, 0, size)
        return None

    def free(self, allocation: Allocation) -> None:
        pool, block, offset, size = allocation
        if pool is self._unshared:
            self._release(pool, block)
            return
        block.ranges.give(offset, size)
        # One empty block stays, so that a loop which makes and drops a tensor allocates nothing.
        if block.ranges.unused and (
            block.ranges.size != BLOCK_BYTES or sum(other.ranges.unused for other in pool) > 1
        ):
            self._release(pool, block)

    def invalidate(self, allocation: Allocation, nbytes: int) -> None:
        """Let the host see the first `nbytes` that the device wrote."""
        if not allocation.block.coherent:
            span = new(
                "VkMappedMemoryRange",
                memory=allocation.block.handle,
                offset=allocation.offset,
                size=round_up(nbytes, _GRAIN),
            )
            result = lib.vkInvalidateMappedMemoryRanges(self._device.handle, 1, span)
            self._device.check(result, "read back memory")

    def trim(self) -> None:
        """Release every empty block."""
        for pool in self._pools.values():
            for block in [block for block in pool if block.ranges.unused]:
                self._release(pool, block)

    def close(self) -> None:
        for pool in (*self._pools.values(), self._unshared):
            while pool:
                self._release(pool, pool[-1])

    def _types(self, needs: CData, purpose: Purpose) -> list[int]:
        adapter = self._device.adapter
        ranked = [
            (~flags & purpose.preferred, flags & purpose.avoided, ~flags & _COHERENT, index)
            for index, (flags, heap_bytes) in enumerate(adapter.memory_types)
            if needs.memoryTypeBits >> index & 1
            and flags & purpose.required == purpose.required
            and not flags & ~_ORDINARY
            and round_up(needs.size, _GRAIN) <= min(heap_bytes, adapter.max_allocation_bytes)
        ]
        return [rank[-1] for rank in sorted(ranked)]

    def _allocate(self, index: int, needs: CData, purpose: Purpose, image: bool) -> Allocation:
        pool = self._pools.setdefault((index, purpose, image), [])
        size = round_up(needs.size, _GRAIN)
        for block in pool:
            if (offset := block.ranges.take(size, needs.alignment)) is not None:
                return Allocation(pool, block, offset, size)
        mapped = bool(purpose.required & _VISIBLE)
        heap_bytes = self._device.adapter.memory_types[index][1]
        shared = not mapped and size <= BLOCK_BYTES // 2 and heap_bytes >= BLOCK_BYTES
        try:
            block = self._new_block(index, BLOCK_BYTES if shared else size, mapped, image)
        except OutOfMemory:
            if not shared:
                raise
            block = self._new_block(index, size, mapped, image)
        block.ranges.take(size, 1)
        pool.append(block)
        return Allocation(pool, block, 0, size)

    def _new_block(
        self, index: int, size: int, mapped: bool, image: bool, more: CData = NULL
    ) -> MemoryBlock:
        device = self._device
        if "bufferDeviceAddress" in device.adapter.enabled and not mapped and not image:
            flags = MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT
            more = new("VkMemoryAllocateFlagsInfo", pNext=more, flags=flags)
        info = new("VkMemoryAllocateInfo", pNext=more, allocationSize=size, memoryTypeIndex=index)
        handle, host = ffi.new("VkDeviceMemory *"), ffi.new("void **")
        try:
            result = lib.vkAllocateMemory(device.handle, info, NULL, handle)
        except BaseException:  # a large allocation is slow, so Ctrl-C tends to land here
            lib.vkFreeMemory(device.handle, handle[0], NULL)
            raise
        device.check(result, f"allocate {size:,} bytes")
        if mapped and (result := lib.vkMapMemory(device.handle, handle[0], 0, size, 0, host)):
            lib.vkFreeMemory(device.handle, handle[0], NULL)
            device.check(result, f"map {size:,} bytes")
        coherent = bool(device.adapter.memory_types[index][0] & _COHERENT)
        return MemoryBlock(handle[0], Ranges(size), ffi.cast("char *", host[0]), coherent)

    def _release(self, pool: list[MemoryBlock], block: MemoryBlock) -> None:
        pool.remove(block)
        lib.vkFreeMemory(self._device.handle, block.handle, NULL)
