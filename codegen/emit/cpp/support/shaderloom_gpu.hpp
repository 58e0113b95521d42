// A Vulkan device that runs plans. Of all that an export holds, only this needs Vulkan's headers.
#ifndef SHADERLOOM_V1_GPU_HPP
#define SHADERLOOM_V1_GPU_HPP

#include "shaderloom_vk_loops.hpp"

namespace shaderloom {
inline namespace v1 {

struct GpuOptions {
  std::vector<std::uint8_t> pipeline_cache;  // what `Gpu::pipeline_cache` gave in an earlier run
  // The rest are for `Gpu::open` alone.
  std::size_t adapter = 0;                     // the best is first, as in `shaderloom doctor`
  PFN_vkGetInstanceProcAddr loader = nullptr;  // null for the system's
  bool hold_clocks = true;                     // keep an NVIDIA server card at full speed
};

// A tensor's buffer or texture. It is freed with its last copy.
using Storage = vulkan::Held;

// The features and extensions that kernels can use, for an engine's VkDeviceCreateInfo.
using WantedFeatures = vulkan::FeatureChain;

// Copies share one device, which closes when they and all that was made from it are gone. Any
// thread may use it, and calls take turns. Each returns once the GPU has done its work.
class Gpu {
 public:
  static Result<Gpu> open(const GpuOptions& options = {}) {
    const auto device = std::make_shared<vulkan::LogicalDevice>();
    SHADERLOOM_TRY(device->open(options.loader, options.adapter, options.hold_clocks));
    return start(device, options);
  }

  // It uses only the features that the engine has enabled.
  static Result<Gpu> adopt(const Engine& engine, const GpuOptions& options = {}) {
    const auto device = std::make_shared<vulkan::LogicalDevice>();
    SHADERLOOM_TRY(device->adopt(engine));
    return start(device, options);
  }

  // For an engine that has yet to create its device, and so gives neither `device` nor `queue`.
  static Result<WantedFeatures> wanted(const Engine& engine) {
    if (!engine.instance || !engine.physical_device) {
      return Outcome{Failure::input, "Vulkan: give the engine's `instance` and `physical_device`."};
    }
    vulkan::Instance instance;
    SHADERLOOM_TRY(instance.adopt(engine.loader, engine.instance, engine.api_version));
    const Result<vulkan::Adapter> adapter = vulkan::adapter_of(instance, engine, nullptr);
    SHADERLOOM_TRY(adapter);
    return adapter->wanted();
  }

  const Device& describe() const { return context_->device->adapter->info; }

  std::vector<std::uint8_t> pipeline_cache() const {
    const std::lock_guard<std::mutex> lock(context_->mutex);
    return context_->pipelines.cache.save();
  }

  // A tensor's storage. `data` is all of its elements in its layout; with none, it holds anything.
  Result<Storage> allocate(const Tensor& tensor, const void* data = nullptr,
                           std::size_t bytes = 0) const {
    const std::lock_guard<std::mutex> lock(context_->mutex);
    SHADERLOOM_TRY(context_->device->usable());
    const vulkan::Capacity part = elements_of(tensor);
    if (data && bytes != part.total_bytes()) {
      return wrong(tensor, "takes " + std::to_string(part.total_bytes()) + " bytes, not " +
                               std::to_string(bytes));
    }
    Storage made;
    SHADERLOOM_TRY(context_->allocate(capacity_of(tensor)).into(made));
    if (!data) return made;
    SHADERLOOM_TRY(context_->queue.finish(
        context_->transfers.write(made, part, vulkan::Transfers::from(data))));
    return made;
  }

  // A tensor's elements, in its layout.
  Result<std::vector<std::uint8_t>> read(const Tensor& tensor, const Storage& storage) const {
    const std::lock_guard<std::mutex> lock(context_->mutex);
    SHADERLOOM_TRY(context_->device->usable());
    SHADERLOOM_TRY(check(tensor, storage));
    const vulkan::Capacity part = elements_of(tensor);
    std::vector<std::uint8_t> data(static_cast<std::size_t>(part.total_bytes()));
    SHADERLOOM_TRY(context_->transfers.read(storage, part, data.data()));
    return data;
  }

  // Takes the storage of the plan's inputs, and returns that of all its tensors, in their order.
  // Others may be given too, or be null: an output is filled, and a prepacked one is not made
  // again.
  Result<std::vector<Storage>> run(const Plan& plan, std::vector<Storage> all) const {
    if (!plan) return Outcome{Failure::refused, plan.refusal};
    const std::lock_guard<std::mutex> lock(context_->mutex);
    SHADERLOOM_TRY(context_->device->usable());
    all.resize(plan.tensors.size());
    std::vector<const Step*> steps;
    for (const Prepack& prepack : plan.prepacks) {
      if (all[prepack.result]) continue;
      for (const Step& step : prepack.steps) steps.push_back(&step);
    }
    for (const Step& step : plan.steps) steps.push_back(&step);
    for (std::size_t i = 0; i < all.size(); ++i) {
      const Tensor& tensor = plan.tensors[i];
      if (tensor.storage != i) {
        all[i] = all[tensor.storage];
      } else if (all[i] || tensor.role == Role::input) {
        SHADERLOOM_TRY(check(tensor, all[i]));
      } else {
        SHADERLOOM_TRY(context_->allocate(capacity_of(tensor)).into(all[i]));
      }
    }
    std::vector<vulkan::Command> commands;
    for (const Step* step : steps) {
      commands.push_back({step, {}, true});
      for (const auto& bound : step->bindings)
        commands.back().resources.push_back(bound ? all[*bound] : nullptr);
    }
    std::vector<vulkan::Flags> flags;
    for (const Faults& faults : plan.faults) {
      flags.push_back({all[faults.tensor], {}});
      for (const char* message : faults.messages)
        flags.back().messages.push_back(faults.op + (": " + std::string(message)));
    }
    SHADERLOOM_TRY(vulkan::run_once(*context_, std::move(commands), flags));
    return all;
  }

 private:
  friend class Model;

  std::shared_ptr<vulkan::Context> context_;

  Gpu() = default;

  static Result<Gpu> start(const vulkan::SharedDevice& device, const GpuOptions& options) {
    Gpu gpu;
    gpu.context_ = std::make_shared<vulkan::Context>(device);
    SHADERLOOM_TRY(gpu.context_->pipelines.cache.load(options.pipeline_cache));
    SHADERLOOM_TRY(vulkan::try_a_long_loop(*gpu.context_));
    return gpu;
  }

  static Outcome wrong(const Tensor& tensor, const std::string& cause) {
    return {Failure::input, "`" + tensor.name + "` " + cause};
  }

  static vulkan::Capacity capacity_of(const Tensor& tensor) {
    return {tensor.bytes, tensor.extent, tensor.dtype, info(tensor.layout).dimensions};
  }

  // Without a buffer's padding.
  static vulkan::Capacity elements_of(const Tensor& tensor) {
    vulkan::Capacity part = capacity_of(tensor);
    part.bytes = static_cast<std::uint64_t>(info(tensor.dtype).bytes);
    for (const std::int64_t size : tensor.shape) part.bytes *= static_cast<std::uint64_t>(size);
    return part;
  }

  Outcome check(const Tensor& tensor, const Storage& storage) const {
    if (!storage) return wrong(tensor, "has no storage: make it with `allocate`");
    if (!storage->is_on(*context_->device)) return wrong(tensor, "is on another Gpu");
    if (storage->capacity.holds(capacity_of(tensor))) return {};
    return wrong(tensor,
                 "does not fit its storage: make that with `allocate`, for this plan's tensor");
  }
};

}  // namespace v1
}  // namespace shaderloom

#endif
