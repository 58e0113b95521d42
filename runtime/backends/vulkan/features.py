"""The optional Vulkan features that shaders may use: how to ask for each, and how to enable it."""

from collections.abc import Collection
from typing import NamedTuple

from .api import CData, chain, ffi, lib, new, version

_NEVER = version(99, 0)
_MATRIX2_STRUCT = "VkPhysicalDeviceCooperativeMatrix2FeaturesNV"
_MATRIX2_STRUCTURE_TYPE = 1000593000

#: In the order of the struct's fields.
MATRIX2 = (
    "cooperativeMatrixWorkgroupScope",
    "cooperativeMatrixFlexibleDimensions",
    "cooperativeMatrixReductions",
    "cooperativeMatrixConversions",
    "cooperativeMatrixPerElementOperations",
    "cooperativeMatrixTensorAddressing",
    "cooperativeMatrixBlockLoads",
)

_INT64_ATOMICS = ("shaderBufferInt64Atomics", "shaderSharedInt64Atomics")
_F32_ATOMICS = (
    "shaderBufferFloat32Atomics",
    "shaderBufferFloat32AtomicAdd",
    "shaderSharedFloat32Atomics",
    "shaderSharedFloat32AtomicAdd",
)
#: The features that a device offers whenever it has these of Vulkan's. The generator works out
#: from a shader's SPIR-V which it needs.
PLAIN = {
    "int8": {"shaderInt8", "storageBuffer8BitAccess"},
    "int16": {"shaderInt16", "storageBuffer16BitAccess"},
    "int64": {"shaderInt64"},
    "f64": {"shaderFloat64"},
    "dot_product": {"shaderIntegerDotProduct"},
    "int64_atomics": {"shaderInt64", *_INT64_ATOMICS},
    "f32_atomics": {*_F32_ATOMICS},
    "memory_model": {"vulkanMemoryModel", "vulkanMemoryModelDeviceScope"},
}

_CORE = ("shaderInt16", "shaderInt64", "shaderFloat64", "robustBufferAccess")


class _Group(NamedTuple):
    """The features that we want from one struct, which is core from `since`."""

    struct: str
    since: int
    extension: str
    names: tuple[str, ...]


_GROUPS = (
    _Group(
        "VkPhysicalDevice16BitStorageFeatures",
        version(1, 1),
        "VK_KHR_16bit_storage",
        ("storageBuffer16BitAccess", "uniformAndStorageBuffer16BitAccess"),
    ),
    _Group(
        "VkPhysicalDevice8BitStorageFeatures",
        version(1, 2),
        "VK_KHR_8bit_storage",
        ("storageBuffer8BitAccess", "uniformAndStorageBuffer8BitAccess"),
    ),
    _Group(
        "VkPhysicalDeviceShaderFloat16Int8Features",
        version(1, 2),
        "VK_KHR_shader_float16_int8",
        ("shaderFloat16", "shaderInt8"),
    ),
    _Group(
        "VkPhysicalDeviceVulkanMemoryModelFeatures",
        version(1, 2),
        "VK_KHR_vulkan_memory_model",
        ("vulkanMemoryModel", "vulkanMemoryModelDeviceScope"),
    ),
    _Group(
        "VkPhysicalDeviceShaderSubgroupExtendedTypesFeatures",
        version(1, 2),
        "VK_KHR_shader_subgroup_extended_types",
        ("shaderSubgroupExtendedTypes",),
    ),
    _Group(
        "VkPhysicalDeviceBufferDeviceAddressFeatures",
        version(1, 2),
        "VK_KHR_buffer_device_address",
        ("bufferDeviceAddress",),
    ),
    _Group(
        "VkPhysicalDeviceSubgroupSizeControlFeatures",
        version(1, 3),
        "VK_EXT_subgroup_size_control",
        ("subgroupSizeControl", "computeFullSubgroups"),
    ),
    _Group(
        "VkPhysicalDeviceMaintenance4Features",
        version(1, 3),
        "VK_KHR_maintenance4",
        ("maintenance4",),
    ),
    _Group(
        "VkPhysicalDeviceShaderAtomicInt64Features",
        version(1, 2),
        "VK_KHR_shader_atomic_int64",
        _INT64_ATOMICS,
    ),
    _Group(
        "VkPhysicalDeviceShaderIntegerDotProductFeatures",
        version(1, 3),
        "VK_KHR_shader_integer_dot_product",
        ("shaderIntegerDotProduct",),
    ),
    _Group(
        "VkPhysicalDeviceShaderAtomicFloatFeaturesEXT",
        _NEVER,
        "VK_EXT_shader_atomic_float",
        _F32_ATOMICS,
    ),
    _Group(
        "VkPhysicalDeviceCooperativeMatrixFeaturesKHR",
        _NEVER,
        "VK_KHR_cooperative_matrix",
        ("cooperativeMatrix",),
    ),
    _Group(_MATRIX2_STRUCT, _NEVER, "VK_NV_cooperative_matrix2", MATRIX2),
)


def supported(physical: CData, api_version: int, extensions: Collection[str]) -> set[str]:
    """Those of the features above that a device has."""
    groups = [g for g in _GROUPS if api_version >= g.since or g.extension in extensions]
    structs = [_blank(group) for group in groups]
    core = new("VkPhysicalDeviceFeatures2", pNext=chain(structs))
    lib.vkGetPhysicalDeviceFeatures2(physical, core)
    names = {name for name in _CORE if getattr(core.features, name)}
    for group, struct in zip(groups, structs, strict=True):
        names.update(name for name in group.names if _flag(group, struct, name)[0])
    return names


def enabling(names: Collection[str], api_version: int) -> tuple[list[CData], list[str]]:
    """The structs to chain and the extensions to list, so that a new device has these features."""
    structs = [new("VkPhysicalDeviceFeatures2", features={name: name in names for name in _CORE})]
    extensions = []
    for group in _GROUPS:
        if wanted := [name for name in group.names if name in names]:
            structs.append(_blank(group))
            for name in wanted:
                _flag(group, structs[-1], name)[0] = 1
            if api_version < group.since:
                extensions.append(group.extension)
    return structs, extensions


def _blank(group: _Group) -> CData:
    if group.struct != _MATRIX2_STRUCT:
        return new(group.struct)
    # The `vulkan` package predates this struct: a header, then one VkBool32 for each feature.
    struct = ffi.new("VkBaseOutStructure[]", 1 + len(MATRIX2))
    struct[0].sType = _MATRIX2_STRUCTURE_TYPE
    return struct


def _flag(group: _Group, struct: CData, name: str) -> CData:
    """A pointer to a feature's VkBool32."""
    if group.struct != _MATRIX2_STRUCT:
        return ffi.addressof(struct, name)
    return ffi.cast("VkBool32 *", struct + 1) + MATRIX2.index(name)
