// A library for tests/support/fake_adapters.py: what the executor makes of a device.
// It is loaded under the name of CUDA's driver, and stands in for that too.

#include <sstream>

#include "shaderloom_vk_device.hpp"
#include "shaderloom_vk_fit.hpp"

using namespace shaderloom;

namespace {

std::unique_ptr<vulkan::LogicalDevice> device;

template <class Items>
void show(std::ostream& out, const char* name, const Items& items) {
  out << '"' << name << "\": [";
  const char* comma = "";
  for (const auto& item : items) out << std::exchange(comma, ", ") << item;
  out << "], ";
}

}  // namespace

// Opens the device, and describes it in JSON.
extern "C" const char* describe(PFN_vkGetInstanceProcAddr loader) {
  device = std::make_unique<vulkan::LogicalDevice>();
  if (const Outcome opened = device->open(loader, 0, true); !opened) abort_with(opened.message);
  const Device& info = device->adapter->info;
  std::vector<std::string> features;
  for (const std::string& feature : info.features) features.push_back('"' + feature + '"');
  std::ostringstream out;
  out << "{";
  show(out, "features", features);
#define LIST(name) show(out, #name, info.name);
#define NUMBER(name) out << "\"" #name "\": " << info.name << ", ";
  // clang-format off
  LIST(matrix_sizes) LIST(matrix_shapes) LIST(max_workgroup_size) LIST(max_grid)
  NUMBER(subgroup_size) NUMBER(min_subgroup_size) NUMBER(multiprocessors) NUMBER(max_bindings)
  NUMBER(max_workgroup_memory) NUMBER(max_workgroup_threads) NUMBER(max_binding_bytes)
  NUMBER(max_texture_extent) NUMBER(max_texture_extent_2d)
  // clang-format on
  out << "\"name\": \"" << info.name << "\", \"vendor\": \"" << info.vendor << "\", \"kind\": \""
      << info.kind << "\"}";
  static std::string text;
  return (text = out.str()).c_str();
}

// -1 if it cannot run. Else twice the lanes that are pinned, plus 1 for full subgroups.
extern "C" int fit(const char* feature, std::uint32_t x, std::uint32_t y) {
  static constexpr std::uint32_t code[] = {0x07230203, 0x10300};
  const Shader shader{"", 0, code, "1.1", {&feature, feature[0] ? 1u : 0u}, {}, 0, 0, 0};
  Step step;
  step.shader = &shader;
  step.workgroup = {x, y, 1};
  const vulkan::Fit found(*device->adapter, step);
  return found.problem().empty()
             ? static_cast<int>(2 * found.pinned_lanes()) + found.full_subgroups()
             : -1;
}

extern "C" void close_device() { device.reset(); }

// Of two cards, the second is the fake device, whose UUID is zeros. Each context adds its card
// here.
extern "C" {
int contexts = 0;
int cuInit(unsigned) { return 0; }
int cuDeviceGetCount(int* count) { return *count = 2, 0; }
int cuDeviceGet(int* card, int ordinal) { return *card = ordinal, 0; }
int cuDeviceGetUuid(std::uint8_t* uuid, int card) { return *uuid = card == 0, 0; }
int cuDeviceGetAttribute(int* value, int attribute, int) { return *value = attribute != 20, 0; }
int cuCtxCreate_v2(void** context, unsigned, int card) { return *context = &(contexts += card), 0; }
int cuCtxDestroy_v2(void* context) { return --*static_cast<int*>(context), 0; }
}
