"""A physical device: what it can do, and which of that we use."""

import struct

from shaderloom.runtime.backends.hardware import estimate_multiprocessors, vendor_name
from shaderloom.runtime.backends.protocol import DeviceInfo, matrix_fields, subgroup_features

from . import features, matrices
from .api import NULL, CData, extension_names, ffi, lib, listed, new, text, version, vk

HOST_MEMORY = "VK_EXT_external_memory_host"

_BEST_FIRST = ("discrete", "integrated", "other", "cpu")
_KINDS = {
    vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: "discrete",
    vk.VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: "integrated",
    vk.VK_PHYSICAL_DEVICE_TYPE_CPU: "cpu",
}
_COMPUTE = vk.VK_SHADER_STAGE_COMPUTE_BIT
_SUBGROUP_OPERATIONS = (
    vk.VK_SUBGROUP_FEATURE_BASIC_BIT
    | vk.VK_SUBGROUP_FEATURE_VOTE_BIT
    | vk.VK_SUBGROUP_FEATURE_ARITHMETIC_BIT
    | vk.VK_SUBGROUP_FEATURE_BALLOT_BIT
    | vk.VK_SUBGROUP_FEATURE_SHUFFLE_BIT
    | vk.VK_SUBGROUP_FEATURE_SHUFFLE_RELATIVE_BIT
    | vk.VK_SUBGROUP_FEATURE_QUAD_BIT
)
_F16 = {"shaderFloat16", "storageBuffer16BitAccess"}
_MATRIX = {"cooperativeMatrix", "vulkanMemoryModel", "computeFullSubgroups", *_F16}
# Block loads hand the decoding function a pointer into the buffer.
_MATRIX2 = {*features.MATRIX2, "bufferDeviceAddress"}


def find_adapters(instance: CData, api_version: int) -> list["Adapter"]:
    """The Vulkan 1.1 devices that can compute, best first."""
    count = ffi.new("uint32_t *")
    if lib.vkEnumeratePhysicalDevices(instance, count, NULL) == vk.VK_ERROR_INITIALIZATION_FAILED:
        return []  # drivers are installed, and none found its hardware
    handles, found = listed(lib.vkEnumeratePhysicalDevices, "VkPhysicalDevice", instance)
    adapters = []
    for handle in handles[0:found]:
        properties = ffi.new("VkPhysicalDeviceProperties *")
        lib.vkGetPhysicalDeviceProperties(handle, properties)
        usable = min(api_version, properties.apiVersion)
        if usable >= version(1, 1) and (family := _compute_family(handle)):
            adapters.append(Adapter(instance, handle, properties, usable, *family))
    return sorted(adapters, key=lambda adapter: _BEST_FIRST.index(adapter.info.kind))


def _compute_family(physical: CData) -> tuple[int, int] | None:
    """The first queue family that can compute, and the valid bits in its timestamps."""
    families, count = listed(
        lib.vkGetPhysicalDeviceQueueFamilyProperties, "VkQueueFamilyProperties", physical
    )
    for index in range(count):
        if families[index].queueFlags & vk.VK_QUEUE_COMPUTE_BIT:
            return index, families[index].timestampValidBits
    return None


class Adapter:
    """`info` describes the device as it is once opened with the Vulkan features in `enabled`."""

    def __init__(
        self,
        instance: CData,
        handle: CData,
        properties: CData,
        api_version: int,
        queue_family: int,
        timestamp_bits: int,
    ) -> None:
        self.handle = handle
        self.api_version = api_version
        self.queue_family = queue_family
        self.timestamp_bits = timestamp_bits
        self._properties = properties  # owns the memory of `limits`
        self.limits = properties.limits
        self.extensions = extension_names(lib.vkEnumerateDeviceExtensionProperties, handle, NULL)
        self.enabled = features.supported(handle, api_version, self.extensions)
        #: What a pipeline cache must have been written by.
        self.identity = struct.pack(
            "<3I16s",
            properties.vendorID,
            properties.deviceID,
            properties.driverVersion,
            bytes(ffi.buffer(properties.pipelineCacheUUID)),
        )

        memory = ffi.new("VkPhysicalDeviceMemoryProperties *")
        lib.vkGetPhysicalDeviceMemoryProperties(handle, memory)
        #: The property flags of each memory type, and the size of its heap.
        self.memory_types: list[tuple[int, int]] = [
            (kind.propertyFlags, memory.memoryHeaps[kind.heapIndex].size)
            for kind in memory.memoryTypes[0 : memory.memoryTypeCount]
        ]
        local = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
        self.local_bytes = max(size for flags, size in self.memory_types if flags & local)
        maintenance = self._query("VkPhysicalDeviceMaintenance3Properties")
        self.max_allocation_bytes: int = maintenance.maxMemoryAllocationSize

        fewest_lanes, most_lanes, self.max_pinned_threads = self._subgroup_sizes()
        names = self._settle_features(instance, subgroups=most_lanes > 0)
        #: The size that each `subgroup_size_N` feature asks for.
        self.lanes_of = self._exact_sizes(fewest_lanes, most_lanes)
        names |= frozenset(self.lanes_of)
        shapes = matrices.subgroup_shapes(instance, handle) if "cooperative_matrix" in names else []
        kind = _KINDS.get(properties.deviceType, "other")
        limits = self.limits
        max_buffer_bytes = self._max_buffer_bytes()
        self.info = DeviceInfo(
            backend="vulkan",
            name=text(properties.deviceName),
            driver=self._driver(),
            vendor=vendor_name(properties.vendorID),
            kind=kind,
            features=names,
            subgroup_size=most_lanes,
            min_subgroup_size=fewest_lanes,
            **matrix_fields(shapes),
            multiprocessors=self._multiprocessors() or estimate_multiprocessors(kind),
            max_workgroup_memory=limits.maxComputeSharedMemorySize,
            max_workgroup_threads=limits.maxComputeWorkGroupInvocations,
            max_workgroup_size=tuple(limits.maxComputeWorkGroupSize),
            max_bindings=min(
                limits.maxPerStageDescriptorStorageBuffers, limits.maxDescriptorSetStorageBuffers
            ),
            max_binding_bytes=min(limits.maxStorageBufferRange & ~15, max_buffer_bytes),
            max_buffer_bytes=max_buffer_bytes,
            max_texture_extent=limits.maxImageDimension3D,
            max_texture_extent_2d=limits.maxImageDimension2D,
            max_grid=tuple(limits.maxComputeWorkGroupCount),
        )

    def uuid(self) -> str:
        """In hex. Other APIs know the device by the same one."""
        identity = self._query("VkPhysicalDeviceIDProperties")
        return bytes(ffi.buffer(identity.deviceUUID)).hex()

    def host_alignment(self) -> int:
        """Of the start and size of the host's own memory, for the device to use it, or 0."""
        if HOST_MEMORY not in self.extensions:
            return 0
        properties = self._query("VkPhysicalDeviceExternalMemoryHostPropertiesEXT")
        return int(properties.minImportedHostPointerAlignment)

    def _query(self, name: str) -> CData:
        properties = new(name)
        head = new("VkPhysicalDeviceProperties2", pNext=properties)
        lib.vkGetPhysicalDeviceProperties2(self.handle, head)
        return properties

    def _subgroup_sizes(self) -> tuple[int, int, int]:
        """The fewest and most lanes, and the largest workgroup whose size can be pinned."""
        subgroups = self._query("VkPhysicalDeviceSubgroupProperties")
        if (
            not subgroups.supportedStages & _COMPUTE
            or subgroups.supportedOperations & _SUBGROUP_OPERATIONS != _SUBGROUP_OPERATIONS
            # A shader that has both f16 and subgroups may use them together.
            or (self.enabled >= _F16 and "shaderSubgroupExtendedTypes" not in self.enabled)
        ):
            return 0, 0, 0
        size = subgroups.subgroupSize
        if "subgroupSizeControl" not in self.enabled:
            # Intel's drivers report 32, and choose 8, 16 or 32 for each pipeline.
            intel = vendor_name(self._properties.vendorID) == "intel"
            return min(size, 8) if intel else size, size, 0
        control = self._query("VkPhysicalDeviceSubgroupSizeControlProperties")
        fewest, most = control.minSubgroupSize, control.maxSubgroupSize
        if not control.requiredSubgroupSizeStages & _COMPUTE:
            return fewest, most, 0
        count = control.maxComputeWorkgroupSubgroups
        if size * count >= self.limits.maxComputeWorkGroupInvocations:
            return size, size, size * count
        return fewest, most, most * count

    def _exact_sizes(self, fewest: int, most: int) -> dict[str, int]:
        if self.max_pinned_threads:
            control = self._query("VkPhysicalDeviceSubgroupSizeControlProperties")
            return subgroup_features(control.minSubgroupSize, control.maxSubgroupSize)
        return subgroup_features(fewest, most) if fewest == most else {}

    def _settle_features(self, instance: CData, *, subgroups: bool) -> frozenset[str]:
        """Name what shaders may require, and drop Vulkan features that are no use by themselves."""
        # Generated shaders with matrices are SPIR-V 1.6.
        matrix = subgroups and self.enabled >= _MATRIX and self.api_version >= version(1, 3)
        if matrix:
            properties = self._query("VkPhysicalDeviceCooperativeMatrixPropertiesKHR")
            matrix = bool(properties.cooperativeMatrixSupportedStages & _COMPUTE)
        matrix2 = matrix and self.enabled >= _MATRIX2
        if matrix2:
            matrix2 = matrices.serves_workgroups(*matrices.flexible(instance, self.handle))
        if not matrix:
            self.enabled.discard("cooperativeMatrix")
            # Alone, the memory model would make every atomic on a buffer invalid.
            if "vulkanMemoryModelDeviceScope" not in self.enabled:
                self.enabled.discard("vulkanMemoryModel")
        if not matrix2:
            self.enabled -= _MATRIX2
        operations = self._query("VkPhysicalDeviceSubgroupProperties").supportedOperations
        present = {
            **{name: self.enabled >= needs for name, needs in features.PLAIN.items()},
            "clustered_subgroups": subgroups and operations & vk.VK_SUBGROUP_FEATURE_CLUSTERED_BIT,
            "f16": self.enabled >= _F16,
            "subgroups": subgroups,
            "cooperative_matrix": matrix,
            "cooperative_matrix2": matrix2,
            "int8_matrices": matrix and matrices.multiplies_bytes(instance, self.handle),
            "timestamps": self.timestamp_bits > 0,
        }
        return frozenset(name for name, has in present.items() if has)

    def _multiprocessors(self) -> int:
        if "VK_NV_shader_sm_builtins" in self.extensions:
            return int(self._query("VkPhysicalDeviceShaderSMBuiltinsPropertiesNV").shaderSMCount)
        if "VK_AMD_shader_core_properties2" in self.extensions:
            cores = self._query("VkPhysicalDeviceShaderCoreProperties2AMD")
            return int(cores.activeComputeUnitCount)
        if "VK_AMD_shader_core_properties" in self.extensions:
            cores = self._query("VkPhysicalDeviceShaderCorePropertiesAMD")
            arrays = cores.shaderEngineCount * cores.shaderArraysPerEngineCount
            return int(arrays * cores.computeUnitsPerShaderArray)
        return 0

    def _max_buffer_bytes(self) -> int:
        most = min(self.max_allocation_bytes, self.local_bytes)
        if "maintenance4" in self.enabled:
            most = min(most, self._query("VkPhysicalDeviceMaintenance4Properties").maxBufferSize)
        return most & ~15

    def _driver(self) -> str:
        if self.api_version < version(1, 2) and "VK_KHR_driver_properties" not in self.extensions:
            return f"version {self._properties.driverVersion:#x}"
        driver = self._query("VkPhysicalDeviceDriverProperties")
        details = text(driver.driverInfo) or f"{self._properties.driverVersion:#x}"
        return f"{text(driver.driverName)} {details}"
