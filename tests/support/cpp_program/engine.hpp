// An engine with its own device, buffers and command buffer.
#pragma once

#include "watched.hpp"

#define CHECK(holds) ((holds) ? void() : shaderloom::abort_with(#holds))

class TestEngine {
  template <class T>
  static T blank(VkStructureType type) {
    return shaderloom::vulkan::blank<T>(type);
  }

 public:
  shaderloom::Engine engine;

  // It enables the features that are "wanted", "none", or only f16 in the "merged" structs.
  explicit TestEngine(const std::string& features) : wanted_(start()) {
    const float priority = 1;
    const VkDeviceQueueCreateInfo queue{
        VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, engine.queue_family, 1, &priority};
    info_.queueCreateInfoCount = 1;
    info_.pQueueCreateInfos = &queue;
    if (features == "wanted") {
      info_.pNext = wanted_.head();
      info_.enabledExtensionCount = shaderloom::vulkan::count_of(wanted_.extensions);
      info_.ppEnabledExtensionNames = wanted_.extensions.data();
    } else if (features == "merged") {
      first_.storageBuffer16BitAccess = second_.shaderFloat16 = core_.shaderInt16 = VK_TRUE;
      first_.pNext = &second_;
      info_.pNext = &first_;
      info_.pEnabledFeatures = &core_;
    }
    CHECK(!instance_.CreateDevice(engine.physical_device, &info_, nullptr, &engine.device));
    engine.create_info = &info_;
    engine.queue_lock = &queue_lock_;
    reinterpret_cast<PFN_vkGetDeviceQueue>(instance_.GetDeviceProcAddr(
        engine.device, "vkGetDeviceQueue"))(engine.device, engine.queue_family, 0, &engine.queue);
    CHECK(vk_.adopt(engine));
    const VkCommandPoolCreateInfo pool{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, 0,
                                       engine.queue_family};
    CHECK(!vk_.CreateCommandPool(engine.device, &pool, nullptr, &pool_));
    create_buffer();
  }

  ~TestEngine() {
    vk_.DestroyCommandPool(engine.device, pool_, nullptr);
    vk_.DestroyBuffer(engine.device, buffer_, nullptr);
    vk_.FreeMemory(engine.device, memory_, nullptr);
    vk_.DestroyDevice(engine.device, nullptr);
  }

  // A new range of the one mapped buffer.
  shaderloom::BufferRange take(std::size_t bytes) {
    CHECK(used_ + bytes <= kBytes);
    return {buffer_, std::exchange(used_, shaderloom::vulkan::round_up(used_ + bytes, 4)), bytes};
  }

  std::uint8_t* data(const shaderloom::BufferRange& range) const {
    return static_cast<std::uint8_t*>(host_) + range.offset;
  }

  VkCommandBuffer commands() {
    if (!open_.empty() && open_.back().second) return open_.back().first;
    const VkCommandBufferAllocateInfo request{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                              nullptr, pool_, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    CHECK(!vk_.AllocateCommandBuffers(engine.device, &request,
                                      &open_.emplace_back(nullptr, true).first));
    CHECK(shaderloom::vulkan::begin(vk_, open_.back().first, 0));
    return open_.back().first;
  }

  // The next run is recorded into another command buffer.
  void end() {
    if (std::exchange(open_.back().second, false)) CHECK(!vk_.EndCommandBuffer(open_.back().first));
  }

  // Submits every command buffer so far, and only then waits.
  void submit() {
    end();
    for (const auto& each : open_) {
      auto work = blank<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
      work.commandBufferCount = 1;
      work.pCommandBuffers = &each.first;
      CHECK(!vk_.QueueSubmit(engine.queue, 1, &work, VK_NULL_HANDLE));
    }
    CHECK(!vk_.QueueWaitIdle(engine.queue));
  }

 private:
  static constexpr VkDeviceSize kBytes = 1 << 20;

  shaderloom::vulkan::Instance instance_;
  shaderloom::vulkan::LogicalDevice vk_;  // only for its table of functions
  shaderloom::WantedFeatures wanted_;
  VkDeviceCreateInfo info_ = blank<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO);
  VkPhysicalDeviceFeatures core_{};
  VkPhysicalDeviceVulkan11Features first_ = blank<VkPhysicalDeviceVulkan11Features>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES);
  VkPhysicalDeviceVulkan12Features second_ = blank<VkPhysicalDeviceVulkan12Features>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
  std::mutex queue_lock_;
  VkCommandPool pool_ = VK_NULL_HANDLE;
  std::vector<std::pair<VkCommandBuffer, bool>> open_;  // each with whether it is recording
  VkBuffer buffer_ = VK_NULL_HANDLE;
  VkDeviceMemory memory_ = VK_NULL_HANDLE;
  void* host_ = nullptr;
  VkDeviceSize used_ = 0;

  shaderloom::WantedFeatures start() {
    CHECK(instance_.create(watched::loader));
    const auto best = shaderloom::vulkan::find_adapters(instance_).at(0);
    engine.loader = watched::loader;
    engine.instance = instance_.handle;
    engine.api_version = instance_.api_version;
    engine.physical_device = best.first.handle;
    engine.queue_family = best.second;
    return *shaderloom::Gpu::wanted(engine);
  }

  void create_buffer() {
    auto info = blank<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
    info.size = kBytes;
    info.usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    CHECK(!vk_.CreateBuffer(engine.device, &info, nullptr, &buffer_));
    VkMemoryRequirements needs;
    vk_.GetBufferMemoryRequirements(engine.device, buffer_, &needs);
    VkMemoryAllocateInfo request{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size, 0};
    std::uint32_t& type = request.memoryTypeIndex;
    const VkMemoryType* types = vk_.adapter->memory.memoryTypes;
    while (!(needs.memoryTypeBits >> type & 1 &&
             types[type].propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT))
      ++type;
    CHECK(!vk_.AllocateMemory(engine.device, &request, nullptr, &memory_));
    CHECK(!vk_.BindBufferMemory(engine.device, buffer_, memory_, 0));
    CHECK(!vk_.MapMemory(engine.device, memory_, 0, kBytes, 0, &host_));
  }
};
