// Letting a baked tuning table overrule the choice that the scores make.
#ifndef SHADERLOOM_V1_TUNING_HPP
#define SHADERLOOM_V1_TUNING_HPP

#include "shaderloom_choice.hpp"

namespace shaderloom {
inline namespace v1 {
namespace detail {

// The layout, the dtypes and ranks, and the attrs that are not floats.
inline std::string family_of(const Call& call, Layout layout) {
  std::string family = text(name_of(layout));
  for (std::size_t i = 0; i < call.inputs.size() && !call.op->inputs[i].is(kInternal); ++i) {
    for (const Form& form : call.inputs[i]) {
      family += " " + (call.op->inputs[i].name + (":" + text(name_of(form.dtype)))) + ":";
      family += text(form.shape.size());
    }
  }
  for (std::size_t i = 0; i < call.attrs.size(); ++i) {
    if (call.op->attrs[i].type == "f32" || call.op->attrs[i].internal) continue;
    const Attr& attr = call.attrs[i];
    family += " " + attr.word;
    for (std::size_t n = 0; n < attr.numbers.size(); ++n) {
      family += (n ? "," : "") + text(to_int(attr.numbers[n]));
    }
  }
  return family;
}

// 0 for the same sizes, and -1 where any is over 1.5 times its counterpart.
inline std::int64_t distance_to(const Call& call, const Tuned& entry) {
  std::int64_t total = 0;
  const std::int64_t* tuned = entry.sizes.begin();
  for (std::size_t i = 0; i < call.inputs.size() && !call.op->inputs[i].is(kInternal); ++i) {
    for (const Form& form : call.inputs[i]) {
      for (const Int& size : form.shape) {
        const auto [low, high] = std::minmax(size.value, *tuned++);
        if (high - low > low / 2) return -1;
        if (low != high) total += 1 + 256 * (high - low) / low;
      }
    }
  }
  return total;
}

inline void apply_tuning(const Call& call, Choice& choice) {
  if (call.op->tuning.size() == 0) return;
  const std::string family = family_of(call, choice.variant->layout);
  const std::string& device = call.device->name;
  const Tuned* nearest = nullptr;
  std::int64_t least_gap = kMostInt;
  for (const Tuned& entry : call.op->tuning) {
    if (family != entry.family || (!device.empty() && device != entry.device)) continue;
    const std::int64_t gap = distance_to(call, entry);
    // Where the default differs, as on an aligned size, the winner has not beaten it.
    const bool comparable = gap == 0 || (gap > 0 && Word(entry.untuned) == choice.variant->name);
    if (comparable && gap < least_gap) {
      nearest = &entry;
      least_gap = gap;
    }
  }
  if (!nearest || nearest->winner < 0) return;
  const Variant& winner = call.op->variants[static_cast<std::size_t>(nearest->winner)];
  Choice tuned;
  if (offered(call, winner) && ruled_out(call, winner).empty() &&
      prepare(call, winner, tuned, nearest->workgroups).empty()) {
    choice = std::move(tuned);
  }
}

}  // namespace detail
}  // namespace v1
}  // namespace shaderloom

#endif
