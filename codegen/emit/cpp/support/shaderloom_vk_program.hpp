// A list of dispatches with their pipelines, descriptor sets and params.
#ifndef SHADERLOOM_V1_VK_PROGRAM_HPP
#define SHADERLOOM_V1_VK_PROGRAM_HPP

#include "shaderloom_vk_context.hpp"

namespace shaderloom {
inline namespace v1 {
namespace vulkan {

struct Command {
  const Step* step;             // commands that have the same one share its params
  std::vector<Held> resources;  // for each of its shader's slots; null for a placeholder
  bool barrier;                 // it depends on a command since the last barrier
};

// The descriptor sets of some commands, and the buffer for their params. The sets never change, so
// programs that differ only in params, grids and pipelines share them, even in flight.
class Bindings : Pinned {
 public:
  struct Set {
    SharedLayout layout;
    std::vector<Held> resources;
    std::uint64_t params_offset, params_bytes;

    bool operator==(const Set& other) const {
      return std::tie(layout, resources, params_offset, params_bytes) ==
             std::tie(other.layout, other.resources, other.params_offset, other.params_bytes);
    }
  };

  const std::vector<Set> sets;
  std::vector<VkDescriptorSet> handles;
  Held params;
  std::vector<std::uint8_t> loaded;  // what `params` is known to hold, or nothing
  bool lent = false;                 // an engine's command buffer may write `params` at any time

  Bindings(SharedDevice device, std::vector<Set> given)
      : sets(std::move(given)), device_(std::move(device)) {}
  ~Bindings() { device_->DestroyDescriptorPool(device_->handle, pool_, nullptr); }

  Outcome create(Context& context, std::uint64_t params_bytes) {
    SHADERLOOM_TRY(make_buffer(context.allocator, params_bytes, Purpose::buffer,
                               VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT)
                       .into(params));
    if (sets.empty()) return {};
    std::map<VkDescriptorType, std::uint32_t> counts = {{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1}};
    std::vector<VkDescriptorSetLayout> layouts;
    for (const Set& set : sets) {
      layouts.push_back(set.layout->set);
      for (const auto& binding : set.layout->bindings) ++counts[binding.second];
    }
    std::vector<VkDescriptorPoolSize> sizes;
    for (const auto& [type, count] : counts) sizes.push_back({type, count});
    const VkDescriptorPoolCreateInfo pool{VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                          nullptr,
                                          0,
                                          count_of(sets),
                                          count_of(sizes),
                                          sizes.data()};
    SHADERLOOM_TRY(
        device_->create(device_->CreateDescriptorPool, pool, pool_, "create a descriptor pool"));
    const VkDescriptorSetAllocateInfo request{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                              nullptr, pool_, count_of(layouts), layouts.data()};
    handles.resize(sets.size());
    SHADERLOOM_TRY(
        device_->check(device_->AllocateDescriptorSets(device_->handle, &request, handles.data()),
                       "allocate descriptor sets"));
    for (std::size_t i = 0; i < sets.size(); ++i) fill(sets[i], handles[i]);
    return {};
  }

 private:
  SharedDevice device_;
  VkDescriptorPool pool_ = VK_NULL_HANDLE;

  void fill(const Set& set, VkDescriptorSet handle) const {
    const auto& bindings = set.layout->bindings;
    const auto most = static_cast<std::uint64_t>(device_->adapter->info.max_binding_bytes);
    std::vector<VkDescriptorBufferInfo> buffers(
        bindings.size(), {params->buffer, set.params_offset, set.params_bytes});
    std::vector<VkDescriptorImageInfo> images(bindings.size());
    std::vector<VkWriteDescriptorSet> writes;
    for (std::size_t i = 0; i < bindings.size(); ++i) {
      if (i < set.resources.size()) {
        const Resource& resource = *set.resources[i];
        buffers[i] = {resource.buffer, 0, (std::min)(resource.capacity.bytes, most)};
        images[i] = {VK_NULL_HANDLE, resource.view, VK_IMAGE_LAYOUT_GENERAL};
      }
      const bool texture = images[i].imageView != VK_NULL_HANDLE;
      writes.push_back({VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, nullptr, handle, bindings[i].first,
                        0, 1, bindings[i].second, texture ? &images[i] : nullptr,
                        texture ? nullptr : &buffers[i], nullptr});
    }
    device_->UpdateDescriptorSets(device_->handle, count_of(writes), writes.data(), 0, nullptr);
  }
};

// It is cut into parts, so that no submission outlasts the driver's watchdog.
class Program : Pinned {
 public:
  std::shared_ptr<Bindings> bindings;

  explicit Program(const SharedDevice& device) : device_(*device), pool_(device) {}

  // It shares the bindings of the first of `others` that has the same.
  Outcome create(Context& context, std::vector<Command> commands,
                 const std::vector<std::shared_ptr<Bindings>>& others = {}) {
    std::vector<const Step*> steps;
    std::vector<std::size_t> places;  // of each command's step in those
    std::map<const Step*, std::size_t> seen;
    for (const Command& command : commands) {
      const auto [found, added] = seen.emplace(command.step, steps.size());
      if (added) steps.push_back(command.step);
      places.push_back(found->second);
    }
    SHADERLOOM_TRY(context.pipelines.get(steps, pipelines_));
    std::vector<Bindings::Set> of_steps(steps.size()), sets;
    for (std::size_t i = 0; i < steps.size(); ++i)
      SHADERLOOM_TRY(add_step(context, *steps[i], of_steps[i]));

    bool barrier = false;
    double spent = 0;
    for (std::size_t i = 0; i < commands.size(); ++i) {
      const Step& step = *commands[i].step;
      std::vector<Held>& resources = sets.emplace_back(of_steps[places[i]]).resources;
      resources = std::move(commands[i].resources);
      for (std::size_t slot = 0; slot < resources.size(); ++slot) {
        if (!resources[slot])
          SHADERLOOM_TRY(context.placeholder(step.shader->slots[slot], resources[slot]));
      }
      // A command that does nothing leaves its barrier to the next.
      barrier = barrier || commands[i].barrier;
      if (!pipelines_[places[i]]) continue;
      if (parts_.empty() || (spent += step.cost) > kSubmissionBudget) {
        barrier = barrier && !parts_.empty();
        parts_.emplace_back();
        spent = step.cost;
      }
      parts_.back().push_back(
          {pipelines_[places[i]].get(), i, step.grid, std::exchange(barrier, false)});
    }
    for (const auto& other : others) {
      if (!bindings && other->sets == sets) bindings = other;
    }
    if (bindings) return {};
    bindings = std::make_shared<Bindings>(context.device, std::move(sets));
    return bindings->create(context, params_.size());
  }

  // The params travel in the command buffer, so each recording has its own.
  void record_params(VkCommandBuffer commands) {
    std::size_t start = 0, end = params_.size();
    // Until `params_are_loaded`, this may or may not run.
    const std::vector<std::uint8_t> loaded = std::exchange(bindings->loaded, {});
    if (loaded.size() == end) {
      const auto same = [&](std::size_t at) {
        return std::memcmp(&loaded[at], &params_[at], 16) == 0;
      };
      if (loaded == params_) return;
      while (same(start)) start += 16;
      while (same(end - 16)) end -= 16;
    }
    for (; start < end; start += kMostInline) {
      device_.CmdUpdateBuffer(commands, bindings->params->buffer, start,
                              (std::min)(end - start, kMostInline), &params_[start]);
    }
  }

  void params_are_loaded() {
    if (!bindings->lent) bindings->loaded = params_;
  }

  void lend() {
    bindings->lent = true;
    bindings->loaded.clear();
  }

  void record(VkCommandBuffer commands) const {
    for (const Part& part : parts_) record(commands, part);
  }

  // Records each part once, to be submitted again as it is.
  Outcome bake() {
    while (baked_.size() < parts_.size()) {
      VkCommandBuffer commands;
      SHADERLOOM_TRY(pool_.allocate(commands));
      SHADERLOOM_TRY(begin(device_, commands, 0));
      record(commands, parts_[baked_.size()]);
      SHADERLOOM_TRY(device_.check(device_.EndCommandBuffer(commands), "record a program"));
      baked_.push_back(commands);
    }
    return {};
  }

  // Submits all parts but the last. Many programs run only once, so baking waits for a second run.
  Outcome enqueue(Queue& queue) {
    if (std::exchange(has_run_, true)) SHADERLOOM_TRY(bake());
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      if (i > 0) SHADERLOOM_TRY(queue.submit());
      if (i < baked_.size()) {
        SHADERLOOM_TRY(queue.execute(baked_[i]));
      } else {
        VkCommandBuffer commands;
        SHADERLOOM_TRY(queue.open(commands));
        record(commands, parts_[i]);
      }
    }
    return {};
  }

 private:
  static constexpr double kSubmissionBudget = 4096;  // as in runtime/dispatch/work.py
  static constexpr std::size_t kMostInline = 65536;

  struct Dispatch {
    const Pipeline* pipeline;
    std::size_t set;
    Extent grid;
    bool barrier;
  };
  using Part = std::vector<Dispatch>;

  LogicalDevice& device_;
  CommandPool pool_;
  std::vector<SharedPipeline> pipelines_;
  std::vector<std::uint8_t> params_;
  std::vector<Part> parts_;
  std::vector<VkCommandBuffer> baked_;
  bool has_run_ = false;

  Outcome add_step(Context& context, const Step& step, Bindings::Set& set) {
    const VkPhysicalDeviceLimits& limits = device_.adapter->properties.limits;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      if (step.grid[axis] <= limits.maxComputeWorkGroupCount[axis]) continue;
      return {Failure::unsupported, "Vulkan: the grid of " + std::string(step.shader->name) +
                                        " is past the device's limits."};
    }
    set.params_offset = round_up(params_.size(), limits.minUniformBufferOffsetAlignment);
    set.params_bytes = round_up(step.shader->params_bytes, 16);
    params_.resize(static_cast<std::size_t>(set.params_offset));
    params_.insert(params_.end(), step.params.begin(), step.params.end());
    params_.resize(static_cast<std::size_t>(set.params_offset + set.params_bytes));
    return context.pipelines.layout_of(*step.shader, set.layout);
  }

  void record(VkCommandBuffer commands, const Part& part) const {
    const VkPipelineBindPoint point = VK_PIPELINE_BIND_POINT_COMPUTE;
    const Pipeline* bound = nullptr;
    for (const auto& [pipeline, set, grid, barrier] : part) {
      if (barrier) kBetweenDispatches.record(device_, commands);
      if (std::exchange(bound, pipeline) != pipeline)
        device_.CmdBindPipeline(commands, point, pipeline->handle);
      device_.CmdBindDescriptorSets(commands, point, pipeline->layout->handle, 0, 1,
                                    &bindings->handles[set], 0, nullptr);
      device_.CmdDispatch(commands, grid[0], grid[1], grid[2]);
    }
  }
};

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
