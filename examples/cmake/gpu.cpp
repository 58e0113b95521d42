#include "gpu.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(call) require((call) == VK_SUCCESS, #call " failed")

namespace {

void require(bool holds, const char* message) {
  if (holds) return;
  std::fprintf(stderr, "%s\n", message);
  std::exit(1);
}

VkPhysicalDeviceProperties properties_of(VkPhysicalDevice physical) {
  VkPhysicalDeviceProperties properties;
  vkGetPhysicalDeviceProperties(physical, &properties);
  return properties;
}

const char* kind_of(VkPhysicalDevice physical) {
  switch (properties_of(physical).deviceType) {
    case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: return "discrete";
    case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: return "integrated";
    case VK_PHYSICAL_DEVICE_TYPE_CPU: return "cpu";
    default: return "other";
  }
}

VkPhysicalDevice pick_device(VkInstance instance) {
  std::uint32_t count = 0;
  CHECK(vkEnumeratePhysicalDevices(instance, &count, nullptr));
  require(count > 0, "there is no Vulkan device: install a driver");
  std::vector<VkPhysicalDevice> devices(count);
  CHECK(vkEnumeratePhysicalDevices(instance, &count, devices.data()));
  const auto is_gpu = [](VkPhysicalDevice d) { return std::strcmp(kind_of(d), "cpu") != 0; };
  const auto gpu = std::find_if(devices.begin(), devices.end(), is_gpu);
  return gpu == devices.end() ? devices[0] : *gpu;
}

std::uint32_t compute_family(VkPhysicalDevice physical) {
  std::uint32_t count = 0;
  vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, nullptr);
  std::vector<VkQueueFamilyProperties> families(count);
  vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families.data());
  std::uint32_t family = 0;
  while (family < count && !(families[family].queueFlags & VK_QUEUE_COMPUTE_BIT)) ++family;
  require(family < count, "the device has no compute queue");
  return family;
}

}  // namespace

Gpu::Gpu() {
  VkApplicationInfo application{VK_STRUCTURE_TYPE_APPLICATION_INFO};
  application.apiVersion = VK_API_VERSION_1_1;
  VkInstanceCreateInfo instance{VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO};
  instance.pApplicationInfo = &application;
  CHECK(vkCreateInstance(&instance, nullptr, &instance_));
  physical_ = pick_device(instance_);

  const float priority = 1;
  VkDeviceQueueCreateInfo queue{VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO};
  queue.queueFamilyIndex = compute_family(physical_);
  queue.queueCount = 1;
  queue.pQueuePriorities = &priority;
  VkDeviceCreateInfo device{VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO};
  device.queueCreateInfoCount = 1;
  device.pQueueCreateInfos = &queue;
  CHECK(vkCreateDevice(physical_, &device, nullptr, &device_));
  vkGetDeviceQueue(device_, queue.queueFamilyIndex, 0, &queue_);

  VkCommandPoolCreateInfo pool{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO};
  pool.queueFamilyIndex = queue.queueFamilyIndex;
  CHECK(vkCreateCommandPool(device_, &pool, nullptr, &pool_));
  placeholder_ = allocate(16);
}

Gpu::~Gpu() {
  release(placeholder_);
  vkDestroyCommandPool(device_, pool_, nullptr);
  vkDestroyDevice(device_, nullptr);
  vkDestroyInstance(instance_, nullptr);
}

// No optional feature is enabled, so none is listed.
shaderloom::Device Gpu::describe() const {
  const VkPhysicalDeviceProperties properties = properties_of(physical_);
  const VkPhysicalDeviceLimits& limits = properties.limits;
  shaderloom::Device device;
  device.name = properties.deviceName;
  device.kind = kind_of(physical_);
  device.max_workgroup_memory = limits.maxComputeSharedMemorySize;
  device.max_workgroup_threads = limits.maxComputeWorkGroupInvocations;
  std::copy_n(limits.maxComputeWorkGroupSize, 3, device.max_workgroup_size.begin());
  std::copy_n(limits.maxComputeWorkGroupCount, 3, device.max_grid.begin());
  device.max_bindings = limits.maxPerStageDescriptorStorageBuffers;
  device.max_binding_bytes = limits.maxStorageBufferRange / 16 * 16;
  return device;
}

Buffer Gpu::allocate(VkDeviceSize bytes) {
  Buffer buffer;
  VkBufferCreateInfo info{VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO};
  info.size = bytes;
  info.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT;
  CHECK(vkCreateBuffer(device_, &info, nullptr, &buffer.handle));

  VkMemoryRequirements needs;
  vkGetBufferMemoryRequirements(device_, buffer.handle, &needs);
  VkPhysicalDeviceMemoryProperties memory;
  vkGetPhysicalDeviceMemoryProperties(physical_, &memory);
  const VkMemoryPropertyFlags mapped =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  // Vulkan promises that such a type exists.
  std::uint32_t type = 0;
  while (!(needs.memoryTypeBits >> type & 1) || ~memory.memoryTypes[type].propertyFlags & mapped) {
    ++type;
  }
  VkMemoryAllocateInfo allocation{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size,
                                  type};
  CHECK(vkAllocateMemory(device_, &allocation, nullptr, &buffer.memory));
  CHECK(vkBindBufferMemory(device_, buffer.handle, buffer.memory, 0));
  CHECK(vkMapMemory(device_, buffer.memory, 0, bytes, 0, &buffer.data));
  std::memset(buffer.data, 0xff, bytes);
  return buffer;
}

void Gpu::release(const Buffer& buffer) {
  vkDestroyBuffer(device_, buffer.handle, nullptr);
  vkFreeMemory(device_, buffer.memory, nullptr);
}

void Gpu::run(const std::vector<shaderloom::Step>& steps, const std::vector<Buffer>& buffers) {
  for (const shaderloom::Step& step : steps) dispatch(step, buffers);
}

// An engine would keep the layout and the pipeline, by the shader's key and the step's constants.
void Gpu::dispatch(const shaderloom::Step& step, const std::vector<Buffer>& buffers) {
  const shaderloom::Shader& shader = *step.shader;
  std::vector<VkDescriptorSetLayoutBinding> slots;
  std::vector<VkDescriptorBufferInfo> bound;
  const auto bind = [&](std::uint32_t binding, VkDescriptorType type, const Buffer& buffer) {
    slots.push_back({binding, type, 1, VK_SHADER_STAGE_COMPUTE_BIT, nullptr});
    bound.push_back({buffer.handle, 0, VK_WHOLE_SIZE});
  };
  for (std::size_t i = 0; i < shader.slots.size(); ++i) {
    require(!shader.slots[i].texture, "this host has no textures: export with --layout row_major");
    const Buffer& buffer = step.bindings[i] ? buffers[*step.bindings[i]] : placeholder_;
    bind(shader.slots[i].binding, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, buffer);
  }
  const Buffer params = allocate(step.params.size() + 16);
  std::copy(step.params.begin(), step.params.end(), static_cast<std::uint8_t*>(params.data));
  if (shader.params_bytes) bind(shader.params_binding, VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, params);

  const auto count = static_cast<std::uint32_t>(slots.size());
  VkDescriptorSetLayout set_layout;
  VkDescriptorSetLayoutCreateInfo set_info{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO};
  set_info.bindingCount = count;
  set_info.pBindings = slots.data();
  CHECK(vkCreateDescriptorSetLayout(device_, &set_info, nullptr, &set_layout));
  VkPipelineLayout layout;
  VkPipelineLayoutCreateInfo layout_info{VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO};
  layout_info.setLayoutCount = 1;
  layout_info.pSetLayouts = &set_layout;
  CHECK(vkCreatePipelineLayout(device_, &layout_info, nullptr, &layout));

  const VkDescriptorPoolSize sizes[] = {{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, count},
                                        {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, 1}};
  VkDescriptorPool pool;
  VkDescriptorPoolCreateInfo pool_info{VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO};
  pool_info.maxSets = 1;
  pool_info.poolSizeCount = 2;
  pool_info.pPoolSizes = sizes;
  CHECK(vkCreateDescriptorPool(device_, &pool_info, nullptr, &pool));
  VkDescriptorSet set;
  const VkDescriptorSetAllocateInfo request{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr,
                                            pool, 1, &set_layout};
  CHECK(vkAllocateDescriptorSets(device_, &request, &set));
  for (std::uint32_t i = 0; i < count; ++i) {
    VkWriteDescriptorSet write{VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET};
    write.dstSet = set;
    write.dstBinding = slots[i].binding;
    write.descriptorCount = 1;
    write.descriptorType = slots[i].descriptorType;
    write.pBufferInfo = &bound[i];
    vkUpdateDescriptorSets(device_, 1, &write, 0, nullptr);
  }

  const VkPipeline pipeline = build(step, layout);
  submit(step, pipeline, layout, set);
  vkDestroyPipeline(device_, pipeline, nullptr);
  vkDestroyDescriptorPool(device_, pool, nullptr);
  vkDestroyPipelineLayout(device_, layout, nullptr);
  vkDestroyDescriptorSetLayout(device_, set_layout, nullptr);
  release(params);
}

VkPipeline Gpu::build(const shaderloom::Step& step, VkPipelineLayout layout) {
  VkShaderModule module;
  VkShaderModuleCreateInfo code{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO};
  code.codeSize = step.shader->spirv.size() * 4;
  code.pCode = step.shader->spirv.data();
  CHECK(vkCreateShaderModule(device_, &code, nullptr, &module));

  std::vector<VkSpecializationMapEntry> entries;
  std::vector<std::uint32_t> values;
  for (const shaderloom::Constant& constant : step.constants) {
    entries.push_back({constant.id, static_cast<std::uint32_t>(4 * values.size()), 4});
    values.push_back(constant.bits);
  }
  const VkSpecializationInfo constants{static_cast<std::uint32_t>(entries.size()), entries.data(),
                                       4 * values.size(), values.data()};
  VkComputePipelineCreateInfo info{VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO};
  info.stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                nullptr,
                0,
                VK_SHADER_STAGE_COMPUTE_BIT,
                module,
                "main",
                &constants};
  info.layout = layout;
  VkPipeline pipeline;
  CHECK(vkCreateComputePipelines(device_, VK_NULL_HANDLE, 1, &info, nullptr, &pipeline));
  vkDestroyShaderModule(device_, module, nullptr);
  return pipeline;
}

void Gpu::submit(const shaderloom::Step& step, VkPipeline pipeline, VkPipelineLayout layout,
                 VkDescriptorSet set) {
  VkCommandBuffer commands;
  const VkCommandBufferAllocateInfo request{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                            pool_, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  CHECK(vkAllocateCommandBuffers(device_, &request, &commands));
  const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  CHECK(vkBeginCommandBuffer(commands, &begin));
  vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
  vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &set, 0, nullptr);
  vkCmdDispatch(commands, step.grid[0], step.grid[1], step.grid[2]);

  // The next step, or the host, reads what this one wrote.
  const VkMemoryBarrier barrier{
      VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_SHADER_WRITE_BIT,
      VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_HOST_READ_BIT};
  vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                       VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
                       &barrier, 0, nullptr, 0, nullptr);
  CHECK(vkEndCommandBuffer(commands));

  VkSubmitInfo work{VK_STRUCTURE_TYPE_SUBMIT_INFO};
  work.commandBufferCount = 1;
  work.pCommandBuffers = &commands;
  CHECK(vkQueueSubmit(queue_, 1, &work, VK_NULL_HANDLE));
  CHECK(vkQueueWaitIdle(queue_));
  vkFreeCommandBuffers(device_, pool_, 1, &commands);
}
