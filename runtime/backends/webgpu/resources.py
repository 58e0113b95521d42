"""Buffers and textures."""

import math
from collections.abc import Callable, Hashable, Iterator

from shaderloom.runtime.backends.protocol import Extent
from shaderloom.runtime.formats import DTYPES

from .native import Device, Handle, ffi, lib

STORAGE = lib.WGPUBufferUsage_Storage | lib.WGPUBufferUsage_CopySrc | lib.WGPUBufferUsage_CopyDst
UNIFORM = lib.WGPUBufferUsage_Uniform | lib.WGPUBufferUsage_CopyDst

_TEXTURE_USAGE = (
    lib.WGPUTextureUsage_TextureBinding
    | lib.WGPUTextureUsage_StorageBinding
    | lib.WGPUTextureUsage_CopySrc
    | lib.WGPUTextureUsage_CopyDst
)


def texture_format(dtype: str) -> int:
    texel = DTYPES[dtype].texel
    return int(getattr(lib, f"WGPUTextureFormat_RGBA{texel.bits}{texel.kind.title()}"))


class Storage:
    """What buffers and textures have in common."""

    def __init__(self, handle: Handle, nbytes: int) -> None:
        self.handle = handle
        self.nbytes = nbytes
        #: The number of the last batch that used it.
        self.batch = -1
        #: What has bound it, each with what to call when it goes.
        self.users: dict[Hashable, Callable[[], None]] = {}

    def free(self) -> None:
        """wgpu holds the memory until submitted work is done, but refuses work yet to be sent."""
        raise NotImplementedError


class Buffer(Storage):
    def __init__(self, device: Device, nbytes: int, usage: int) -> None:
        descriptor = {"size": nbytes, "usage": usage}
        super().__init__(device.create("Buffer", descriptor, f"allocate {nbytes:,} bytes"), nbytes)

    def free(self) -> None:
        lib.wgpuBufferDestroy(self.handle)
        lib.wgpuBufferRelease(self.handle)


class Texture(Storage):
    def __init__(self, device: Device, extent: Extent, dtype: str, dimensions: int) -> None:
        descriptor = {
            "usage": _TEXTURE_USAGE,
            "dimension": getattr(lib, f"WGPUTextureDimension_{dimensions}D"),
            "size": extent,
            "format": texture_format(dtype),
            "mipLevelCount": 1,
            "sampleCount": 1,
        }
        handle = device.create("Texture", descriptor, f"allocate a texture of {extent} texels")
        self.extent = extent
        self.texel_bytes = DTYPES[dtype].texel.nbytes
        super().__init__(handle, math.prod(extent) * self.texel_bytes)
        self.view = lib.wgpuTextureCreateView(handle, ffi.NULL)

    def at(self, origin: Extent) -> Handle:
        """One end of a copy."""
        fields = {"texture": self.handle, "origin": origin, "aspect": lib.WGPUTextureAspect_All}
        return ffi.new("WGPUTexelCopyTextureInfo *", fields)

    def free(self) -> None:
        lib.wgpuTextureViewRelease(self.view)
        lib.wgpuTextureDestroy(self.handle)
        lib.wgpuTextureRelease(self.handle)


def split_rows(extent: Extent, most_rows: int) -> Iterator[tuple[Extent, Extent]]:
    """Cover an extent, in memory order, with boxes of whole rows: the origin and size of each."""
    width, height, depth = extent
    if 0 in extent:
        return
    rows, slices = min(most_rows, height), max(most_rows // height, 1)
    for z in range(0, depth, slices):
        for y in range(0, height, rows):
            yield (0, y, z), (width, min(rows, height - y), min(slices, depth - z))
