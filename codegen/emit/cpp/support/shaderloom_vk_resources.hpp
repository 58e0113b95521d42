// Buffers and textures.
#ifndef SHADERLOOM_V1_VK_RESOURCES_HPP
#define SHADERLOOM_V1_VK_RESOURCES_HPP

#include "shaderloom_vk_memory.hpp"

namespace shaderloom {
inline namespace v1 {
namespace vulkan {

// What a resource can hold: `bytes` of a buffer, or else the texels of a texture.
struct Capacity {
  std::uint64_t bytes = 0;
  Extent extent = {};
  Dtype dtype = {};
  std::size_t dimensions = 1;

  bool is_texture() const { return dimensions > 1; }
  std::uint64_t texel_bytes() const { return static_cast<std::uint64_t>(info(dtype).texel_bytes); }

  std::uint64_t total_bytes() const {
    return is_texture() ? texel_bytes() * extent[0] * extent[1] * extent[2] : bytes;
  }

  bool holds(const Capacity& other) const {
    if (dimensions != other.dimensions) return false;
    if (!is_texture()) return bytes >= other.bytes;
    return dtype == other.dtype && extent[0] >= other.extent[0] && extent[1] >= other.extent[1] &&
           extent[2] >= other.extent[2];
  }
};

inline VkFormat format_of(Dtype dtype) {
#define SHADERLOOM_FORMAT(name) \
  if (std::string_view(info(dtype).vulkan_format) == "VK_FORMAT_" #name) return VK_FORMAT_##name
  SHADERLOOM_FORMAT(R32G32B32A32_SFLOAT);
  SHADERLOOM_FORMAT(R32G32B32A32_SINT);
  SHADERLOOM_FORMAT(R32G32B32A32_UINT);
  SHADERLOOM_FORMAT(R16G16B16A16_SFLOAT);
  SHADERLOOM_FORMAT(R16G16B16A16_SINT);
  SHADERLOOM_FORMAT(R16G16B16A16_UINT);
  SHADERLOOM_FORMAT(R8G8B8A8_SINT);
  SHADERLOOM_FORMAT(R8G8B8A8_UINT);
#undef SHADERLOOM_FORMAT
  return VK_FORMAT_UNDEFINED;
}

inline constexpr VkImageSubresourceRange kWholeImage = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1};

class Resource : Pinned {
 public:
  VkBuffer buffer = VK_NULL_HANDLE;
  VkImage image = VK_NULL_HANDLE;  // in the general layout
  VkImageView view = VK_NULL_HANDLE;
  Capacity capacity;

  explicit Resource(std::shared_ptr<Allocator> allocator)
      : allocator_(std::move(allocator)), device_(*allocator_->device) {}

  ~Resource() {
    device_.DestroyImageView(device_.handle, view, nullptr);
    device_.DestroyImage(device_.handle, image, nullptr);
    device_.DestroyBuffer(device_.handle, buffer, nullptr);
    if (allocation_.block) allocator_->release(allocation_);
  }

  Outcome create_buffer(std::uint64_t bytes, Purpose purpose, VkBufferUsageFlags usage) {
    capacity.bytes = round_up(std::max<std::uint64_t>(bytes, 1), 16);
    if (bytes > device_.adapter->max_buffer_bytes) return too_large(bytes);
    auto made = blank<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
    made.size = capacity.bytes;
    made.usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT | usage;
    if (usage & VK_BUFFER_USAGE_STORAGE_BUFFER_BIT &&
        device_.adapter->enables({"bufferDeviceAddress"})) {
      made.usage |= VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
    }
    SHADERLOOM_TRY(device_.create(device_.CreateBuffer, made, buffer, "create a buffer"));
    VkMemoryRequirements needs;
    device_.GetBufferMemoryRequirements(device_.handle, buffer, &needs);
    SHADERLOOM_TRY(allocator_->allocate(needs, purpose, allocation_, buffer));
    return bind(device_.BindBufferMemory, buffer);
  }

  // Its layout is still undefined.
  Outcome create_texture(const Capacity& wanted) {
    capacity = wanted;
    const bool flat = wanted.dimensions == 2;
    const Device& limits = device_.adapter->info;
    const std::int64_t longest = flat ? limits.max_texture_extent_2d : limits.max_texture_extent;
    for (std::uint32_t& side : capacity.extent) {
      side = (std::max)(side, 1u);
      if (side <= longest) continue;
      return {Failure::unsupported, "Vulkan: a texture cannot have a side of " +
                                        std::to_string(side) + ": the limit is " +
                                        std::to_string(longest) + "."};
    }
    if (capacity.total_bytes() > device_.adapter->max_buffer_bytes)
      return too_large(capacity.total_bytes());
    auto made = blank<VkImageCreateInfo>(VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO);
    made.imageType = flat ? VK_IMAGE_TYPE_2D : VK_IMAGE_TYPE_3D;
    made.format = format_of(wanted.dtype);
    made.extent = {capacity.extent[0], capacity.extent[1], capacity.extent[2]};
    made.mipLevels = made.arrayLayers = 1;
    made.samples = VK_SAMPLE_COUNT_1_BIT;
    made.usage = VK_IMAGE_USAGE_STORAGE_BIT | VK_IMAGE_USAGE_SAMPLED_BIT |
                 VK_IMAGE_USAGE_TRANSFER_SRC_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT;
    SHADERLOOM_TRY(device_.create(device_.CreateImage, made, image, "create a texture"));
    VkMemoryRequirements needs;
    device_.GetImageMemoryRequirements(device_.handle, image, &needs);
    SHADERLOOM_TRY(allocator_->allocate(needs, Purpose::image, allocation_));
    SHADERLOOM_TRY(bind(device_.BindImageMemory, image));
    auto seen = blank<VkImageViewCreateInfo>(VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO);
    seen.image = image;
    seen.viewType = flat ? VK_IMAGE_VIEW_TYPE_2D : VK_IMAGE_VIEW_TYPE_3D;
    seen.format = made.format;
    seen.subresourceRange = kWholeImage;
    return device_.create(device_.CreateImageView, seen, view, "create a texture");
  }

  bool is_on(const LogicalDevice& device) const { return &device_ == &device; }

  // The bytes of a buffer for uploads or read-backs.
  std::uint8_t* mapped() const { return allocation_.block->host + allocation_.offset; }
  Outcome invalidate() const { return allocator_->invalidate(allocation_); }

 private:
  std::shared_ptr<Allocator> allocator_;
  LogicalDevice& device_;
  Allocation allocation_;

  template <class Bind, class Handle>
  Outcome bind(Bind function, Handle handle) {
    return device_.check(
        function(device_.handle, handle, allocation_.block->handle, allocation_.offset),
        "bind memory");
  }

  Outcome too_large(std::uint64_t bytes) const {
    return out_of_memory("hold " + std::to_string(bytes) +
                         " bytes in one piece, past the limit of " +
                         std::to_string(device_.adapter->max_buffer_bytes));
  }
};

// Whoever queues work on a resource holds it until that work is done.
using Held = std::shared_ptr<const Resource>;

// `usage` is what it serves for beside copies.
inline Result<Held> make_buffer(const std::shared_ptr<Allocator>& allocator, std::uint64_t bytes,
                                Purpose purpose, VkBufferUsageFlags usage = 0) {
  const auto made = std::make_shared<Resource>(allocator);
  SHADERLOOM_TRY(made->create_buffer(bytes, purpose, usage));
  return Held(made);
}

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
