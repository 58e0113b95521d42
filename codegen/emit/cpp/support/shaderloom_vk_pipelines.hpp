// Compute pipelines: building them, and keeping those that were used last.
#ifndef SHADERLOOM_V1_VK_PIPELINES_HPP
#define SHADERLOOM_V1_VK_PIPELINES_HPP

#include <map>
#include <thread>

#include "shaderloom_vk_cache.hpp"
#include "shaderloom_vk_fit.hpp"

namespace shaderloom {
inline namespace v1 {
namespace vulkan {

// Shaders with the same bindings share one.
struct PipelineLayout : Pinned {
  using Bindings = std::vector<std::pair<std::uint32_t, VkDescriptorType>>;  // the params come last

  SharedDevice device;
  Bindings bindings;
  VkDescriptorSetLayout set = VK_NULL_HANDLE;
  VkPipelineLayout handle = VK_NULL_HANDLE;

  ~PipelineLayout() {
    device->DestroyPipelineLayout(device->handle, handle, nullptr);
    device->DestroyDescriptorSetLayout(device->handle, set, nullptr);
  }

  Outcome create() {
    std::vector<VkDescriptorSetLayoutBinding> slots;
    for (const auto& [number, type] : bindings) {
      slots.push_back({number, type, 1, VK_SHADER_STAGE_COMPUTE_BIT, nullptr});
    }
    const VkDescriptorSetLayoutCreateInfo inner{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                                nullptr, 0, count_of(slots), slots.data()};
    SHADERLOOM_TRY(
        device->create(device->CreateDescriptorSetLayout, inner, set, "create a layout"));
    const VkPipelineLayoutCreateInfo outer{
        VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, nullptr, 0, 1, &set, 0, nullptr};
    return device->create(device->CreatePipelineLayout, outer, handle, "create a layout");
  }
};

using SharedLayout = std::shared_ptr<const PipelineLayout>;

class Pipeline : Pinned {
 public:
  const SharedLayout layout;
  VkPipeline handle = VK_NULL_HANDLE;

  explicit Pipeline(SharedLayout own) : layout(std::move(own)), device_(*layout->device) {}
  ~Pipeline() { device_.DestroyPipeline(device_.handle, handle, nullptr); }

  // Any thread may call it.
  Outcome build(const Step& step, VkPipelineCache cache) {
    const Shader& shader = *step.shader;
    const Fit fit(*device_.adapter, step);
    if (const std::string why = fit.problem(); !why.empty()) {
      return {Failure::unsupported, "Vulkan: " + std::string(shader.name) + " cannot run on " +
                                        device_.adapter->info.name + ": " + why + "."};
    }
    std::vector<VkSpecializationMapEntry> entries;
    std::vector<std::uint32_t> values;
    for (const Constant& constant : step.constants) {
      entries.push_back({constant.id, 4 * count_of(values), 4});
      values.push_back(constant.bits);
    }
    const VkSpecializationInfo constants{count_of(entries), entries.data(), 4 * values.size(),
                                         values.data()};
    auto info = blank<VkComputePipelineCreateInfo>(VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO);
    info.layout = layout->handle;
    info.basePipelineIndex = -1;
    info.stage.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO;
    info.stage.stage = VK_SHADER_STAGE_COMPUTE_BIT;
    info.stage.pName = "main";
    info.stage.pSpecializationInfo = values.empty() ? nullptr : &constants;

    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo pinned{
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr,
        fit.pinned_lanes()};
    if (pinned.requiredSubgroupSize) info.stage.pNext = &pinned;
    if (fit.full_subgroups())
      info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;

    const std::string action = "build the pipeline of " + std::string(shader.name);
    const VkShaderModuleCreateInfo code{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0,
                                        4 * shader.spirv.size(), shader.spirv.data()};
    SHADERLOOM_TRY(device_.create(device_.CreateShaderModule, code, info.stage.module, action));
    const VkResult result =
        device_.CreateComputePipelines(device_.handle, cache, 1, &info, nullptr, &handle);
    device_.DestroyShaderModule(device_.handle, info.stage.module, nullptr);
    return device_.check(result, action);
  }

 private:
  LogicalDevice& device_;
};

using SharedPipeline = std::shared_ptr<const Pipeline>;

class Pipelines : Pinned {
 public:
  DriverCache cache;

  explicit Pipelines(const SharedDevice& device) : cache(device), device_(device) {}

  Outcome layout_of(const Shader& shader, SharedLayout& found) {
    PipelineLayout::Bindings bindings;
    for (const Slot& slot : shader.slots)
      bindings.emplace_back(slot.binding, descriptor_type(slot));
    if (shader.params_bytes)
      bindings.emplace_back(shader.params_binding, VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER);
    SharedLayout& known = layouts_[bindings];
    if (!known) {
      const auto made = std::make_shared<PipelineLayout>();
      made->device = device_;
      made->bindings = bindings;
      SHADERLOOM_TRY(made->create());
      known = made;
    }
    found = known;
    return {};
  }

  // One for each step, or null where its grid is empty. New ones are built in parallel.
  Outcome get(const std::vector<const Step*>& steps, std::vector<SharedPipeline>& found) {
    std::map<Key, Job> jobs;
    found.assign(steps.size(), nullptr);
    ++clock_;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const Step& step = *steps[i];
      if (has(step.grid, 0u)) continue;
      Key key = key_of(step);
      if (const auto known = kept_.find(key); known != kept_.end()) {
        known->second.used = clock_;
        found[i] = known->second.pipeline;
        continue;
      }
      Job& job = jobs[std::move(key)];
      if (!job.pipeline) {
        SharedLayout layout;
        SHADERLOOM_TRY(layout_of(*step.shader, layout));
        job = {&step, std::make_shared<Pipeline>(layout), {}};
      }
      found[i] = job.pipeline;
    }
    if (!jobs.empty()) build(jobs);
    Outcome outcome;
    for (auto& [key, job] : jobs) {
      if (job.outcome) kept_[key] = {job.pipeline, clock_};
      if (outcome) outcome = std::move(job.outcome);
    }
    while (kept_.size() > kMost) {
      const auto older = [](const auto& a, const auto& b) { return a.second.used < b.second.used; };
      kept_.erase(std::min_element(kept_.begin(), kept_.end(), older));
    }
    return outcome;
  }

 private:
  static constexpr std::size_t kMost = 1024, kMostThreads = 8;

  using Key = std::vector<std::uint64_t>;

  struct Kept {
    SharedPipeline pipeline;
    std::uint64_t used;
  };

  struct Job {
    const Step* step = nullptr;
    std::shared_ptr<Pipeline> pipeline;
    Outcome outcome;
  };

  SharedDevice device_;
  std::map<PipelineLayout::Bindings, SharedLayout> layouts_;
  std::map<Key, Kept> kept_;
  std::uint64_t clock_ = 0;

  // Two exports may hold different code for one key, as a model's lacks what it never runs.
  static Key key_of(const Step& step) {
    Key key = {reinterpret_cast<std::uintptr_t>(step.shader->spirv.data()), step.shader->key};
    for (const Constant& constant : step.constants)
      key.push_back(std::uint64_t{constant.id} << 32 | constant.bits);
    return key;
  }

  void build(std::map<Key, Job>& jobs) {
    std::vector<Job*> waiting;
    for (auto& each : jobs) waiting.push_back(&each.second);
    const VkPipelineCache shared = cache.for_builds(jobs.size());
    std::atomic<std::size_t> next{0};
    const auto work = [&] {
      for (std::size_t i = next++; i < waiting.size(); i = next++) {
        waiting[i]->outcome = waiting[i]->pipeline->build(*waiting[i]->step, shared);
      }
    };
    const std::size_t cores = std::thread::hardware_concurrency();
    std::vector<std::thread> threads;
    while (threads.size() + 1 < (std::min)({cores, waiting.size(), kMostThreads}))
      threads.emplace_back(work);
    work();
    for (std::thread& thread : threads) thread.join();
  }
};

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
