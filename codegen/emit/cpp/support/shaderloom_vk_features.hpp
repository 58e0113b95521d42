// The optional Vulkan features that shaders may use: how to ask for each, and how to enable it.
// runtime/backends/vulkan/features.py has the same list.
#ifndef SHADERLOOM_V1_VK_FEATURES_HPP
#define SHADERLOOM_V1_VK_FEATURES_HPP

#include <set>

#include "shaderloom_vk_instance.hpp"

namespace shaderloom {
inline namespace v1 {
namespace vulkan {

// A struct of features is a header and then flags. A flag is given by its struct and its offset, so
// those that are newer than the installed headers work too.
struct Flag {
  std::int32_t type;
  std::size_t offset;
};

struct Feature {
  std::string_view name;
  Flag own;
  Flag merged;  // where an engine may enable it instead; zeros if nowhere
  std::uint32_t since;
  const char* extension;
};

inline constexpr std::uint32_t kNever = ~std::uint32_t{0};
inline constexpr std::size_t kFirstFlag = sizeof(VkBaseOutStructure);
inline constexpr std::int32_t kMatrixFeatures = 1000506000, kMatrix2Features = 1000593000;

// clang-format off
#define SHADERLOOM_FLAG(type, Struct, name) \
  {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type, offsetof(VkPhysicalDevice##Struct, name)}
#define SHADERLOOM_CORE(name) \
  {#name, SHADERLOOM_FLAG(FEATURES_2, Features2, features.name), {}, 0, nullptr}
#define SHADERLOOM_SINCE(minor, type, Struct, extension, name)                    \
  {#name, SHADERLOOM_FLAG(type##_FEATURES, Struct##Features, name),               \
   SHADERLOOM_FLAG(VULKAN_1_##minor##_FEATURES, Vulkan1##minor##Features, name),  \
   VK_API_VERSION_1_##minor, "VK_" #extension}
#define SHADERLOOM_FLOAT(name)                                                                   \
  {#name, SHADERLOOM_FLAG(SHADER_ATOMIC_FLOAT_FEATURES_EXT, ShaderAtomicFloatFeaturesEXT, name), \
   {}, kNever, "VK_EXT_shader_atomic_float"}
#define SHADERLOOM_MATRIX2(place, name) \
  {#name, {kMatrix2Features, kFirstFlag + 4 * place}, {}, kNever, "VK_NV_cooperative_matrix2"}

inline constexpr Feature kFeatures[] = {
  SHADERLOOM_CORE(shaderInt16),
  SHADERLOOM_CORE(shaderInt64),
  SHADERLOOM_CORE(shaderFloat64),
  SHADERLOOM_SINCE(1, 16BIT_STORAGE, 16BitStorage, KHR_16bit_storage, storageBuffer16BitAccess),
  SHADERLOOM_SINCE(1, 16BIT_STORAGE, 16BitStorage, KHR_16bit_storage, uniformAndStorageBuffer16BitAccess),
  SHADERLOOM_SINCE(2, 8BIT_STORAGE, 8BitStorage, KHR_8bit_storage, storageBuffer8BitAccess),
  SHADERLOOM_SINCE(2, 8BIT_STORAGE, 8BitStorage, KHR_8bit_storage, uniformAndStorageBuffer8BitAccess),
  SHADERLOOM_SINCE(2, SHADER_FLOAT16_INT8, ShaderFloat16Int8, KHR_shader_float16_int8, shaderFloat16),
  SHADERLOOM_SINCE(2, SHADER_FLOAT16_INT8, ShaderFloat16Int8, KHR_shader_float16_int8, shaderInt8),
  SHADERLOOM_SINCE(2, VULKAN_MEMORY_MODEL, VulkanMemoryModel, KHR_vulkan_memory_model, vulkanMemoryModel),
  SHADERLOOM_SINCE(2, VULKAN_MEMORY_MODEL, VulkanMemoryModel, KHR_vulkan_memory_model, vulkanMemoryModelDeviceScope),
  SHADERLOOM_SINCE(2, SHADER_SUBGROUP_EXTENDED_TYPES, ShaderSubgroupExtendedTypes, KHR_shader_subgroup_extended_types, shaderSubgroupExtendedTypes),
  SHADERLOOM_SINCE(2, BUFFER_DEVICE_ADDRESS, BufferDeviceAddress, KHR_buffer_device_address, bufferDeviceAddress),
  SHADERLOOM_SINCE(2, SHADER_ATOMIC_INT64, ShaderAtomicInt64, KHR_shader_atomic_int64, shaderBufferInt64Atomics),
  SHADERLOOM_SINCE(2, SHADER_ATOMIC_INT64, ShaderAtomicInt64, KHR_shader_atomic_int64, shaderSharedInt64Atomics),
  SHADERLOOM_SINCE(3, SUBGROUP_SIZE_CONTROL, SubgroupSizeControl, EXT_subgroup_size_control, subgroupSizeControl),
  SHADERLOOM_SINCE(3, SUBGROUP_SIZE_CONTROL, SubgroupSizeControl, EXT_subgroup_size_control, computeFullSubgroups),
  SHADERLOOM_SINCE(3, MAINTENANCE_4, Maintenance4, KHR_maintenance4, maintenance4),
  SHADERLOOM_SINCE(3, SHADER_INTEGER_DOT_PRODUCT, ShaderIntegerDotProduct, KHR_shader_integer_dot_product, shaderIntegerDotProduct),
  SHADERLOOM_FLOAT(shaderBufferFloat32Atomics),
  SHADERLOOM_FLOAT(shaderBufferFloat32AtomicAdd),
  SHADERLOOM_FLOAT(shaderSharedFloat32Atomics),
  SHADERLOOM_FLOAT(shaderSharedFloat32AtomicAdd),
  {"cooperativeMatrix", {kMatrixFeatures, kFirstFlag}, {}, kNever, "VK_KHR_cooperative_matrix"},
  SHADERLOOM_MATRIX2(0, cooperativeMatrixWorkgroupScope),
  SHADERLOOM_MATRIX2(1, cooperativeMatrixFlexibleDimensions),
  SHADERLOOM_MATRIX2(2, cooperativeMatrixReductions),
  SHADERLOOM_MATRIX2(3, cooperativeMatrixConversions),
  SHADERLOOM_MATRIX2(4, cooperativeMatrixPerElementOperations),
  SHADERLOOM_MATRIX2(5, cooperativeMatrixTensorAddressing),
  SHADERLOOM_MATRIX2(6, cooperativeMatrixBlockLoads),
};
// clang-format on

#undef SHADERLOOM_FLAG
#undef SHADERLOOM_CORE
#undef SHADERLOOM_SINCE
#undef SHADERLOOM_FLOAT
#undef SHADERLOOM_MATRIX2

using FeatureNames = std::set<std::string_view>;

// The features that are set in a chain of structs.
inline FeatureNames features_in(const void* chain) {
  FeatureNames names;
  while (chain) {
    const auto word = [&](std::size_t offset) {
      std::int32_t value;
      std::memcpy(&value, static_cast<const char*>(chain) + offset, sizeof value);
      return value;
    };
    for (const Feature& feature : kFeatures) {
      for (const Flag& flag : {feature.own, feature.merged}) {
        if (flag.offset && flag.type == word(0) && word(flag.offset)) names.insert(feature.name);
      }
    }
    const char* const next = static_cast<const char*>(chain) + offsetof(VkBaseInStructure, pNext);
    std::memcpy(&chain, next, sizeof chain);
  }
  return names;
}

inline FeatureNames features_of(const VkDeviceCreateInfo& info) {
  auto core = blank<VkPhysicalDeviceFeatures2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2);
  core.pNext = const_cast<void*>(info.pNext);
  if (info.pEnabledFeatures) core.features = *info.pEnabledFeatures;
  return features_in(&core);
}

// The structs to chain and the extensions to list, so that a new device has some features.
class FeatureChain {
 public:
  std::vector<const char*> extensions;

  FeatureChain() { add(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2); }

  FeatureChain(const FeatureNames& names, std::uint32_t api_version) : FeatureChain() {
    for (const Feature& feature : kFeatures) {
      if (!names.count(feature.name)) continue;
      const std::size_t before = structs_.size();
      add(feature.own.type).flags[(feature.own.offset - kFirstFlag) / 4] = VK_TRUE;
      if (structs_.size() > before && api_version < feature.since) {
        extensions.push_back(feature.extension);
      }
    }
  }

  // It points into this object.
  VkPhysicalDeviceFeatures2* head() {
    for (std::size_t i = 1; i < structs_.size(); ++i) structs_[i - 1].next = &structs_[i];
    return static_cast<VkPhysicalDeviceFeatures2*>(static_cast<void*>(structs_.data()));
  }

  static FeatureNames supported(const Instance& instance, VkPhysicalDevice physical,
                                std::uint32_t api_version,
                                const std::vector<std::string>& offered) {
    FeatureChain chain;
    for (const Feature& feature : kFeatures) {
      if (api_version >= feature.since || has(offered, feature.extension))
        chain.add(feature.own.type);
    }
    instance.GetPhysicalDeviceFeatures2(physical, chain.head());
    return features_in(chain.head());
  }

 private:
  struct Struct {
    std::int32_t type;
    void* next;
    VkBool32 flags[sizeof(VkPhysicalDeviceFeatures) / 4];  // no other has as many
  };

  std::vector<Struct> structs_;

  Struct& add(std::int32_t type) {
    for (Struct& each : structs_) {
      if (each.type == type) return each;
    }
    return structs_.emplace_back(Struct{type, nullptr, {}});
  }
};

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
