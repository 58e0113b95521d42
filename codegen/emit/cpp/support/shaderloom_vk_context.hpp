// The working parts of an open device.
#ifndef SHADERLOOM_V1_VK_CONTEXT_HPP
#define SHADERLOOM_V1_VK_CONTEXT_HPP

#include <tuple>

#include "shaderloom_vk_pipelines.hpp"
#include "shaderloom_vk_transfers.hpp"

namespace shaderloom {
inline namespace v1 {
namespace vulkan {

// Whoever uses it holds `mutex`.
class Context : Pinned {
 public:
  std::mutex mutex;
  const SharedDevice device;
  const std::shared_ptr<Allocator> allocator;
  Queue queue;
  Transfers transfers;
  Pipelines pipelines;

  explicit Context(const SharedDevice& opened)
      : device(opened),
        allocator(std::make_shared<Allocator>(opened)),
        queue(opened),
        transfers(allocator, queue),
        pipelines(opened) {}

  // A tensor's buffer or texture, with any contents. A texture finishes the queue's work.
  Result<Held> allocate(const Capacity& capacity) {
    if (!capacity.is_texture()) {
      return make_buffer(allocator, capacity.bytes, Purpose::buffer,
                         VK_BUFFER_USAGE_STORAGE_BUFFER_BIT);
    }
    const auto texture = std::make_shared<Resource>(allocator);
    SHADERLOOM_TRY(texture->create_texture(capacity));
    SHADERLOOM_TRY(queue.finish(make_general(texture->image)));
    return Held(texture);
  }

  // For a slot with no tensor. No two writable slots of a shader get the same one.
  Outcome placeholder(const Slot& slot, Held& found) {
    const Capacity capacity =
        slot.texture ? Capacity{0, {1, 1, 1}, slot.dtype, slot.dimensions} : Capacity{16};
    Held& kept =
        placeholders_[{capacity.dtype, capacity.dimensions, slot.writable ? 1 + slot.binding : 0}];
    if (!kept) SHADERLOOM_TRY(allocate(capacity).into(kept));
    found = kept;
    return {};
  }

 private:
  std::map<std::tuple<Dtype, std::size_t, std::uint32_t>, Held> placeholders_;

  // The only change of layout that an image ever has.
  Outcome make_general(VkImage image) {
    VkCommandBuffer commands;
    SHADERLOOM_TRY(queue.open(commands));
    auto change = blank<VkImageMemoryBarrier>(VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER);
    change.srcAccessMask = kOpening.written;
    change.dstAccessMask = kOpening.accessed;
    change.newLayout = VK_IMAGE_LAYOUT_GENERAL;
    change.srcQueueFamilyIndex = change.dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED;
    change.image = image;
    change.subresourceRange = kWholeImage;
    device->CmdPipelineBarrier(commands, kOpening.before, kOpening.after, 0, 0, nullptr, 0, nullptr,
                               1, &change);
    return {};
  }
};

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
