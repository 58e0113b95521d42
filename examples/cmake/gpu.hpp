// The least Vulkan that runs a plan's steps on buffers. An engine has its own in place of this.
#pragma once

#include <vulkan/vulkan.h>

#include <vector>

#include "shaderloom.hpp"

// Mapped for as long as it lives.
struct Buffer {
  VkBuffer handle;
  VkDeviceMemory memory;
  void* data;
};

// Any failure of Vulkan ends the program.
class Gpu {
 public:
  Gpu();
  ~Gpu();
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;

  shaderloom::Device describe() const;

  // It starts out full of NaN, so that an element which is never written shows.
  Buffer allocate(VkDeviceSize bytes);
  void release(const Buffer& buffer);

  // `buffers` has one for each of the plan's tensors. Returns once the steps are done.
  void run(const std::vector<shaderloom::Step>& steps, const std::vector<Buffer>& buffers);

 private:
  void dispatch(const shaderloom::Step& step, const std::vector<Buffer>& buffers);
  VkPipeline build(const shaderloom::Step& step, VkPipelineLayout layout);
  void submit(const shaderloom::Step& step, VkPipeline, VkPipelineLayout, VkDescriptorSet);

  VkInstance instance_;
  VkPhysicalDevice physical_;
  VkDevice device_;
  VkQueue queue_;
  VkCommandPool pool_;
  Buffer placeholder_;
};
