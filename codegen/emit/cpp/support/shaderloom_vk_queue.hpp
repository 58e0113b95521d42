// The queue: commands gather in a batch, and a few batches are in flight.
#ifndef SHADERLOOM_V1_VK_QUEUE_HPP
#define SHADERLOOM_V1_VK_QUEUE_HPP

#include <chrono>

#include "shaderloom_vk_resources.hpp"

namespace shaderloom {
inline namespace v1 {
namespace vulkan {

struct Barrier {
  VkPipelineStageFlags before;
  VkAccessFlags written;
  VkPipelineStageFlags after;
  VkAccessFlags accessed;

  void record(const LogicalDevice& device, VkCommandBuffer commands) const {
    const VkMemoryBarrier memory{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, written, accessed};
    device.CmdPipelineBarrier(commands, before, after, 0, 1, &memory, 0, nullptr, 0, nullptr);
  }
};

inline constexpr VkPipelineStageFlags kCompute = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                                      kTransfer = VK_PIPELINE_STAGE_TRANSFER_BIT,
                                      kAnyStage = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
inline constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT,
                               kAccesses = kWrites | VK_ACCESS_SHADER_READ_BIT |
                                           VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_UNIFORM_READ_BIT;

// Every piece of work opens with this, against all before it, an engine's too.
inline constexpr Barrier kOpening = {kAnyStage, VK_ACCESS_MEMORY_WRITE_BIT, kCompute | kTransfer,
                                     kAccesses};
inline constexpr Barrier kAroundCopies = {kCompute | kTransfer, kWrites, kCompute | kTransfer,
                                          kAccesses};
inline constexpr Barrier kBetweenDispatches = {
    kCompute, VK_ACCESS_SHADER_WRITE_BIT, kCompute,
    VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
// After this, the host and an engine's commands may use the results.
inline constexpr Barrier kClosing = {
    kCompute | kTransfer, kWrites, kAnyStage | VK_PIPELINE_STAGE_HOST_BIT,
    VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT | VK_ACCESS_HOST_READ_BIT};

class CommandPool : Pinned {
 public:
  explicit CommandPool(SharedDevice device) : device_(std::move(device)) {}
  ~CommandPool() { device_->DestroyCommandPool(device_->handle, handle_, nullptr); }

  Outcome allocate(VkCommandBuffer& commands) {
    if (!handle_) {
      const VkCommandPoolCreateInfo info{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr,
                                         VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                         device_->queue_family};
      SHADERLOOM_TRY(
          device_->create(device_->CreateCommandPool, info, handle_, "create a command pool"));
    }
    const VkCommandBufferAllocateInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                           handle_, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    return device_->check(device_->AllocateCommandBuffers(device_->handle, &info, &commands),
                          "allocate a command buffer");
  }

 private:
  SharedDevice device_;
  VkCommandPool handle_ = VK_NULL_HANDLE;
};

inline Outcome begin(LogicalDevice& device, VkCommandBuffer commands,
                     VkCommandBufferUsageFlags usage) {
  const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr, usage,
                                      nullptr};
  return device.check(device.BeginCommandBuffer(commands, &info), "start recording");
}

// Each use ends with `finish`, whether it failed or not.
class Queue : Pinned {
 public:
  static constexpr std::size_t kBatches = 4;

  explicit Queue(const SharedDevice& device) : device_(*device), pool_(device) {}

  ~Queue() {
    for (const Batch& batch : batches_) device_.DestroyFence(device_.handle, batch.fence, nullptr);
  }

  // Which batch is being filled. Once `open` has returned, its earlier work is done.
  std::size_t turn() const { return turn_; }

  // Gives the command buffer to record into.
  Outcome open(VkCommandBuffer& commands) {
    if (!recording_) {
      Batch& batch = batches_[turn_];
      SHADERLOOM_TRY(wait(batch));
      if (used_ == batch.own.size()) {
        SHADERLOOM_TRY(pool_.allocate(commands));
        batch.own.push_back(commands);
      }
      SHADERLOOM_TRY(begin(device_, batch.own[used_], VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT));
      order_.push_back(recording_ = batch.own[used_++]);
    }
    commands = recording_;
    return {};
  }

  // Queues a command buffer that was recorded before.
  Outcome execute(VkCommandBuffer commands) {
    SHADERLOOM_TRY(wait(batches_[turn_]));
    SHADERLOOM_TRY(end());
    order_.push_back(commands);
    return {};
  }

  // Holds something until `finish`.
  void keep(std::shared_ptr<const void> used) { kept_.push_back(std::move(used)); }

  Outcome submit() {
    if (order_.empty()) return {};
    SHADERLOOM_TRY(end());
    Batch& batch = batches_[turn_];
    if (!batch.fence) {
      const auto info = blank<VkFenceCreateInfo>(VK_STRUCTURE_TYPE_FENCE_CREATE_INFO);
      SHADERLOOM_TRY(device_.create(device_.CreateFence, info, batch.fence, "create a fence"));
    }
    SHADERLOOM_TRY(
        device_.check(device_.ResetFences(device_.handle, 1, &batch.fence), "reset a fence"));
    auto info = blank<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
    info.commandBufferCount = count_of(order_);
    info.pCommandBuffers = order_.data();
    const auto lock = lock_queue();
    SHADERLOOM_TRY(
        device_.check(device_.QueueSubmit(device_.queue, 1, &info, batch.fence), "submit work"));
    batch.pending = true;
    order_.clear();
    used_ = 0;
    turn_ = (turn_ + 1) % kBatches;
    return {};
  }

  // Submits what is queued, or drops it if `so_far` is a failure. Then waits for all in flight.
  Outcome finish(Outcome so_far = {}) {
    if (so_far) so_far = submit();
    if (recording_) device_.ResetCommandBuffer(std::exchange(recording_, VK_NULL_HANDLE), 0);
    order_.clear();
    used_ = 0;
    for (std::size_t back = 1; back <= kBatches; ++back) {
      Outcome waited = wait(batches_[(turn_ + kBatches - back) % kBatches]);
      if (so_far) so_far = std::move(waited);
    }
    kept_.clear();
    return so_far;
  }

 private:
  struct Batch {
    VkFence fence = VK_NULL_HANDLE;
    bool pending = false;
    std::vector<VkCommandBuffer> own;
  };

  LogicalDevice& device_;
  CommandPool pool_;
  std::array<Batch, kBatches> batches_;
  std::size_t turn_ = 0, used_ = 0;  // the batch, and how many of its own command buffers
  std::vector<VkCommandBuffer> order_;
  VkCommandBuffer recording_ = VK_NULL_HANDLE;
  std::vector<std::shared_ptr<const void>> kept_;

  std::unique_lock<std::mutex> lock_queue() const {
    using Lock = std::unique_lock<std::mutex>;
    return device_.queue_lock ? Lock(*device_.queue_lock) : Lock();
  }

  Outcome end() {
    if (!recording_) return {};
    SHADERLOOM_TRY(device_.check(device_.EndCommandBuffer(recording_), "record work"));
    recording_ = VK_NULL_HANDLE;
    return {};
  }

  Outcome wait(Batch& batch) {
    if (!std::exchange(batch.pending, false)) return {};
    const auto ask = [&](std::uint64_t nanoseconds) {
      return device_.WaitForFences(device_.handle, 1, &batch.fence, VK_TRUE, nanoseconds);
    };
    VkResult result = VK_TIMEOUT;
    // A thread that sleeps wakes some 0.1 ms late. Other kinds share cores or power with the host.
    if (device_.adapter->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU) {
      using Clock = std::chrono::steady_clock;
      const auto until = Clock::now() + std::chrono::milliseconds(2);
      while (result == VK_TIMEOUT && Clock::now() < until) result = ask(0);
    }
    while (result == VK_TIMEOUT) result = ask(1000000000);
    if (result < 0) {
      // What the work uses is about to be freed.
      const auto lock = lock_queue();
      device_.QueueWaitIdle(device_.queue);
    }
    return device_.check(result, "finish queued work");
  }
};

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
