// The logical device: our own or the engine's, and whether it can still be used.
#ifndef SHADERLOOM_V1_VK_DEVICE_HPP
#define SHADERLOOM_V1_VK_DEVICE_HPP

#include <atomic>
#include <mutex>

#include "shaderloom_vk_clocks.hpp"

namespace shaderloom {
inline namespace v1 {

// A device that an engine has opened. Its objects must outlive all that is made from it.
struct Engine {
  PFN_vkGetInstanceProcAddr loader = nullptr;  // null for the system's
  VkInstance instance = VK_NULL_HANDLE;
  std::uint32_t api_version = VK_API_VERSION_1_1;  // as in its VkApplicationInfo
  VkPhysicalDevice physical_device = VK_NULL_HANDLE;
  VkDevice device = VK_NULL_HANDLE;
  // What the device was created with, or null if it has no optional feature. It is not kept.
  const VkDeviceCreateInfo* create_info = nullptr;
  VkQueue queue = VK_NULL_HANDLE;
  std::uint32_t queue_family = 0;
  std::mutex* queue_lock = nullptr;  // held around each use of the queue, if it is given
};

namespace vulkan {

inline Result<Adapter> adapter_of(const Instance& instance, const Engine& engine,
                                  const FeatureNames* given) {
  if (!is_recent(instance, engine.physical_device)) return no_driver();
  const auto families = families_of(instance, engine.physical_device);
  if (engine.queue_family >= families.size() ||
      !(families[engine.queue_family].queueFlags & VK_QUEUE_COMPUTE_BIT)) {
    return Outcome{Failure::input,
                   "Vulkan: the engine's `queue_family` must be one that can compute."};
  }
  return Adapter(instance, engine.physical_device, families[engine.queue_family], given);
}

class LogicalDevice : public DeviceFunctions, Pinned {
 public:
  Instance instance;
  std::optional<Adapter> adapter;
  VkDevice handle = VK_NULL_HANDLE;
  VkQueue queue = VK_NULL_HANDLE;
  std::uint32_t queue_family = 0;
  std::mutex* queue_lock = nullptr;

  ~LogicalDevice() {
    if (owned_ && DestroyDevice) DestroyDevice(handle, nullptr);
  }

  Outcome open(PFN_vkGetInstanceProcAddr loader, std::size_t index, bool hold_clocks) {
    SHADERLOOM_TRY(instance.create(loader));
    const auto adapters = find_adapters(instance);
    if (adapters.empty()) return no_driver();
    if (index >= adapters.size()) {
      std::string message = "Vulkan: there is no adapter " + std::to_string(index) + ". Use ";
      for (std::size_t i = 0; i < adapters.size(); ++i) {
        message += (i ? " or " : "") + std::to_string(i) + " (" + adapters[i].first.info.name + ")";
      }
      return {Failure::unsupported, message + "."};
    }
    adapter = adapters[index].first;
    queue_family = adapters[index].second;

    const float priority = 1;
    auto queues = blank<VkDeviceQueueCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO);
    queues.queueFamilyIndex = queue_family;
    queues.queueCount = 1;
    queues.pQueuePriorities = &priority;
    FeatureChain features = adapter->wanted();
    auto info = blank<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO);
    info.pNext = features.head();
    info.queueCreateInfoCount = 1;
    info.pQueueCreateInfos = &queues;
    info.enabledExtensionCount = count_of(features.extensions);
    info.ppEnabledExtensionNames = features.extensions.data();
    const VkResult result = instance.CreateDevice(adapter->handle, &info, nullptr, &handle);
    SHADERLOOM_TRY(outcome_of(result, "open " + adapter->info.name));
    owned_ = true;
    SHADERLOOM_TRY(load());
    GetDeviceQueue(handle, queue_family, 0, &queue);
    if (hold_clocks) clocks_.hold(*adapter);
    return {};
  }

  Outcome adopt(const Engine& engine) {
    if (!engine.instance || !engine.physical_device || !engine.device || !engine.queue) {
      return {Failure::input,
              "Vulkan: give the engine's `instance`, `physical_device`, `device` and `queue`."};
    }
    SHADERLOOM_TRY(instance.adopt(engine.loader, engine.instance, engine.api_version));
    const FeatureNames given =
        engine.create_info ? features_of(*engine.create_info) : FeatureNames();
    Result<Adapter> found = adapter_of(instance, engine, &given);
    SHADERLOOM_TRY(found);
    adapter = *found;
    handle = engine.device;
    queue = engine.queue;
    queue_family = engine.queue_family;
    queue_lock = engine.queue_lock;
    return load();
  }

  Outcome usable() const {
    return lost_ ? outcome_of(VK_ERROR_DEVICE_LOST, "do earlier work") : Outcome();
  }

  // Remembers a lost device.
  Outcome check(VkResult result, std::string_view action) {
    if (result >= 0) return {};
    if (result == VK_ERROR_DEVICE_LOST) lost_ = true;
    return outcome_of(result, std::string(action));
  }

  // Leaves `made` null if it fails.
  template <class Create, class Info, class Handle>
  Outcome create(Create function, const Info& info, Handle& made, std::string_view action) {
    const VkResult result = function(handle, &info, nullptr, &made);
    if (result < 0) made = VK_NULL_HANDLE;
    return check(result, action);
  }

 private:
  bool owned_ = false;
  std::atomic<bool> lost_{false};
  ClockHold clocks_;

  Outcome load() {
    bool all = true;
#define SHADERLOOM_LOAD(name)                                                            \
  name = reinterpret_cast<PFN_vk##name>(instance.GetDeviceProcAddr(handle, "vk" #name)); \
  all = all && name;
    SHADERLOOM_DEVICE_FUNCTIONS(SHADERLOOM_LOAD)
#undef SHADERLOOM_LOAD
    return all ? Outcome() : no_driver();
  }
};

// Whatever holds a Vulkan object holds this too, so things may be dropped in any order.
using SharedDevice = std::shared_ptr<LogicalDevice>;

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
