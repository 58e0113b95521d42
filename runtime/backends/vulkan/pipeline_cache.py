"""The driver's pipeline cache, loaded when a device opens and saved when it closes, or at exit."""

import atexit
import os

from . import cache_file
from .api import NULL, CData, ffi, lib, vk
from .device import Device

_BUILDS_BETWEEN_CHECKS = 256


class PipelineCache:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._process = os.getpid()
        self._file = cache_file.CacheFile(device.adapter.identity)
        data = self._file.load()
        self.handle = device.create(
            "PipelineCache",
            initialDataSize=len(data),
            pInitialData=ffi.from_buffer(data) if data else NULL,
        )
        self._saved_bytes = len(data)
        self._touched = self._full = False
        self._builds = 0
        atexit.register(self.save)

    def for_build(self) -> CData:
        """The cache to build a pipeline with. It is null once the driver's has grown too large."""
        self._touched = True
        self._builds += 1
        if not self._full and self._builds % _BUILDS_BETWEEN_CHECKS == 0:
            size = ffi.new("size_t *")
            lib.vkGetPipelineCacheData(self._device.handle, self.handle, size, NULL)
            self._full = size[0] > cache_file.MAX_BYTES
        return NULL if self._full else self.handle

    def save(self) -> None:
        """Write the cache if it has changed. One that cannot be had is only a slower start."""
        if not self._touched or os.getpid() != self._process:
            return
        self._touched = False
        device, size = self._device.handle, ffi.new("size_t *")
        if lib.vkGetPipelineCacheData(device, self.handle, size, NULL) != vk.VK_SUCCESS:
            return
        # A cache only grows, whereas a driver may order the same entries anew each time.
        if size[0] == self._saved_bytes:
            return
        if size[0] > cache_file.MAX_BYTES:
            self._file.remove()  # entries cannot be dropped singly, so the next run starts afresh
            return
        data = ffi.new("char[]", size[0])
        if lib.vkGetPipelineCacheData(device, self.handle, size, data) == vk.VK_SUCCESS:
            self._saved_bytes = size[0]
            self._file.save(bytes(ffi.buffer(data, size[0])))

    def close(self) -> None:
        atexit.unregister(self.save)
        try:
            self.save()
        finally:
            self._device.destroy("PipelineCache", self.handle)
