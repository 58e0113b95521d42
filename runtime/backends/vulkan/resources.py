"""Buffers and textures: making them, and freeing them once the GPU is done with them."""

import functools
import math
import struct
from collections.abc import Callable

import numpy as np

from shaderloom.runtime.backends.protocol import Bytes, Extent
from shaderloom.runtime.errors import Error, OutOfMemory
from shaderloom.runtime.formats import DTYPES, TEXTURE_LIMITS, TexelFormat

from .api import (
    BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT,
    NULL,
    CData,
    address,
    ffi,
    lib,
    new,
    out_of_memory,
    vk,
)
from .device import Device
from .memory import DEVICE, HOST_ALLOCATION, UPLOAD, Allocation, Allocator, Purpose, staging_purpose
from .queue import ACCESSES, STAGES, Queue

TRANSFER = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
#: A VkDescriptorBufferInfo. A VkDescriptorImageInfo is as long.
BUFFER_DESCRIPTOR = struct.Struct("=3Q")
_IMAGE_DESCRIPTOR = struct.Struct("=2QI4x")

_IMAGE_USAGE = (
    vk.VK_IMAGE_USAGE_STORAGE_BIT
    | vk.VK_IMAGE_USAGE_SAMPLED_BIT
    | vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT
    | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT
)
_WHOLE_IMAGE = {"aspectMask": vk.VK_IMAGE_ASPECT_COLOR_BIT, "levelCount": 1, "layerCount": 1}


class Resource:
    """A buffer, or a texture if it has an `extent`. `descriptor` is empty once it is destroyed."""

    def __init__(
        self, handle: CData, nbytes: int, extent: Extent | None = None, texel_bytes: int = 0
    ) -> None:
        self.handle = handle
        self.nbytes = nbytes
        self.extent = extent
        self.texel_bytes = texel_bytes
        self.view: CData = NULL
        self.allocation: Allocation | None = None
        self.host: Bytes | None = None  # the host's own memory, if that is where it lies
        self.descriptor = b""
        self.on_destroy: set[Callable[[], None]] = set()

    def mapped(self) -> Bytes:
        """The bytes of a buffer in host-visible memory."""
        assert self.allocation is not None
        start = self.allocation.block.host + self.allocation.offset
        return np.frombuffer(ffi.buffer(start, self.nbytes), np.uint8)


class Resources:
    """Every buffer and texture of a device."""

    def __init__(self, device: Device, queue: Queue) -> None:
        self._device = device
        self._queue = queue
        self._allocator = Allocator(device)
        self.staging = staging_purpose(device.adapter)
        self._live: set[Resource] = set()
        self._dying_bytes = 0  # destroyed, but still in use by queued work
        self._storage_usage = TRANSFER | vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
        if "bufferDeviceAddress" in device.adapter.enabled:
            self._storage_usage |= BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT

    def storage_buffer(self, nbytes: int) -> Resource:
        return self.buffer(nbytes, self._storage_usage, DEVICE)

    def host_storage_buffer(self, nbytes: int) -> Resource:
        """In coherent host memory. A discrete GPU crosses the bus only if a shader touches it."""
        return self.buffer(nbytes, TRANSFER | vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT, UPLOAD)

    def over_host_memory(self, host: Bytes) -> Resource | None:
        """A buffer to copy into, whose bytes are these, if the driver can pin them."""
        device, pointer = self._device, ffi.from_buffer(host)
        alignment = device.adapter.host_alignment()
        if not alignment or address(pointer) % alignment or host.nbytes % alignment:
            return None
        external = new("VkExternalMemoryBufferCreateInfo", handleTypes=HOST_ALLOCATION)
        usage = vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        handle = device.create("Buffer", pNext=external, size=host.nbytes, usage=usage)
        buffer = Resource(handle, host.nbytes)
        buffer.host, buffer.descriptor = host, BUFFER_DESCRIPTOR.pack(address(handle), 0, 0)
        self._live.add(buffer)
        needs = ffi.new("VkMemoryRequirements *")
        lib.vkGetBufferMemoryRequirements(device.handle, handle, needs)
        place = buffer.allocation = self._allocator.adopt(needs, pointer, host.nbytes)
        if place and not lib.vkBindBufferMemory(device.handle, handle, place.block.handle, 0):
            return buffer
        self._free(buffer)
        return None

    def buffer(self, nbytes: int, usage: int, purpose: Purpose) -> Resource:
        info = self._device.adapter.info
        if nbytes <= 0:
            raise Error(f"Vulkan: a buffer cannot have {nbytes} bytes.")
        if nbytes > info.max_buffer_bytes:
            limit = f"max_buffer_bytes is {info.max_buffer_bytes:,}"
            raise out_of_memory(f"make a buffer of {nbytes:,} bytes", limit)
        return self._with_room(lambda: self._buffer(nbytes, usage, purpose))

    def texture(self, extent: Extent, dtype: str, dimensions: int) -> Resource:
        info, texel = self._device.adapter.info, DTYPES[dtype].texel
        longest = getattr(info, TEXTURE_LIMITS[dimensions])
        if not all(0 < length <= longest for length in extent):
            raise Error(
                f"Vulkan: a texture cannot measure {extent}: each side is from 1 to "
                f"{TEXTURE_LIMITS[dimensions]}, {longest}. Use a buffer layout."
            )
        nbytes = math.prod(extent) * texel.nbytes
        if nbytes > info.max_buffer_bytes:
            limit = f"max_buffer_bytes is {info.max_buffer_bytes:,}"
            raise out_of_memory(f"make a texture of {nbytes:,} bytes", limit)
        return self._with_room(lambda: self._texture(extent, texel, dimensions))

    def invalidate(self, buffer: Resource, nbytes: int) -> None:
        assert buffer.allocation is not None
        self._allocator.invalidate(buffer.allocation, nbytes)

    def destroy(self, resource: Resource) -> None:
        if resource.descriptor and resource in self._live:
            resource.descriptor = b""
            for notify in resource.on_destroy:
                notify()
            self._dying_bytes += resource.nbytes
            self._queue.defer(functools.partial(self._bury, resource))

    def close(self) -> None:
        """The device must be idle."""
        for resource in list(self._live):
            self._free(resource)
        self._allocator.close()

    def _with_room(self, create: Callable[[], Resource]) -> Resource:
        """Create a resource, waiting for destroyed ones to go if their memory is needed."""
        queue = self._queue
        if self._dying_bytes:
            queue.poll()
            if self._dying_bytes > self._device.adapter.local_bytes // 16:
                queue.wait(queue.latest)
        try:
            return create()
        except OutOfMemory:
            queue.wait(queue.latest)
            self._allocator.trim()
        return create()

    def _buffer(self, nbytes: int, usage: int, purpose: Purpose) -> Resource:
        buffer = Resource(self._device.create("Buffer", size=nbytes, usage=usage), nbytes)
        try:
            self._bind(buffer, "Buffer", purpose)
        except BaseException:
            self._free(buffer)
            raise
        bound = min(nbytes, self._device.adapter.info.max_binding_bytes)
        buffer.descriptor = BUFFER_DESCRIPTOR.pack(address(buffer.handle), 0, bound)
        self._live.add(buffer)
        return buffer

    def _texture(self, extent: Extent, texel: TexelFormat, dimensions: int) -> Resource:
        image = self._device.create(
            "Image",
            imageType=getattr(vk, f"VK_IMAGE_TYPE_{dimensions}D"),
            format=getattr(vk, texel.vulkan),
            extent=extent,
            mipLevels=1,
            arrayLayers=1,
            samples=vk.VK_SAMPLE_COUNT_1_BIT,
            tiling=vk.VK_IMAGE_TILING_OPTIMAL,
            usage=_IMAGE_USAGE,
            initialLayout=vk.VK_IMAGE_LAYOUT_UNDEFINED,
        )
        texture = Resource(image, math.prod(extent) * texel.nbytes, extent, texel.nbytes)
        try:
            self._bind(texture, "Image", DEVICE)
            texture.view = self._device.create(
                "ImageView",
                image=image,
                viewType=getattr(vk, f"VK_IMAGE_VIEW_TYPE_{dimensions}D"),
                format=getattr(vk, texel.vulkan),
                subresourceRange=_WHOLE_IMAGE,
            )
            commands = self._queue.barrier()
        except BaseException:
            self._free(texture)
            raise
        general = vk.VK_IMAGE_LAYOUT_GENERAL
        texture.descriptor = _IMAGE_DESCRIPTOR.pack(0, address(texture.view), general)
        self._live.add(texture)
        # The only change of layout that an image ever has.
        change = new(
            "VkImageMemoryBarrier",
            dstAccessMask=ACCESSES,
            oldLayout=vk.VK_IMAGE_LAYOUT_UNDEFINED,
            newLayout=general,
            srcQueueFamilyIndex=vk.VK_QUEUE_FAMILY_IGNORED,
            dstQueueFamilyIndex=vk.VK_QUEUE_FAMILY_IGNORED,
            image=image,
            subresourceRange=_WHOLE_IMAGE,
        )
        lib.vkCmdPipelineBarrier(commands, STAGES, STAGES, 0, 0, NULL, 0, NULL, 1, change)
        self._queue.count(1)
        return texture

    def _bind(self, resource: Resource, kind: str, purpose: Purpose) -> None:
        device = self._device
        needs = ffi.new("VkMemoryRequirements *")
        getattr(lib, f"vkGet{kind}MemoryRequirements")(device.handle, resource.handle, needs)
        place = self._allocator.allocate(
            needs, purpose, None if resource.extent else resource.handle
        )
        resource.allocation = place
        bind = getattr(lib, f"vkBind{kind}Memory")
        result = bind(device.handle, resource.handle, place.block.handle, place.offset)
        device.check(result, "bind memory")

    def _bury(self, resource: Resource) -> None:
        self._dying_bytes -= resource.nbytes
        self._free(resource)

    def _free(self, resource: Resource) -> None:
        self._live.discard(resource)
        resource.descriptor = b""
        if resource.extent:
            self._device.destroy("ImageView", resource.view)
        self._device.destroy("Image" if resource.extent else "Buffer", resource.handle)
        if resource.allocation:
            self._allocator.free(resource.allocation)
