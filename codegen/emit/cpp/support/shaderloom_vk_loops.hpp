// Refusing a driver that ends long loops early with no error, as older releases of lavapipe do.
#ifndef SHADERLOOM_V1_VK_LOOPS_HPP
#define SHADERLOOM_V1_VK_LOOPS_HPP

#include "shaderloom_vk_run.hpp"

namespace shaderloom {
inline namespace v1 {
namespace vulkan {

// The probe of runtime/loop_limit/spirv.py, alone. It loops 131,072 times, plus the second word of
// binding 1, and sets the first word if it is cut short.
// clang-format off
inline constexpr std::uint32_t kLongLoop[] = {
    119734787, 66304, 0, 29, 0, 131089, 1, 196622, 0, 1, 327695, 5, 1, 1852399981, 0, 393232, 1, 17,
    1, 1, 1, 196679, 7, 2, 327752, 7, 0, 35, 0, 327752, 7, 1, 35, 4, 262215, 8, 34, 0, 262215, 8,
    33, 1, 131091, 2, 196641, 3, 2, 131092, 5, 262165, 6, 32, 0, 262174, 7, 6, 6, 262176, 9, 12, 7,
    262176, 10, 12, 6, 262203, 9, 8, 12, 262187, 6, 11, 0, 262187, 6, 12, 1, 262187, 6, 13, 131072,
    327734, 2, 1, 0, 3, 131320, 4, 262201, 2, 28, 14, 65789, 65592, 327734, 2, 14, 0, 3, 131320, 15,
    327745, 10, 16, 8, 12, 262205, 6, 17, 16, 327808, 6, 18, 17, 13, 131321, 19, 131320, 19, 458997,
    6, 20, 11, 15, 21, 19, 327808, 6, 21, 20, 12, 327856, 5, 22, 21, 18, 262390, 23, 19, 0, 262394,
    22, 19, 23, 131320, 23, 327851, 5, 24, 21, 18, 196855, 25, 0, 262394, 24, 26, 25, 131320, 26,
    327745, 10, 27, 8, 11, 196670, 27, 12, 131321, 25, 131320, 25, 65789, 65592};
// clang-format on

inline Outcome try_a_long_loop(Context& context) {
  const std::string& name = context.device->adapter->info.name;
  if (name.find("llvmpipe") == std::string::npos) return {};
  static constexpr Slot slots[] = {{1, "flags", Dtype::u32, false, true, 0, 0}};
  static constexpr Shader shader = {
      "a trial of long loops", 0, kLongLoop, "1.1", {}, slots, 0, 0, 0};
  Step step;
  step.shader = &shader;
  step.workgroup = step.grid = {1, 1, 1};
  Held flags;
  SHADERLOOM_TRY(context.allocate({16}).into(flags));
  const std::string message = "Vulkan: this release of " + name +
                              " ends long loops early, which gives wrong results. Update Mesa: "
                              "conda-forge's mesa-lavapipe 26.2 has no such limit.";
  Outcome outcome = run_once(context, {{&step, {flags}, false}}, {{flags, {message}}});
  if (outcome.failure == Failure::fault) outcome.failure = Failure::unsupported;
  return outcome;
}

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
