// The driver's pipeline cache, as bytes that a program may keep between its runs.
#ifndef SHADERLOOM_V1_VK_CACHE_HPP
#define SHADERLOOM_V1_VK_CACHE_HPP

#include "shaderloom_crc.hpp"
#include "shaderloom_vk_device.hpp"

namespace shaderloom {
inline namespace v1 {
namespace vulkan {

class DriverCache : Pinned {
 public:
  explicit DriverCache(SharedDevice device) : device_(std::move(device)) {}
  ~DriverCache() { device_->DestroyPipelineCache(device_->handle, handle_, nullptr); }

  // Some drivers crash on bytes that are damaged or another's, so those are passed over.
  Outcome load(const std::vector<std::uint8_t>& saved) {
    auto info = blank<VkPipelineCacheCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO);
    if (saved.size() > sizeof(Header) && saved.size() <= kMostBytes) {
      const Header header = header_of(saved);
      if (std::memcmp(&header, saved.data(), sizeof header) == 0) {
        info.initialDataSize = saved.size() - sizeof header;
        info.pInitialData = saved.data() + sizeof header;
      }
    }
    return device_->create(device_->CreatePipelineCache, info, handle_, "create a pipeline cache");
  }

  // Empty if it cannot be had, which is only a slower start.
  std::vector<std::uint8_t> save() const {
    std::size_t bytes = size();
    std::vector<std::uint8_t> saved(sizeof(Header) + bytes);
    std::uint8_t* const data = saved.data() + sizeof(Header);
    if (!bytes ||
        device_->GetPipelineCacheData(device_->handle, handle_, &bytes, data) != VK_SUCCESS)
      return {};
    saved.resize(sizeof(Header) + bytes);
    const Header header = header_of(saved);
    std::memcpy(saved.data(), &header, sizeof header);
    return saved;
  }

  // The cache to build so many pipelines with. It is null once the driver's has grown too large.
  VkPipelineCache for_builds(std::size_t count) {
    if (!full_ && (unchecked_ += count) >= 256) {
      full_ = size() > kMostBytes;
      unchecked_ = 0;
    }
    return full_ ? VkPipelineCache() : handle_;
  }

 private:
  static constexpr std::size_t kMostBytes = 64 << 20;

  struct Header {
    std::uint32_t format, checksum, vendor, device, driver, pointer_bytes;
    std::uint8_t uuid[VK_UUID_SIZE];
  };

  SharedDevice device_;
  VkPipelineCache handle_ = VK_NULL_HANDLE;
  std::size_t unchecked_ = 0;
  bool full_ = false;

  std::size_t size() const {
    std::size_t bytes = 0;
    return device_->GetPipelineCacheData(device_->handle, handle_, &bytes, nullptr) < 0 ? 0 : bytes;
  }

  Header header_of(const std::vector<std::uint8_t>& saved) const {
    const VkPhysicalDeviceProperties& own = device_->adapter->properties;
    const std::uint32_t checksum =
        checksum_of(saved.data() + sizeof(Header), saved.size() - sizeof(Header));
    Header header{1, checksum, own.vendorID, own.deviceID, own.driverVersion, sizeof(void*), {}};
    std::memcpy(header.uuid, own.pipelineCacheUUID, sizeof header.uuid);
    return header;
  }
};

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
