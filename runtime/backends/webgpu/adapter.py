"""Finding wgpu's adapters, and saying what each can do."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from shaderloom.runtime.backends.hardware import estimate_multiprocessors, vendor_name
from shaderloom.runtime.backends.protocol import DeviceInfo, subgroup_features

from .native import Handle, ffi, lib, read_text

_FEATURES = {
    "f16": lib.WGPUFeatureName_ShaderF16,
    "subgroups": lib.WGPUNativeFeature_Subgroup,
    "timestamps": lib.WGPUFeatureName_TimestampQuery,
}

# From wgpu.h, where they are expressions that cffi cannot read.
_VULKAN, _OPENGL, _METAL, _DIRECT3D = 1, 2, 4, 8
_DISCARD_LABELS = 4

# Best first.
_KINDS = {
    lib.WGPUAdapterType_DiscreteGPU: "discrete",
    lib.WGPUAdapterType_IntegratedGPU: "integrated",
    lib.WGPUAdapterType_Unknown: "other",
    lib.WGPUAdapterType_CPU: "cpu",
}

_APIS = {
    lib.WGPUBackendType_Vulkan: "Vulkan",
    lib.WGPUBackendType_Metal: "Metal",
    lib.WGPUBackendType_D3D12: "Direct3D 12",
}

# The fewest and most lanes. AMD and Intel choose for each pipeline, so a probe would mislead.
_SUBGROUP_SIZES = {
    "amd": (32, 64),
    "apple": (32, 32),
    "arm": (4, 16),
    "google": (4, 4),
    "intel": (8, 32),
    "nvidia": (32, 32),
}

# Cards far from the estimate for their kind, by a word of their name.
_MULTIPROCESSORS = {
    "A100": 108,
    "B200": 148,
    "GH200": 132,
    "H100": 132,
    "H200": 132,
    "L40": 142,
    "L40S": 142,
    "T4": 40,
}


@dataclass(frozen=True)
class Adapter:
    """An adapter, with the features and limits to ask of it. It lives as long as the process."""

    handle: Handle
    info: DeviceInfo
    features: list[int]
    limits: Handle


def find_adapters() -> Iterator[Adapter]:
    """OpenGL starts only for a caller that reads on past all the others.

    It is slow to start, and Mesa's driver exposes its LLVM to the whole process, where it crashes
    libraries that bring their own, such as Triton.
    """
    yield from (adapters := _enumerate(_VULKAN | _METAL | _DIRECT3D))
    # Beside a working GPU, OpenGL only offers the same one again.
    if all(adapter.info.kind == "cpu" for adapter in adapters):
        yield from _enumerate(_OPENGL)


@functools.cache
def _enumerate(backends: int) -> list[Adapter]:
    # Naming a flag drops the default ones, which build pipelines for indirect calls at each open.
    extras = ffi.new("WGPUInstanceExtras *")
    extras.chain.sType = lib.WGPUSType_InstanceExtras
    extras.backends, extras.flags = backends, _DISCARD_LABELS
    descriptor = ffi.new("WGPUInstanceDescriptor *", [ffi.addressof(extras, "chain")])
    instance = lib.wgpuCreateInstance(descriptor)
    # The call takes no capacity, and counting first would probe every driver twice.
    handles = ffi.new("WGPUAdapter[]", 1024)
    count = lib.wgpuInstanceEnumerateAdapters(instance, ffi.NULL, handles)
    adapters = [_describe(handle) for handle in handles[0:count]]
    return sorted(adapters, key=lambda adapter: list(_KINDS.values()).index(adapter.info.kind))


def _describe(handle: Handle) -> Adapter:
    about, limits = ffi.new("WGPUAdapterInfo *"), ffi.new("WGPULimits *")
    lib.wgpuAdapterGetInfo(handle, about)
    lib.wgpuAdapterGetLimits(handle, limits)
    name = read_text(about.device)
    driver = f"{read_text(about.vendor)} {read_text(about.description)}".strip()
    # Metal gives no vendor id.
    vendor = "apple" if name.startswith("Apple") else vendor_name(about.vendorID)
    kind = _KINDS.get(about.adapterType, "other")
    enabled = [
        feature
        for feature in (*_FEATURES.values(), lib.WGPUNativeFeature_Immediates)
        if lib.wgpuAdapterHasFeature(handle, feature)
    ]
    features = frozenset(name for name, feature in _FEATURES.items() if feature in enabled)
    fewest, most = _subgroup_sizes(about, vendor, name) if "subgroups" in features else (0, 0)
    if fewest == most:  # WebGPU cannot ask for a size
        features |= frozenset(subgroup_features(fewest, most))
    known = [_MULTIPROCESSORS[word] for word in re.split(r"\W", name) if word in _MULTIPROCESSORS]
    info = DeviceInfo(
        backend="wgpu",
        name=name,
        driver=f"{driver} on {_APIS.get(about.backendType, 'OpenGL')}",
        vendor=vendor,
        kind=kind,
        features=features,
        subgroup_size=most,
        min_subgroup_size=fewest,
        matrix_sizes=(),
        multiprocessors=known[0] if known else estimate_multiprocessors(kind),
        max_workgroup_memory=limits.maxComputeWorkgroupStorageSize,
        max_workgroup_threads=limits.maxComputeInvocationsPerWorkgroup,
        max_workgroup_size=(
            limits.maxComputeWorkgroupSizeX,
            limits.maxComputeWorkgroupSizeY,
            limits.maxComputeWorkgroupSizeZ,
        ),
        max_bindings=min(limits.maxStorageBuffersPerShaderStage, limits.maxBindingsPerBindGroup),
        max_binding_bytes=min(limits.maxStorageBufferBindingSize, limits.maxBufferSize) // 16 * 16,
        max_buffer_bytes=limits.maxBufferSize,
        # On OpenGL wgpu copies only the first slice of a 3D texture, and reports no error.
        max_texture_extent=limits.maxTextureDimension3D if about.backendType in _APIS else 0,
        max_texture_extent_2d=limits.maxTextureDimension2D if about.backendType in _APIS else 0,
    )
    lib.wgpuAdapterInfoFreeMembers(about[0])
    return Adapter(handle, info, enabled, limits)


def _subgroup_sizes(about: Handle, vendor: str, name: str) -> tuple[int, int]:
    """wgpu may report all that WebGPU allows, so narrow that by what the vendor is known to do."""
    fewest, most = about.subgroupMinSize or 4, about.subgroupMaxSize or 128
    low, high = _SUBGROUP_SIZES.get(vendor, (fewest, most))
    if vector := re.match(r"llvmpipe .*\b(\d+) bits", name):
        low = high = int(vector[1]) // 32
    low, high = max(low, fewest), min(high, most)
    return (low, high) if low <= high else (fewest, most)
