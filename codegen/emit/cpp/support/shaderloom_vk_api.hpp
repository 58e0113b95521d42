// Vulkan's functions, which are looked up at run time so that nothing links to the loader.
#ifndef SHADERLOOM_V1_VK_API_HPP
#define SHADERLOOM_V1_VK_API_HPP

#include <vulkan/vulkan_core.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include "shaderloom.hpp"
#include "shaderloom_outcome.hpp"

#ifndef VK_VERSION_1_3
#error "shaderloom needs the headers of Vulkan 1.3 or later. It still runs on Vulkan 1.1."
#endif

// clang-format off
#define SHADERLOOM_INSTANCE_FUNCTIONS(X)                                         \
  X(CreateDevice) X(DestroyInstance) X(EnumerateDeviceExtensionProperties)       \
  X(EnumeratePhysicalDevices) X(GetDeviceProcAddr) X(GetPhysicalDeviceFeatures2) \
  X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceProperties)            \
  X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceQueueFamilyProperties)

#define SHADERLOOM_DEVICE_FUNCTIONS(X)                                                           \
  X(AllocateCommandBuffers) X(AllocateDescriptorSets) X(AllocateMemory) X(BeginCommandBuffer)    \
  X(BindBufferMemory) X(BindImageMemory) X(CmdBindDescriptorSets) X(CmdBindPipeline)             \
  X(CmdCopyBuffer) X(CmdCopyBufferToImage) X(CmdCopyImageToBuffer) X(CmdDispatch)                \
  X(CmdFillBuffer) X(CmdPipelineBarrier) X(CmdUpdateBuffer) X(CreateBuffer) X(CreateCommandPool) \
  X(CreateComputePipelines) X(CreateDescriptorPool) X(CreateDescriptorSetLayout) X(CreateFence)  \
  X(CreateImage) X(CreateImageView) X(CreatePipelineCache) X(CreatePipelineLayout)               \
  X(CreateShaderModule) X(DestroyBuffer) X(DestroyCommandPool) X(DestroyDescriptorPool)          \
  X(DestroyDescriptorSetLayout) X(DestroyDevice) X(DestroyFence) X(DestroyImage)                 \
  X(DestroyImageView) X(DestroyPipeline) X(DestroyPipelineCache) X(DestroyPipelineLayout)        \
  X(DestroyShaderModule) X(EndCommandBuffer) X(FreeMemory) X(GetBufferMemoryRequirements)        \
  X(GetDeviceQueue) X(GetImageMemoryRequirements) X(GetPipelineCacheData)                        \
  X(InvalidateMappedMemoryRanges) X(MapMemory) X(QueueSubmit) X(QueueWaitIdle)                   \
  X(ResetCommandBuffer) X(ResetFences) X(UpdateDescriptorSets) X(WaitForFences)
// clang-format on

namespace shaderloom {
inline namespace v1 {
namespace vulkan {

#define SHADERLOOM_DECLARE(name) PFN_vk##name name = nullptr;
struct InstanceFunctions {
  SHADERLOOM_INSTANCE_FUNCTIONS(SHADERLOOM_DECLARE)
};
struct DeviceFunctions {
  SHADERLOOM_DEVICE_FUNCTIONS(SHADERLOOM_DECLARE)
};
#undef SHADERLOOM_DECLARE

// A base for what owns Vulkan objects.
struct Pinned {
  Pinned() = default;
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
};

// Null if there is no such library. It stays loaded, as drivers leave threads behind.
template <class Function>
Function library_function(const char* library, const char* name) {
#ifdef _WIN32
  const HMODULE loaded = LoadLibraryA(library);
  const auto found = loaded ? reinterpret_cast<void (*)()>(GetProcAddress(loaded, name)) : nullptr;
#else
  void* const loaded = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  void* const found = loaded ? dlsym(loaded, name) : nullptr;
#endif
  return reinterpret_cast<Function>(found);
}

inline PFN_vkGetInstanceProcAddr system_loader() {
#if defined(_WIN32)
  const char* const names[] = {"vulkan-1.dll"};
#elif defined(__APPLE__)
  const char* const names[] = {"libvulkan.1.dylib", "/usr/local/lib/libvulkan.1.dylib",
                               "/opt/homebrew/lib/libvulkan.1.dylib", "libMoltenVK.dylib"};
#else
  const char* const names[] = {"libvulkan.so.1", "libvulkan.so"};
#endif
  for (const char* name : names) {
    const auto found = library_function<PFN_vkGetInstanceProcAddr>(name, "vkGetInstanceProcAddr");
    if (found) return found;
  }
  return nullptr;
}

template <class T>
T blank(VkStructureType type) {
  T made{};
  made.sType = type;
  return made;
}

template <class Items>
std::uint32_t count_of(const Items& items) {
  return static_cast<std::uint32_t>(items.size());
}

template <class Items, class Item>
bool has(const Items& items, const Item& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

inline std::uint64_t round_up(std::uint64_t value, std::uint64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// What `call(arguments..., &count, items)` lists. Each item starts as `first`.
template <class T, class Call, class... Arguments>
std::vector<T> listed(T first, Call call, Arguments... arguments) {
  std::uint32_t count = 0;
  if (call) call(arguments..., &count, nullptr);
  std::vector<T> items(count, first);
  if (count) call(arguments..., &count, items.data());
  items.resize(count, first);
  return items;
}

template <class Call, class... Arguments>
std::vector<std::string> extension_names(Call call, Arguments... arguments) {
  std::vector<std::string> names;
  for (const auto& each : listed(VkExtensionProperties{}, call, arguments..., nullptr)) {
    names.emplace_back(each.extensionName);
  }
  return names;
}

// `action` completes "could not ...".
inline Outcome out_of_memory(const std::string& action) {
  return {Failure::out_of_memory, "Vulkan: there is not enough memory to " + action +
                                      ". Free some, or use smaller shapes or a narrower dtype."};
}

inline Outcome outcome_of(VkResult result, const std::string& action) {
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_OUT_OF_POOL_MEMORY:
    case VK_ERROR_MEMORY_MAP_FAILED:
    case VK_ERROR_TOO_MANY_OBJECTS:
    case VK_ERROR_FRAGMENTED_POOL: return out_of_memory(action);
    case VK_ERROR_DEVICE_LOST:
      return {Failure::device_lost,
              "Vulkan: the device was lost while trying to " + action +
                  ". A shader may have run too long. Open a new device, and load the model again."};
    default:
      if (result >= 0) return {};
      return {Failure::driver, "Vulkan: the driver could not " + action + " (VkResult " +
                                   std::to_string(static_cast<int>(result)) + ")."};
  }
}

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
