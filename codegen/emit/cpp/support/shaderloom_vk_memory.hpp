// Device memory, allocated in blocks and shared out in ranges.
#ifndef SHADERLOOM_V1_VK_MEMORY_HPP
#define SHADERLOOM_V1_VK_MEMORY_HPP

#include <list>
#include <map>

#include "shaderloom_vk_device.hpp"

namespace shaderloom {
inline namespace v1 {
namespace vulkan {

// Images and buffers never share a block, so bufferImageGranularity cannot matter.
enum class Purpose { buffer, image, upload, read_back };

struct Block {
  VkDeviceMemory handle;
  std::uint64_t size;
  std::uint32_t type;
  Purpose purpose;
  std::uint8_t* host;                            // where it is mapped, or null
  std::map<std::uint64_t, std::uint64_t> spare;  // the start and end of ranges that never touch
  bool dedicated;                                // to one buffer

  bool unused() const {
    return spare.size() == 1 && spare.begin()->second - spare.begin()->first == size;
  }

  std::optional<std::uint64_t> take(std::uint64_t bytes, std::uint64_t alignment) {
    for (const auto& range : spare) {
      const std::uint64_t start = range.first, end = range.second,
                          offset = round_up(start, alignment);
      if (offset + bytes > end) continue;
      spare.erase(start);
      if (start < offset) spare[start] = offset;
      if (offset + bytes < end) spare[offset + bytes] = end;
      return offset;
    }
    return {};
  }

  void give(std::uint64_t start, std::uint64_t end) {
    auto after = spare.lower_bound(start);
    if (after != spare.end() && after->first == end) {
      end = after->second;
      after = spare.erase(after);
    }
    const bool joins = after != spare.begin() && std::prev(after)->second == start;
    spare[joins ? std::prev(after)->first : start] = end;
  }
};

struct Allocation {
  Block* block = nullptr;
  std::uint64_t offset = 0, size = 0;
};

// Small resources share blocks, and a large one has a block to itself. Any thread may free.
class Allocator : Pinned {
 public:
  const SharedDevice device;

  explicit Allocator(SharedDevice opened) : device(std::move(opened)) {}

  ~Allocator() { trim(); }

  // Of the best type that has room. `buffer` is the one that it is for, if any.
  Outcome allocate(const VkMemoryRequirements& needs, Purpose purpose, Allocation& made,
                   VkBuffer buffer = VK_NULL_HANDLE) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const bool dedicated = purpose == Purpose::buffer && needs.size >= kDedicatedBytes &&
                           blocks_.size() < kMostDedicated &&
                           device->adapter->info.vendor == "nvidia";
    const VkBuffer owner = dedicated ? buffer : VK_NULL_HANDLE;
    const std::uint64_t size = dedicated ? needs.size : round_up(needs.size, kGrain);
    for (const std::uint32_t type : types_for(needs, purpose)) {
      for (Block& block : blocks_) {
        if (dedicated || block.type != type || block.purpose != purpose) continue;
        if (const auto offset = block.take(size, needs.alignment)) {
          made = {&block, *offset, size};
          return {};
        }
      }
      const std::uint64_t shared = block_bytes(purpose);
      const bool shares = !dedicated && size <= shared / 2 && shared <= heap_bytes(type);
      Outcome added = add_block(type, purpose, shares ? shared : size, owner);
      if (added.failure == Failure::out_of_memory) {
        trim();
        added = add_block(type, purpose, size, owner);
      }
      if (added) made = {&blocks_.back(), *blocks_.back().take(size, 1), size};
      if (added.failure != Failure::out_of_memory) return added;
    }
    return out_of_memory("allocate " + std::to_string(size) + " bytes");
  }

  void release(const Allocation& allocation) {
    const std::lock_guard<std::mutex> lock(mutex_);
    Block& block = *allocation.block;
    block.give(allocation.offset, allocation.offset + allocation.size);
    if (!block.unused()) return;
    // One empty block stays, so that a loop which makes and drops a buffer allocates nothing.
    const auto twin = [&](const Block& other) {
      return &other != &block && other.purpose == block.purpose && other.unused();
    };
    if (block.dedicated || block.size != block_bytes(block.purpose) ||
        std::any_of(blocks_.begin(), blocks_.end(), twin)) {
      device->FreeMemory(device->handle, block.handle, nullptr);
      blocks_.remove_if([&](const Block& other) { return &other == &block; });
    }
  }

  // Lets the host see what the device wrote.
  Outcome invalidate(const Allocation& allocation) const {
    if (flags_of(allocation.block->type) & kCoherent) return {};
    const VkMappedMemoryRange range{VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE, nullptr,
                                    allocation.block->handle, allocation.offset, allocation.size};
    return device->check(device->InvalidateMappedMemoryRanges(device->handle, 1, &range),
                         "read back memory");
  }

 private:
  // No device's nonCoherentAtomSize is larger, and it keeps slivers out of the spare ranges.
  static constexpr std::uint64_t kGrain = 256;
  // NVIDIA's driver is faster with memory that is dedicated to one buffer, for scattered loads most
  // of all. Every driver allows twice this many allocations.
  static constexpr std::uint64_t kDedicatedBytes = 2 << 20, kMostDedicated = 2048;
  static constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
                                         kVisible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT,
                                         kCoherent = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
                                         kCached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

  std::mutex mutex_;
  std::list<Block> blocks_;

  static bool is_mapped(Purpose purpose) { return purpose >= Purpose::upload; }
  static std::uint64_t block_bytes(Purpose purpose) {
    return is_mapped(purpose) ? 4 << 20 : 64 << 20;
  }

  VkMemoryPropertyFlags flags_of(std::uint32_t type) const {
    return device->adapter->memory.memoryTypes[type].propertyFlags;
  }

  std::uint64_t heap_bytes(std::uint32_t type) const {
    const VkPhysicalDeviceMemoryProperties& memory = device->adapter->memory;
    return memory.memoryHeaps[memory.memoryTypes[type].heapIndex].size;
  }

  std::vector<std::uint32_t> types_for(const VkMemoryRequirements& needs, Purpose purpose) const {
    // Every buffer can have coherent memory, so what the host writes needs no flush.
    const bool mapped = is_mapped(purpose);
    const VkMemoryPropertyFlags required = !mapped                      ? kLocal
                                           : purpose == Purpose::upload ? kVisible | kCoherent
                                                                        : kVisible;
    const VkMemoryPropertyFlags preferred = mapped ? kCached : 0,
                                avoided = mapped ? kLocal : kVisible;
    std::vector<std::array<std::uint32_t, 4>> ranked;
    for (std::uint32_t type = 0; type < device->adapter->memory.memoryTypeCount; ++type) {
      const VkMemoryPropertyFlags flags = flags_of(type);
      // Any other flag marks a special type: protected, lazily allocated, uncached and the like.
      const bool ordinary = !(flags & ~(kLocal | kVisible | kCoherent | kCached));
      const std::uint64_t most =
          (std::min)(heap_bytes(type), device->adapter->max_allocation_bytes);
      if (!(needs.memoryTypeBits >> type & 1) || ~flags & required || !ordinary) continue;
      if (round_up(needs.size, kGrain) > most) continue;
      ranked.push_back({~flags & preferred, flags & avoided, ~flags & kCoherent, type});
    }
    std::sort(ranked.begin(), ranked.end());
    std::vector<std::uint32_t> types;
    for (const auto& rank : ranked) types.push_back(rank.back());
    return types;
  }

  Outcome add_block(std::uint32_t type, Purpose purpose, std::uint64_t size, VkBuffer owner) {
    const VkMemoryDedicatedAllocateInfo own{VK_STRUCTURE_TYPE_MEMORY_DEDICATED_ALLOCATE_INFO,
                                            nullptr, VK_NULL_HANDLE, owner};
    const bool dedicated = owner != VK_NULL_HANDLE;
    const void* more = dedicated ? &own : nullptr;
    const VkMemoryAllocateFlagsInfo flags{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, more,
                                          VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT, 0};
    const bool addressed =
        purpose == Purpose::buffer && device->adapter->enables({"bufferDeviceAddress"});
    const VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                    addressed ? &flags : more, size, type};
    VkDeviceMemory memory;
    SHADERLOOM_TRY(device->create(device->AllocateMemory, info, memory, "allocate memory"));
    void* host = nullptr;
    if (is_mapped(purpose)) {
      const VkResult result = device->MapMemory(device->handle, memory, 0, size, 0, &host);
      if (result < 0) device->FreeMemory(device->handle, memory, nullptr);
      SHADERLOOM_TRY(device->check(result, "map memory"));
    }
    blocks_.push_back(
        {memory, size, type, purpose, static_cast<std::uint8_t*>(host), {{0, size}}, dedicated});
    return {};
  }

  void trim() {
    blocks_.remove_if([&](const Block& block) {
      if (block.unused()) device->FreeMemory(device->handle, block.handle, nullptr);
      return block.unused();
    });
  }
};

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
