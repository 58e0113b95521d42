// Whether a step can run on a device, and with which subgroups.
// It must decide as runtime/backends/vulkan/pipelines.py does.
#ifndef SHADERLOOM_V1_VK_FIT_HPP
#define SHADERLOOM_V1_VK_FIT_HPP

#include "shaderloom_vk_adapter.hpp"

namespace shaderloom {
inline namespace v1 {
namespace vulkan {

inline VkDescriptorType descriptor_type(const Slot& slot) {
  if (!slot.texture) return VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
  return slot.writable ? VK_DESCRIPTOR_TYPE_STORAGE_IMAGE : VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE;
}

class Fit {
 public:
  Fit(const Adapter& adapter, const Step& step)
      : adapter_(adapter),
        shader_(*step.shader),
        workgroup_(step.workgroup),
        threads_(std::int64_t{workgroup_[0]} * workgroup_[1] * workgroup_[2]) {
    for (const char* feature : shader_.features) exact_ = exact_ ? exact_ : lanes_of(feature);
    lanes_ = exact_ ? exact_ : static_cast<std::uint32_t>(adapter.info.subgroup_size);
    matrices_ = needs("cooperative_matrix") || needs("cooperative_matrix2");
  }

  // What the driver would leave undefined, or nothing. A plan may have been made for another
  // device.
  std::string problem() const {
    const VkPhysicalDeviceLimits& limits = adapter_.properties.limits;
    for (const char* feature : shader_.features) {
      if (!has(adapter_.info.features, feature)) return std::string("it requires ") + feature;
    }
    const std::uint32_t minor = shader_.spirv[1] >> 8 & 0xff;
    const bool newest =
        adapter_.api_version >= VK_API_VERSION_1_3 && adapter_.enables({"maintenance4"});
    if (minor > (newest ? 6u : adapter_.api_version >= VK_API_VERSION_1_2 ? 5u : 3u)) {
      return std::string("it is built for Vulkan ") + shader_.vulkan +
             (minor > 5 ? " with maintenance4" : "");
    }
    bool fits = threads_ <= adapter_.info.max_workgroup_threads &&
                shader_.workgroup_bytes <= limits.maxComputeSharedMemorySize;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      fits = fits && workgroup_[axis] <= limits.maxComputeWorkGroupSize[axis];
    }
    if (!fits) return "its workgroup is past the device's limits";
    if (matrices_ && workgroup_[0] % lanes_) {
      return "its workgroup's width is not a multiple of " + std::to_string(lanes_) + " lanes";
    }
    if (exact_ && 0 < most_pinned() && most_pinned() < threads_) {
      return "with " + std::to_string(lanes_) + " lanes, a workgroup may have only " +
             std::to_string(most_pinned()) + " threads";
    }
    if (count(VK_DESCRIPTOR_TYPE_STORAGE_BUFFER) > adapter_.info.max_bindings ||
        count(VK_DESCRIPTOR_TYPE_STORAGE_IMAGE) > limits.maxPerStageDescriptorStorageImages ||
        count(VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE) > limits.maxPerStageDescriptorSampledImages ||
        shader_.slots.size() >= limits.maxPerStageResources) {
      return "it has more bindings than the device allows";
    }
    return shader_.params_bytes > limits.maxUniformBufferRange ? "its params are too large" : "";
  }

  // These two are for a step that has no problem. The lanes are 0 if the driver chooses them.
  std::uint32_t pinned_lanes() const {
    return uses_lanes() && threads_ <= most_pinned() ? lanes_ : 0;
  }

  bool full_subgroups() const {
    return uses_lanes() && adapter_.enables({"computeFullSubgroups"}) &&
           workgroup_[0] % lanes_ == 0;
  }

 private:
  const Adapter& adapter_;
  const Shader& shader_;
  Extent workgroup_;
  std::int64_t threads_;
  std::uint32_t exact_ = 0, lanes_ = 0;
  bool matrices_ = false;

  bool needs(std::string_view feature) const { return has(shader_.features, feature); }
  bool uses_lanes() const { return exact_ || matrices_ || needs("subgroups"); }

  // The largest workgroup whose subgroups can be given this size.
  std::int64_t most_pinned() const {
    return adapter_.max_pinned_threads / adapter_.info.subgroup_size * lanes_;
  }

  std::int64_t count(VkDescriptorType type) const {
    return std::count_if(shader_.slots.begin(), shader_.slots.end(),
                         [&](const Slot& slot) { return descriptor_type(slot) == type; });
  }
};

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
