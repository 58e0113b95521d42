// Copies between the host and the device, through a bounded set of staging pages.
#ifndef SHADERLOOM_V1_VK_TRANSFERS_HPP
#define SHADERLOOM_V1_VK_TRANSFERS_HPP

#include <functional>

#include "shaderloom_vk_queue.hpp"

namespace shaderloom {
inline namespace v1 {
namespace vulkan {

class Transfers : Pinned {
 public:
  static constexpr std::uint64_t kPageBytes = 4 << 20;

  // Writes the next so many bytes of the data. It is called in order.
  using Source = std::function<Outcome(std::uint8_t*, std::size_t)>;

  Transfers(std::shared_ptr<Allocator> allocator, Queue& queue)
      : allocator_(std::move(allocator)), device_(*allocator_->device), queue_(queue) {}

  static Source from(const void* data) {
    return [next = static_cast<const std::uint8_t*>(data)](std::uint8_t* to,
                                                           std::size_t count) mutable {
      std::memcpy(to, next, count);
      next += count;
      return Outcome();
    };
  }

  // Queues a write of the `part` at the start of `target`.
  Outcome write(const Held& target, const Capacity& part, const Source& source) {
    queue_.keep(target);
    for (const Piece& piece : pieces_of(part)) {
      // The GPU copies a full page while the host fills the next.
      if (used_ + piece.bytes > kPageBytes) SHADERLOOM_TRY(queue_.submit());
      VkCommandBuffer commands;
      SHADERLOOM_TRY(queue_.open(commands));
      if (turn_ != queue_.turn() || used_ + piece.bytes > kPageBytes) used_ = 0;
      Held& page = pages_[turn_ = queue_.turn()];
      if (!page) SHADERLOOM_TRY(make_buffer(allocator_, kPageBytes, Purpose::upload).into(page));
      SHADERLOOM_TRY(source(page->mapped() + used_, static_cast<std::size_t>(piece.bytes)));
      kOpening.record(device_, commands);
      if (part.is_texture()) {
        const VkBufferImageCopy box = piece.box(used_);
        device_.CmdCopyBufferToImage(commands, page->buffer, target->image, VK_IMAGE_LAYOUT_GENERAL,
                                     1, &box);
      } else {
        const VkBufferCopy range{used_, piece.start, piece.bytes};
        device_.CmdCopyBuffer(commands, page->buffer, target->buffer, 1, &range);
      }
      used_ = round_up(used_ + piece.bytes, 256);
    }
    return {};
  }

  Outcome zero(const Held& target) {
    if (target->capacity.is_texture()) {
      return write(target, target->capacity, [](std::uint8_t* to, std::size_t count) {
        std::memset(to, 0, count);
        return Outcome();
      });
    }
    VkCommandBuffer commands;
    SHADERLOOM_TRY(queue_.open(commands));
    queue_.keep(target);
    kOpening.record(device_, commands);
    device_.CmdFillBuffer(commands, target->buffer, 0, VK_WHOLE_SIZE, 0);
    return {};
  }

  // It waits.
  Outcome read(const Held& source, const Capacity& part, std::uint8_t* data) {
    Held page;
    const std::uint64_t bytes = (std::min)(part.total_bytes(), kPageBytes);
    SHADERLOOM_TRY(make_buffer(allocator_, bytes, Purpose::read_back).into(page));
    for (const Piece& piece : pieces_of(part)) {
      SHADERLOOM_TRY(queue_.finish(download(*source, piece, *page)));
      SHADERLOOM_TRY(page->invalidate());
      std::memcpy(data + piece.start, page->mapped(), static_cast<std::size_t>(piece.bytes));
    }
    return {};
  }

  // Frees the pages. Nothing may be queued or in flight.
  void trim() { pages_ = {}; }

 private:
  // A part of a transfer that fits a page: where it is on the host, and in a texture.
  struct Piece {
    std::uint64_t start, bytes;
    VkOffset3D origin;
    VkExtent3D extent;

    VkBufferImageCopy box(std::uint64_t offset) const {
      return {offset, 0, 0, {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1}, origin, extent};
    }
  };

  std::shared_ptr<Allocator> allocator_;
  LogicalDevice& device_;
  Queue& queue_;
  std::array<Held, Queue::kBatches> pages_;  // one for each batch
  std::size_t turn_ = 0;
  std::uint64_t used_ = 0;  // of that batch's page

  // A texture is cut between slices, or between rows if it must be.
  static std::vector<Piece> pieces_of(const Capacity& part) {
    std::vector<Piece> pieces;
    if (!part.is_texture() || part.total_bytes() == 0) {
      for (std::uint64_t start = 0; start < part.total_bytes(); start += kPageBytes) {
        pieces.push_back({start, (std::min)(kPageBytes, part.bytes - start), {}, {}});
      }
      return pieces;
    }
    const auto [width, height, depth] = part.extent;
    const std::uint64_t row = width * part.texel_bytes();
    const auto rows = static_cast<std::uint32_t>(std::min<std::uint64_t>(height, kPageBytes / row));
    const auto slices =
        static_cast<std::uint32_t>(std::max<std::uint64_t>(1, kPageBytes / (row * height)));
    for (std::uint32_t z = 0; z < depth; z += slices) {
      for (std::uint32_t y = 0; y < height; y += rows) {
        const VkExtent3D box{width, (std::min)(rows, height - y), (std::min)(slices, depth - z)};
        const VkOffset3D origin{0, static_cast<std::int32_t>(y), static_cast<std::int32_t>(z)};
        pieces.push_back(
            {(std::uint64_t{z} * height + y) * row, row * box.height * box.depth, origin, box});
      }
    }
    return pieces;
  }

  Outcome download(const Resource& source, const Piece& piece, const Resource& page) {
    VkCommandBuffer commands;
    SHADERLOOM_TRY(queue_.open(commands));
    kOpening.record(device_, commands);
    if (source.capacity.is_texture()) {
      const VkBufferImageCopy box = piece.box(0);
      device_.CmdCopyImageToBuffer(commands, source.image, VK_IMAGE_LAYOUT_GENERAL, page.buffer, 1,
                                   &box);
    } else {
      const VkBufferCopy range{piece.start, 0, piece.bytes};
      device_.CmdCopyBuffer(commands, source.buffer, page.buffer, 1, &range);
    }
    kClosing.record(device_, commands);
    return {};
  }
};

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
