// The system's Vulkan, but it counts calls, fails one on request, and poisons new memory.
#pragma once

#include <map>

#include "shaderloom_gpu.hpp"

namespace watched {

inline std::mutex mutex;
inline std::map<std::string, long> counts;
inline std::string doomed;    // the function that will fail, or * for any that can
inline long calls_left = -1;  // before it does
inline VkResult error = VK_SUCCESS;
inline VkPhysicalDeviceMemoryProperties memory;
inline PFN_vkGetDeviceProcAddr real_device_proc;

inline bool fails(const std::string& name) {
  const std::lock_guard<std::mutex> lock(mutex);
  ++counts[name];
  return (doomed == name || doomed == "*") && calls_left-- == 0;
}

template <int Id, class Function>
struct Hook;

template <int Id, class Returned, class... Arguments>
struct Hook<Id, Returned(VKAPI_PTR*)(Arguments...)> {
  static inline Returned(VKAPI_PTR* real)(Arguments...);
  static inline std::string name;

  static Returned VKAPI_CALL call(Arguments... arguments) {
    if constexpr (std::is_void_v<Returned>) {
      const std::lock_guard<std::mutex> lock(mutex);
      ++counts[name];
    } else if (fails(name)) {
      return error;
    }
    return real(arguments...);
  }
};

inline std::map<VkDeviceMemory, long> sizes;

inline VkResult VKAPI_CALL allocate(VkDevice device, const VkMemoryAllocateInfo* info,
                                    const VkAllocationCallbacks*, VkDeviceMemory* made) {
  if (fails("AllocateMemory")) return error;
#define REAL(name) reinterpret_cast<PFN_vk##name>(real_device_proc(device, "vk" #name))
  if (const VkResult result = REAL(AllocateMemory)(device, info, nullptr, made)) return result;
  const VkMemoryPropertyFlags flags = memory.memoryTypes[info->memoryTypeIndex].propertyFlags;
  void* host = nullptr;
  if (flags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT &&
      REAL(MapMemory)(device, *made, 0, VK_WHOLE_SIZE, 0, &host) == VK_SUCCESS) {
    std::memset(host, 0xff, info->allocationSize);
    REAL(UnmapMemory)(device, *made);
  }
  counts["bytes"] += sizes[*made] = static_cast<long>(info->allocationSize);
  return VK_SUCCESS;
}

inline void VKAPI_CALL release(VkDevice device, VkDeviceMemory freed,
                               const VkAllocationCallbacks*) {
  counts["bytes"] -= sizes[freed];
  REAL(FreeMemory)(device, freed, nullptr);
}

inline std::map<VkBuffer, std::string> buffers;  // each one's name among the counts

inline VkResult VKAPI_CALL create(VkDevice device, const VkBufferCreateInfo* info,
                                  const VkAllocationCallbacks*, VkBuffer* made) {
  if (fails("CreateBuffer")) return error;
  if (const VkResult result = REAL(CreateBuffer)(device, info, nullptr, made)) return result;
  ++counts[buffers[*made] = "buffers of " + std::to_string(info->size)];
  return VK_SUCCESS;
}

inline void VKAPI_CALL destroy(VkDevice device, VkBuffer buffer, const VkAllocationCallbacks*) {
  if (buffer) --counts[buffers[buffer]];
  REAL(DestroyBuffer)(device, buffer, nullptr);
}

inline PFN_vkGetPhysicalDeviceMemoryProperties real_get_memory;

inline void VKAPI_CALL get_memory(VkPhysicalDevice physical,
                                  VkPhysicalDeviceMemoryProperties* found) {
  real_get_memory(physical, found);
  // The best device is asked first, and it is the one that the tests open.
  if (!memory.memoryTypeCount) memory = *found;
}

inline PFN_vkVoidFunction VKAPI_CALL device_proc(VkDevice device, const char* wanted) {
  const PFN_vkVoidFunction found = real_device_proc(device, wanted);
  const std::string name = wanted + 2;
  if (name == "AllocateMemory") return reinterpret_cast<PFN_vkVoidFunction>(allocate);
  if (name == "FreeMemory") return reinterpret_cast<PFN_vkVoidFunction>(release);
  if (name == "CreateBuffer") return reinterpret_cast<PFN_vkVoidFunction>(create);
  if (name == "DestroyBuffer") return reinterpret_cast<PFN_vkVoidFunction>(destroy);
#define WATCH(function)                                     \
  if (name == #function) {                                  \
    using Own = Hook<__COUNTER__, PFN_vk##function>;        \
    Own::real = reinterpret_cast<PFN_vk##function>(found);  \
    Own::name = name;                                       \
    return reinterpret_cast<PFN_vkVoidFunction>(Own::call); \
  }
  // clang-format off
  WATCH(AllocateCommandBuffers) WATCH(AllocateDescriptorSets) WATCH(BeginCommandBuffer)
  WATCH(BindBufferMemory) WATCH(BindImageMemory) WATCH(CmdDispatch)
  WATCH(CreateCommandPool) WATCH(CreateComputePipelines) WATCH(CreateDescriptorPool)
  WATCH(CreateDescriptorSetLayout) WATCH(CreateFence) WATCH(CreateImage) WATCH(CreateImageView)
  WATCH(CreatePipelineLayout) WATCH(CreateShaderModule) WATCH(EndCommandBuffer) WATCH(MapMemory)
  WATCH(QueueSubmit) WATCH(ResetFences) WATCH(WaitForFences)
  // clang-format on
  return found;
}

inline PFN_vkVoidFunction VKAPI_CALL loader(VkInstance instance, const char* wanted) {
  static const PFN_vkGetInstanceProcAddr real = shaderloom::vulkan::system_loader();
  const PFN_vkVoidFunction found = real(instance, wanted);
  if (wanted == std::string("vkGetDeviceProcAddr")) {
    real_device_proc = reinterpret_cast<PFN_vkGetDeviceProcAddr>(found);
    return reinterpret_cast<PFN_vkVoidFunction>(device_proc);
  }
  if (wanted == std::string("vkGetPhysicalDeviceMemoryProperties")) {
    real_get_memory = reinterpret_cast<PFN_vkGetPhysicalDeviceMemoryProperties>(found);
    return reinterpret_cast<PFN_vkVoidFunction>(get_memory);
  }
  return found;
}

}  // namespace watched
