// One run of a program, with the copies before and after it, and its fault flags.
#ifndef SHADERLOOM_V1_VK_RUN_HPP
#define SHADERLOOM_V1_VK_RUN_HPP

#include "shaderloom_vk_program.hpp"

namespace shaderloom {
inline namespace v1 {

// A part of one of the engine's buffers.
struct BufferRange {
  VkBuffer buffer = VK_NULL_HANDLE;
  VkDeviceSize offset = 0;
  VkDeviceSize bytes = 0;
};

namespace vulkan {

// An op's fault flags, with the error that each word stands for.
struct Flags {
  Held buffer;
  std::vector<std::string> messages;
};

// Mapped buffers for what a run takes from the host and gives to it. No two in flight may share
// them.
struct Staging {
  Held upload, read_back;
};

// Declare the copies, `stage`, fill the uploads, `submit` or `record`, and `check` once it is done.
class Run {
 public:
  Staging staging;

  Run(std::shared_ptr<Program> program, const std::vector<Flags>& flags)
      : program_(std::move(program)) {
    for (const Flags& each : flags)
      flags_.emplace_back(each, copy_out(each.buffer, 4 * each.messages.size()));
  }

  // With no `range`, the other end is a staging buffer, at the offset that this returns.
  std::uint64_t copy_in(const Held& target, std::uint64_t bytes, const BufferRange& range = {}) {
    return add(in_, upload_bytes_, target, bytes, range);
  }

  std::uint64_t copy_out(const Held& source, std::uint64_t bytes, const BufferRange& range = {}) {
    return add(out_, read_back_bytes_, source, bytes, range);
  }

  // Uses those buffers, after growing any that is too small.
  Outcome stage(Context& context, Staging& kept) {
    SHADERLOOM_TRY(grow(context, kept.upload, upload_bytes_, Purpose::upload));
    SHADERLOOM_TRY(grow(context, kept.read_back, read_back_bytes_, Purpose::read_back));
    staging = kept;
    return {};
  }

  // It waits. A short program shares one submission with its copies.
  Outcome submit(Context& context) {
    SHADERLOOM_TRY(context.queue.finish(enqueue(context)));
    program_->params_are_loaded();
    return check();
  }

  void record(const LogicalDevice& device, VkCommandBuffer commands) {
    program_->lend();
    record_before(device, commands);
    program_->record(commands);
    record_after(device, commands);
  }

  // Lets the host see the read-backs, and gives any faults.
  Outcome check() const {
    if (staging.read_back) SHADERLOOM_TRY(staging.read_back->invalidate());
    std::string found;
    for (const auto& [flags, offset] : flags_) {
      for (std::size_t i = 0; i < flags.messages.size(); ++i) {
        std::uint32_t word;
        std::memcpy(&word, staging.read_back->mapped() + offset + 4 * i, sizeof word);
        if (word) found += (found.empty() ? "" : "\n") + flags.messages[i];
      }
    }
    return {found.empty() ? Failure::none : Failure::fault, found};
  }

 private:
  static constexpr std::uint64_t kInlineBytes =
      4096;  // up to here, data travels in the command buffer

  struct Copy {
    Held own;
    BufferRange other;
  };

  std::shared_ptr<Program> program_;
  std::vector<Copy> in_, out_;
  std::uint64_t upload_bytes_ = 0, read_back_bytes_ = 0;
  std::vector<std::pair<Flags, std::uint64_t>> flags_;

  static std::uint64_t add(std::vector<Copy>& copies, std::uint64_t& staged, const Held& own,
                           std::uint64_t bytes, const BufferRange& range) {
    const std::uint64_t offset = range.buffer ? range.offset : staged;
    if (bytes) copies.push_back({own, {range.buffer, offset, bytes}});
    if (!range.buffer) staged += round_up(bytes, 16);
    return offset;
  }

  static Outcome grow(Context& context, Held& buffer, std::uint64_t bytes, Purpose purpose) {
    const std::uint64_t held = buffer ? buffer->capacity.bytes : 0;
    if (bytes <= held) return {};
    buffer = nullptr;
    if (bytes < held + held / 2 &&
        make_buffer(context.allocator, held + held / 2, purpose).into(buffer))
      return {};
    return make_buffer(context.allocator, bytes, purpose).into(buffer);
  }

  Outcome enqueue(Context& context) {
    VkCommandBuffer commands;
    SHADERLOOM_TRY(context.queue.open(commands));
    record_before(*context.device, commands);
    SHADERLOOM_TRY(program_->enqueue(context.queue));
    SHADERLOOM_TRY(context.queue.open(commands));
    record_after(*context.device, commands);
    return {};
  }

  void record_before(const LogicalDevice& device, VkCommandBuffer commands) const {
    kOpening.record(device, commands);
    program_->record_params(commands);
    for (const auto& each : flags_)
      device.CmdFillBuffer(commands, each.first.buffer->buffer, 0, VK_WHOLE_SIZE, 0);
    for (const auto& [own, other] : in_) {
      if (!other.buffer && other.bytes <= kInlineBytes) {
        const std::uint8_t* const data = staging.upload->mapped() + other.offset;
        device.CmdUpdateBuffer(commands, own->buffer, 0, round_up(other.bytes, 4), data);
      } else {
        const VkBufferCopy range{other.offset, 0, other.bytes};
        device.CmdCopyBuffer(commands, other.buffer ? other.buffer : staging.upload->buffer,
                             own->buffer, 1, &range);
      }
    }
    kAroundCopies.record(device, commands);
  }

  void record_after(const LogicalDevice& device, VkCommandBuffer commands) const {
    kAroundCopies.record(device, commands);
    for (const auto& [own, other] : out_) {
      const VkBufferCopy range{0, other.offset, other.bytes};
      device.CmdCopyBuffer(commands, own->buffer,
                           other.buffer ? other.buffer : staging.read_back->buffer, 1, &range);
    }
    kClosing.record(device, commands);
  }
};

// Runs commands that need no copies, and waits.
inline Outcome run_once(Context& context, std::vector<Command> commands,
                        const std::vector<Flags>& flags) {
  const auto program = std::make_shared<Program>(context.device);
  SHADERLOOM_TRY(program->create(context, std::move(commands)));
  Run run(program, flags);
  Staging staging;
  SHADERLOOM_TRY(run.stage(context, staging));
  return run.submit(context);
}

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
