// A physical device: what it can do, and which of that we use.
// It must describe a device as runtime/backends/vulkan/adapter.py does, so that the same variants
// win.
#ifndef SHADERLOOM_V1_VK_ADAPTER_HPP
#define SHADERLOOM_V1_VK_ADAPTER_HPP

#include "shaderloom_vk_features.hpp"
#include "shaderloom_vk_matrices.hpp"

namespace shaderloom {
inline namespace v1 {
namespace vulkan {

inline const char* vendor_name(std::uint32_t id) {
  switch (id) {
    case 0x1002:
    case 0x1022: return "amd";
    case 0x1010: return "imagination";
    case 0x106B: return "apple";
    case 0x10DE: return "nvidia";
    case 0x13B5: return "arm";
    case 0x1AE0: return "google";
    case 0x5143: return "qualcomm";
    case 0x8086: return "intel";
    case 0x10005: return "mesa";
    default: return "other";
  }
}

inline const char* kind_name(VkPhysicalDeviceType type) {
  switch (type) {
    case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: return "discrete";
    case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: return "integrated";
    case VK_PHYSICAL_DEVICE_TYPE_CPU: return "cpu";
    default: return "other";
  }
}

// The size that a feature such as `subgroup_size_32` asks for, or 0.
inline std::uint32_t lanes_of(std::string_view feature) {
  for (std::uint32_t lanes = 4; lanes <= 128; lanes *= 2) {
    if (feature == "subgroup_size_" + std::to_string(lanes)) return lanes;
  }
  return 0;
}

// `info` describes the device as it is once opened with the features in `enabled`.
class Adapter {
 public:
  VkPhysicalDevice handle;
  VkPhysicalDeviceProperties properties{};
  VkPhysicalDeviceMemoryProperties memory{};
  std::uint32_t api_version = 0;
  std::vector<std::string> extensions;
  FeatureNames enabled;
  std::uint64_t max_allocation_bytes = 0, max_buffer_bytes = 0;
  std::int64_t max_pinned_threads = 0;  // the largest workgroup whose subgroups' size can be set
  std::array<std::uint8_t, VK_UUID_SIZE> uuid{};
  Device info;

  // `given` has the features of a device that is open already, and is null for a new one.
  Adapter(const Instance& instance, VkPhysicalDevice physical,
          const VkQueueFamilyProperties& family, const FeatureNames* given)
      : handle(physical), instance_(&instance) {
    instance.GetPhysicalDeviceProperties(handle, &properties);
    instance.GetPhysicalDeviceMemoryProperties(handle, &memory);
    api_version = (std::min)(instance.api_version, properties.apiVersion);
    extensions = extension_names(instance.EnumerateDeviceExtensionProperties, handle);
    enabled = given ? *given : FeatureChain::supported(instance, handle, api_version, extensions);
    const auto identity =
        query<VkPhysicalDeviceIDProperties>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES);
    std::copy_n(identity.deviceUUID, uuid.size(), uuid.begin());

    info.name = properties.deviceName;
    info.vendor = vendor_name(properties.vendorID);
    info.kind = kind_name(properties.deviceType);
    describe_subgroups();
    describe_matrices();
    describe_plain_features();
    offer("timestamps", family.timestampValidBits > 0);
    describe_limits();
    info.multiprocessors = multiprocessors();
    info = detail::dependable(info);
  }

  // The structs and extensions with which to create the device.
  FeatureChain wanted() const {
    FeatureChain chain(enabled, api_version);
    const char* const portability = "VK_KHR_portability_subset";
    if (has(extensions, portability)) chain.extensions.push_back(portability);
    return chain;
  }

  bool enables(std::initializer_list<std::string_view> names) const {
    return std::all_of(names.begin(), names.end(), [&](auto name) { return enabled.count(name); });
  }

 private:
  const Instance* instance_;

  template <class T>
  T query(T wanted) const {
    auto head = blank<VkPhysicalDeviceProperties2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2);
    head.pNext = &wanted;
    instance_->GetPhysicalDeviceProperties2(handle, &head);
    return wanted;
  }

  template <class T>
  T query(VkStructureType type) const {
    return query(blank<T>(type));
  }

  void offer(std::string feature, bool present) {
    if (present) info.features.push_back(std::move(feature));
  }

  bool has_f16() const { return enables({"shaderFloat16", "storageBuffer16BitAccess"}); }

  void describe_subgroups() {
    const auto subgroups = query<VkPhysicalDeviceSubgroupProperties>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES);
    const VkSubgroupFeatureFlags operations =
        VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_VOTE_BIT |
        VK_SUBGROUP_FEATURE_ARITHMETIC_BIT | VK_SUBGROUP_FEATURE_BALLOT_BIT |
        VK_SUBGROUP_FEATURE_SHUFFLE_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_RELATIVE_BIT |
        VK_SUBGROUP_FEATURE_QUAD_BIT;
    if (!(subgroups.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT)) return;
    if (~subgroups.supportedOperations & operations) return;
    // A shader that has both f16 and subgroups may use them together.
    if (has_f16() && !enables({"shaderSubgroupExtendedTypes"})) return;

    const std::int64_t size = subgroups.subgroupSize;
    // Intel's drivers report 32, and choose 8, 16 or 32 for each pipeline.
    std::int64_t fewest = info.vendor == "intel" ? std::min<std::int64_t>(size, 8) : size,
                 most = size;
    // From Vulkan 1.3 on, the size may vary even if an engine has not enabled its control.
    const bool controlled = enables({"subgroupSizeControl"});
    if (controlled || api_version >= VK_API_VERSION_1_3) {
      const auto control = query<VkPhysicalDeviceSubgroupSizeControlProperties>(
          VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES);
      fewest = control.minSubgroupSize;
      most = control.maxSubgroupSize;
      if (controlled && control.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) {
        max_pinned_threads = most * control.maxComputeWorkgroupSubgroups;
      }
    }
    for (std::int64_t lanes = 4; lanes <= 128; lanes *= 2) {
      const bool exact = max_pinned_threads || fewest == most;
      offer("subgroup_size_" + std::to_string(lanes), exact && fewest <= lanes && lanes <= most);
    }
    const std::int64_t at_usual_size = most ? max_pinned_threads / most * size : 0;
    if (at_usual_size >= properties.limits.maxComputeWorkGroupInvocations) {
      fewest = most = size;
      max_pinned_threads = at_usual_size;
    }
    info.min_subgroup_size = fewest;
    info.subgroup_size = most;
    offer("subgroups", most > 0);
    offer("clustered_subgroups",
          most > 0 && subgroups.supportedOperations & VK_SUBGROUP_FEATURE_CLUSTERED_BIT);
  }

  // Also drops the Vulkan features that are no use by themselves.
  void describe_matrices() {
    // Shaders with matrices are SPIR-V 1.6, whose workgroup sizes need maintenance4.
    const bool matrix = info.subgroup_size > 0 && has_f16() && api_version >= VK_API_VERSION_1_3 &&
                        enables({"cooperativeMatrix", "vulkanMemoryModel", "computeFullSubgroups",
                                 "maintenance4"}) &&
                        query(MatrixStages()).stages & VK_SHADER_STAGE_COMPUTE_BIT;
    // Block loads hand the decoding function a pointer into the buffer.
    std::vector<std::string_view> second = {"bufferDeviceAddress"};
    for (const Feature& feature : kFeatures) {
      if (feature.own.type == kMatrix2Features) second.push_back(feature.name);
    }
    const bool matrix2 =
        matrix && std::all_of(second.begin(), second.end(), [&](auto n) { return enables({n}); }) &&
        serves_workgroups(*instance_, handle, query(MatrixLimits()));
    offer("cooperative_matrix", matrix);
    offer("cooperative_matrix2", matrix2);
    if (matrix) {
      const std::vector<Product> products = subgroup_products(*instance_, handle);
      describe_products(products, info);
      offer("int8_matrices", multiplies_bytes(products));
    } else {
      enabled.erase("cooperativeMatrix");
      // Alone, the memory model would make every atomic on a buffer invalid.
      if (!enables({"vulkanMemoryModelDeviceScope"})) enabled.erase("vulkanMemoryModel");
    }
    for (std::string_view name : second) {
      if (!matrix2) enabled.erase(name);
    }
  }

  void describe_plain_features() {
    offer("f16", has_f16());
    offer("int8", enables({"shaderInt8", "storageBuffer8BitAccess"}));
    offer("int16", enables({"shaderInt16", "storageBuffer16BitAccess"}));
    offer("int64", enables({"shaderInt64"}));
    offer("f64", enables({"shaderFloat64"}));
    offer("dot_product", enables({"shaderIntegerDotProduct"}));
    offer("int64_atomics",
          enables({"shaderInt64", "shaderBufferInt64Atomics", "shaderSharedInt64Atomics"}));
    offer("f32_atomics", enables({"shaderBufferFloat32Atomics", "shaderBufferFloat32AtomicAdd",
                                  "shaderSharedFloat32Atomics", "shaderSharedFloat32AtomicAdd"}));
    offer("memory_model", enables({"vulkanMemoryModel", "vulkanMemoryModelDeviceScope"}));
  }

  void describe_limits() {
    max_allocation_bytes = query<VkPhysicalDeviceMaintenance3Properties>(
                               VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES)
                               .maxMemoryAllocationSize;
    std::uint64_t most = 0;
    for (std::uint32_t i = 0; i < memory.memoryTypeCount; ++i) {
      const VkMemoryType& type = memory.memoryTypes[i];
      if (!(type.propertyFlags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)) continue;
      most = std::max<std::uint64_t>(most, memory.memoryHeaps[type.heapIndex].size);
    }
    most = (std::min)(most, max_allocation_bytes);
    if (enables({"maintenance4"}) || api_version >= VK_API_VERSION_1_3) {
      most = std::min<std::uint64_t>(most,
                                     query<VkPhysicalDeviceMaintenance4Properties>(
                                         VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES)
                                         .maxBufferSize);
    }
    max_buffer_bytes = most / 16 * 16;

    const VkPhysicalDeviceLimits& limits = properties.limits;
    info.max_workgroup_memory = limits.maxComputeSharedMemorySize;
    info.max_workgroup_threads = limits.maxComputeWorkGroupInvocations;
    std::copy_n(limits.maxComputeWorkGroupSize, 3, info.max_workgroup_size.begin());
    std::copy_n(limits.maxComputeWorkGroupCount, 3, info.max_grid.begin());
    info.max_bindings = (std::min)(limits.maxPerStageDescriptorStorageBuffers,
                                   limits.maxDescriptorSetStorageBuffers);
    info.max_binding_bytes = static_cast<std::int64_t>(
        std::min<std::uint64_t>(limits.maxStorageBufferRange / 16 * 16, max_buffer_bytes));
    info.max_texture_extent = limits.maxImageDimension3D;
    info.max_texture_extent_2d = limits.maxImageDimension2D;
  }

  std::int64_t multiprocessors() const {
    std::uint32_t count = 0;
    if (has(extensions, "VK_NV_shader_sm_builtins")) {
      count = query<VkPhysicalDeviceShaderSMBuiltinsPropertiesNV>(
                  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV)
                  .shaderSMCount;
    } else if (has(extensions, "VK_AMD_shader_core_properties2")) {
      count = query<VkPhysicalDeviceShaderCoreProperties2AMD>(
                  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD)
                  .activeComputeUnitCount;
    } else if (has(extensions, "VK_AMD_shader_core_properties")) {
      const auto cores = query<VkPhysicalDeviceShaderCorePropertiesAMD>(
          VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD);
      count = cores.shaderEngineCount * cores.shaderArraysPerEngineCount *
              cores.computeUnitsPerShaderArray;
    }
    return count ? count : info.kind == "discrete" ? 64 : info.kind == "cpu" ? 4 : 16;
  }
};

inline std::vector<VkQueueFamilyProperties> families_of(const Instance& instance,
                                                        VkPhysicalDevice physical) {
  return listed(VkQueueFamilyProperties{}, instance.GetPhysicalDeviceQueueFamilyProperties,
                physical);
}

inline bool is_recent(const Instance& instance, VkPhysicalDevice physical) {
  VkPhysicalDeviceProperties properties;
  instance.GetPhysicalDeviceProperties(physical, &properties);
  return properties.apiVersion >= VK_API_VERSION_1_1;
}

// The Vulkan 1.1 devices that can compute, best first, each with its first family that can.
inline std::vector<std::pair<Adapter, std::uint32_t>> find_adapters(const Instance& instance) {
  const auto all = listed(VkPhysicalDevice{}, instance.EnumeratePhysicalDevices, instance.handle);
  std::vector<std::pair<Adapter, std::uint32_t>> adapters;
  for (const std::string_view kind : {"discrete", "integrated", "other", "cpu"}) {
    for (VkPhysicalDevice physical : all) {
      VkPhysicalDeviceProperties properties;
      instance.GetPhysicalDeviceProperties(physical, &properties);
      if (kind_name(properties.deviceType) != kind || !is_recent(instance, physical)) continue;
      const auto families = families_of(instance, physical);
      for (std::uint32_t family = 0; family < families.size(); ++family) {
        if (!(families[family].queueFlags & VK_QUEUE_COMPUTE_BIT)) continue;
        adapters.emplace_back(Adapter(instance, physical, families[family], nullptr), family);
        break;
      }
    }
  }
  return adapters;
}

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
