// A Vulkan instance: our own, or the engine's.
#ifndef SHADERLOOM_V1_VK_INSTANCE_HPP
#define SHADERLOOM_V1_VK_INSTANCE_HPP

#include "shaderloom_vk_api.hpp"

namespace shaderloom {
inline namespace v1 {
namespace vulkan {

inline Outcome no_driver() {
  return {Failure::unsupported,
          "Vulkan: no driver offers a Vulkan 1.1 device. Install or update your GPU's driver and "
          "the Vulkan loader. With no GPU, install lavapipe."};
}

class Instance : public InstanceFunctions, Pinned {
 public:
  VkInstance handle = VK_NULL_HANDLE;
  std::uint32_t api_version = 0;

  ~Instance() {
    if (owned_ && DestroyInstance) DestroyInstance(handle, nullptr);
  }

  // Here and below, a null `loader` stands for the system's.
  Outcome create(PFN_vkGetInstanceProcAddr loader) {
    if (!(loader_ = loader ? loader : system_loader())) return no_driver();
    const auto version = function<PFN_vkEnumerateInstanceVersion>("vkEnumerateInstanceVersion");
    if (!version || version(&api_version) != VK_SUCCESS) return no_driver();
    api_version = (std::min)(api_version, VK_API_VERSION_1_3);

    auto application = blank<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
    application.pEngineName = "shaderloom";
    application.apiVersion = api_version;
    auto info = blank<VkInstanceCreateInfo>(VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO);
    info.pApplicationInfo = &application;
    // MoltenVK stays hidden unless the application says that it accepts portability drivers.
    const char* const portability = "VK_KHR_portability_enumeration";
    const auto offered = extension_names(function<PFN_vkEnumerateInstanceExtensionProperties>(
        "vkEnumerateInstanceExtensionProperties"));
    if (has(offered, portability)) {
      info.flags = 1;  // VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR
      info.enabledExtensionCount = 1;
      info.ppEnabledExtensionNames = &portability;
    }
    const VkResult result =
        function<PFN_vkCreateInstance>("vkCreateInstance")(&info, nullptr, &handle);
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER || result == VK_ERROR_INITIALIZATION_FAILED) {
      return no_driver();
    }
    SHADERLOOM_TRY(outcome_of(result, "create an instance"));
    owned_ = true;
    return load();
  }

  Outcome adopt(PFN_vkGetInstanceProcAddr loader, VkInstance instance, std::uint32_t version) {
    if (!(loader_ = loader ? loader : system_loader())) return no_driver();
    if (version < VK_API_VERSION_1_1) {
      return {Failure::unsupported,
              "Vulkan: the engine's instance must be for Vulkan 1.1 or later."};
    }
    handle = instance;
    api_version = version;
    return load();
  }

  template <class Function>
  Function function(const char* name) const {
    return reinterpret_cast<Function>(loader_(handle, name));
  }

 private:
  PFN_vkGetInstanceProcAddr loader_ = nullptr;
  bool owned_ = false;

  Outcome load() {
    bool all = true;
#define SHADERLOOM_LOAD(name) all = (name = function<PFN_vk##name>("vk" #name)) != nullptr && all;
    SHADERLOOM_INSTANCE_FUNCTIONS(SHADERLOOM_LOAD)
#undef SHADERLOOM_LOAD
    return all ? Outcome() : no_driver();
  }
};

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
