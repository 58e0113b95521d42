// Keeping NVIDIA's server cards at full speed.
//
// Such a card falls to idle clocks between short Vulkan jobs, unless a CUDA context is open on it.
// runtime/backends/clocks.py does the same for Python.
#ifndef SHADERLOOM_V1_VK_CLOCKS_HPP
#define SHADERLOOM_V1_VK_CLOCKS_HPP

#include "shaderloom_vk_adapter.hpp"

namespace shaderloom {
inline namespace v1 {
namespace vulkan {

// Desktop cards raise their clocks for Vulkan by themselves, and CUDA would slow their memory.
inline bool idles(const Device& info) {
  const auto named = [&](const char* word) { return info.name.find(word) != std::string::npos; };
  const bool desktop = named("GeForce") || named("Quadro") || named("RTX") || named("TITAN");
  return info.vendor == "nvidia" && info.kind == "discrete" && (!desktop || named("Server"));
}

// An idle context. Where none can be had, the card is only slower.
class ClockHold : Pinned {
 public:
  ~ClockHold() {
    if (context_) call("cuCtxDestroy_v2", context_);
  }

  void hold(const Adapter& adapter) {
    int count = 0;
    if (!idles(adapter.info) || !call("cuInit", 0u) || !call("cuDeviceGetCount", &count)) return;
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      int card = 0, exclusive = 1;
      std::array<std::uint8_t, VK_UUID_SIZE> uuid{};
      if (!call("cuDeviceGet", &card, ordinal) || !call("cuDeviceGetUuid", uuid.data(), card))
        continue;
      if (uuid != adapter.uuid) continue;
      // In an exclusive mode, this context would lock every other one out.
      call("cuDeviceGetAttribute", &exclusive, kComputeMode, card);
      void* context = nullptr;
      if (exclusive || !call("cuCtxCreate_v2", &context, 0u, card)) return;
      context_ = context;
      // It runs no kernel, so the stack, the heap and printf's buffer can go.
      for (int limit = 0; limit < 3; ++limit) call("cuCtxSetLimit", limit, std::size_t{0});
      call("cuCtxPopCurrent_v2", &context);
      return;
    }
  }

 private:
  static constexpr int kComputeMode = 20;
#ifdef _WIN32
  static constexpr const char* kLibrary = "nvcuda.dll";
#else
  static constexpr const char* kLibrary = "libcuda.so.1";
#endif

  void* context_ = nullptr;

  template <class... Arguments>
  static bool call(const char* name, Arguments... arguments) {
    const auto function = library_function<int(VKAPI_PTR*)(Arguments...)>(kLibrary, name);
    return function && function(arguments...) == 0;
  }
};

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
