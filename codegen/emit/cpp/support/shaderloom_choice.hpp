// Choosing a variant for a call, and working out its dispatches.
#ifndef SHADERLOOM_V1_CHOICE_HPP
#define SHADERLOOM_V1_CHOICE_HPP

#include "shaderloom_calls.hpp"

namespace shaderloom {
inline namespace v1 {
namespace detail {

inline constexpr Int kMaxGrid = 65535_i;
inline constexpr std::size_t kMostReasons = 40;

struct Dispatch {
  std::size_t item;  // of the variadic input that its step loops over, or its turn if repeated
  Step step;         // with no bindings yet
};

struct Choice {
  const Variant* variant = nullptr;
  List<Form> scratch;
  List<List<Attr>> prepack;
  List<Dispatch> dispatches;
  Span<std::int64_t> workgroups;  // as `prepare` was given them
};

inline bool is_texture(Layout layout) { return info(layout).dimensions > 1; }
inline Int bytes_of(const Form& f) { return prod(f.shape) * Int{info(f.dtype).bytes}; }
inline Extent extent_of(const Ints& sides) { return {u32(sides[0]), u32(sides[1]), u32(sides[2])}; }

// Whether two layouts put this shape's elements in the same places.
inline bool same_bytes(const Ints& shape, Layout a, Layout b) {
  if (a == b) return true;
  if (is_texture(a) || is_texture(b)) return false;
  // Only whether a size is 1 matters, and the product of an empty tensor's sizes may overflow.
  Ints small;
  for (Int size : shape) small.push_back(size == 1_i ? 1_i : 2_i);
  const Ints dims = nchw(small);
  const auto stored = [&dims](Layout layout) {
    List<std::size_t> axes;
    for (std::size_t axis : info(layout).order) {
      if (!(dims[axis] == 1_i)) axes.push_back(axis);
    }
    return axes;
  };
  return stored(a) == stored(b);
}

inline Refusal check_fit(Word name, const Form& form, const Device& device) {
  if (is_texture(form.layout)) {
    const Ints extent = texels(form.shape, name_of(form.layout));
    const bool flat = info(form.layout).dimensions == 2;
    const std::int64_t limit = flat ? device.max_texture_extent_2d : device.max_texture_extent;
    if (!take_fault() && most(extent).value <= limit) return {};
    return backticked(name) + " takes " + text(extent) + " texels, past max_texture_extent" +
           (flat ? "_2d" : "") + " = " + std::to_string(limit);
  }
  if (bytes_of(form).value <= device.max_binding_bytes) return {};
  return backticked(name) + " takes " + text(bytes_of(form)) +
         " bytes, past max_binding_bytes = " + std::to_string(device.max_binding_bytes);
}

inline Refusal rule_fault() {
  const char* fault = take_fault();
  return fault ? Refusal("a rule of its spec failed: ") + fault : Refusal();
}

// Sets the grid to dispatch, and tells the shader the one that it stands for.
inline Refusal fold(Launch& launch) {
  const Ints& grid = launch.grid;
  if (least(grid) < 0_i) return "its grid " + text(grid) + " is negative";
  for (std::size_t axis = 0; axis < 3; ++axis) launch.put(4 * axis, u32(grid[axis]));
  if (least(grid) == 0_i) return rule_fault();
  launch.step.grid = extent_of(grid);
  if (most(grid) > kMaxGrid) {
    const Int rows = ceil_div(prod(grid), kMaxGrid);
    if (take_fault() || rows > kMaxGrid) {
      return "its grid " + text(grid) + " is past the limit of 65535 x 65535 workgroups";
    }
    launch.step.grid = {u32(ceil_div(prod(grid), rows)), u32(rows), 1};
    launch.put(12, launch.step.grid[0]);
  }
  return rule_fault();
}

// A raw shader reads its place straight from the device.
inline Refusal unfolded(Launch& launch, const Device& device) {
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (launch.grid[axis] < 0_i || launch.grid[axis].value > device.max_grid[axis]) {
      return "its grid " + text(launch.grid) + " is outside the device's limits";
    }
  }
  if (least(launch.grid) > 0_i) launch.step.grid = extent_of(launch.grid);
  return rule_fault();
}

// The generator counts an array whose length is zero or less as this many bytes.
inline constexpr std::int64_t kEmptyArray = std::int64_t{1} << 40;

inline Refusal too_much_memory(std::int64_t bytes, const Device& device) {
  if (bytes >= kEmptyArray) return "its constants give an array a length of zero or less";
  return "it needs " + std::to_string(bytes) +
         " bytes, past max_workgroup_memory = " + std::to_string(device.max_workgroup_memory);
}

inline Refusal add_dispatch(const Call& call, const Stage& stage, std::size_t item,
                            const std::int64_t* tuned, Choice& choice) {
  const Device& device = *call.device;
  Launch launch{{static_cast<std::int64_t>(item)}, stage.workgroup(call), {}, {}, {}};
  if (tuned && tuned[0]) launch.workgroup = ints({tuned[0], tuned[1], tuned[2]});
  const Int threads = prod(launch.workgroup);
  if (Refusal why = rule_fault(); !why.empty()) return why;
  bool fits = least(launch.workgroup) > 0_i && threads.value <= device.max_workgroup_threads;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    fits = fits && launch.workgroup[axis].value <= device.max_workgroup_size[axis];
  }
  if (!fits) return "its workgroup " + text(launch.workgroup) + " is outside the device's limits";
  launch.step.shader = &stage.shader;
  launch.step.workgroup = extent_of(launch.workgroup);
  launch.step.params.resize(stage.shader.params_bytes);
  stage.launch(call, launch);
  if (Refusal why = rule_fault(); !why.empty()) return why;
  if (launch.workgroup_bytes.value > device.max_workgroup_memory) {
    return too_much_memory(launch.workgroup_bytes.value, device);
  }
  if (Refusal why = stage.raw ? unfolded(launch, device) : fold(launch); !why.empty()) return why;
  choice.dispatches.push_back({item, std::move(launch.step)});
  return {};
}

inline Refusal add_stages(const Call& call, std::size_t first, std::size_t end, std::size_t turn,
                          Choice& choice) {
  for (std::size_t i = first; i < end; ++i) {
    const Stage& stage = choice.variant->stages[i];
    const std::int64_t* tuned = choice.workgroups.size() ? &choice.workgroups[3 * i] : nullptr;
    const std::size_t each = static_cast<std::size_t>(stage.each);
    const std::size_t count = stage.each < 0 ? turn + 1 : call.inputs[each].size();
    for (std::size_t item = turn; item < count; item += stage.together) {
      if (Refusal why = add_dispatch(call, stage, item, tuned, choice); !why.empty()) return why;
    }
  }
  return {};
}

inline Refusal add_dispatches(const Call& call, Choice& choice) {
  constexpr std::int64_t kMaxRepeats = 65536;
  const Repeat& repeat = choice.variant->repeat;
  const std::int64_t times = repeat.times ? repeat.times(call).value : 0;
  Refusal why = rule_fault();
  if (why.empty() && times > kMaxRepeats) {
    why = "it repeats " + std::to_string(times) + " times, past the limit of " +
          std::to_string(kMaxRepeats);
  }
  if (why.empty()) why = add_stages(call, 0, repeat.first, 0, choice);
  for (std::int64_t turn = 0; why.empty() && turn < times; ++turn) {
    why = add_stages(call, repeat.first, repeat.end, static_cast<std::size_t>(turn), choice);
  }
  return why.empty() ? add_stages(call, repeat.end, choice.variant->stages.size(), 0, choice) : why;
}

// The cost of each of a call's dispatches, as runtime/dispatch/work.py counts it.
inline double cost_of(const Call& call, const Choice& choice) {
  const auto size = [](const Ints& shape) {
    double count = 1;
    for (Int side : shape) count *= to_float(side);
    return count;
  };
  const auto bytes_in = [&](const Form& form) {
    return size(form.shape) * static_cast<double>(info(form.dtype).bytes);
  };
  double bytes = 0, nest = size(call.lead);
  for (const List<Form>& forms : call.inputs) {
    for (const Form& form : forms) bytes += bytes_in(form);
  }
  for (std::size_t i = 0; i < call.outputs.size(); ++i) {
    bytes += bytes_in(output_of(call, i, Layout::row_major));
  }
  for (const auto& dim : call.dims) nest *= (std::max)(to_float(dim.second), 1.0);
  const double operations = call.work >= 0 && call.work < kInfinity ? call.work : nest;
  const auto cores = static_cast<double>(std::max<std::int64_t>(call.device->multiprocessors, 1));
  const auto count = static_cast<double>(choice.dispatches.size());
  return 1 + std::floor((bytes / 0x1p14 + operations / 0x1p19) / count / cores);
}

// Works out a variant's dispatches, or says which limit they would pass.
inline Refusal prepare(const Call& call, const Variant& variant, Choice& choice,
                       Span<std::int64_t> workgroups = {}) {
  const Op& op = *call.op;
  choice = {&variant, {}, {}, {}, workgroups};
  bool work = false;
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    const Input& input = op.inputs[i];
    const Layout layout = variant.layouts[i];
    for (const Form& form : call.inputs[i]) {
      work = work || input.is(kUpdate);
      if (input.is(kUpdate) && !same_bytes(form.shape, form.layout, layout)) {
        return "it updates " + backticked(input.name) + " in place as " + text(name_of(layout)) +
               ", not " + text(name_of(form.layout));
      }
      Refusal why = check_fit(input.name, {form.shape, form.dtype, layout}, *call.device);
      if (!why.empty()) return why;
    }
  }
  for (std::size_t i = 0; i < op.outputs.size(); ++i) {
    const Form form = output_of(call, i, variant.layouts[op.inputs.size() + i]);
    if (Refusal why = check_fit(op.outputs[i].name, form, *call.device); !why.empty()) return why;
    work = work || prod(form.shape) != 0_i;
  }
  if (!work) return {};
  for (const Scratch& scratch : variant.scratch) {
    const Form form{scratch.shape(call), scratch.dtype, Layout::row_major};
    Refusal why = rule_fault();
    if (why.empty()) why = check_shape(form.shape);
    if (why.empty()) why = check_fit(scratch.name, form, *call.device);
    if (!why.empty()) return why;
    choice.scratch.push_back(form);
  }
  for (const Packing& packing : variant.prepack) choice.prepack.push_back(packing.attrs(call));
  if (Refusal why = add_dispatches(call, choice); !why.empty()) return why;
  const double cost = choice.dispatches.empty() ? 1 : cost_of(call, choice);
  for (Dispatch& dispatch : choice.dispatches) dispatch.step.cost = cost;
  return {};
}

inline const Baked* wrong_dtype(const Call& call, const Variant& variant) {
  for (const Baked& baked : variant.dtypes) {
    for (const auto& [name, dtype] : call.dtypes) {
      if (name != baked.name || name_of(dtype) == baked.dtype) continue;
      if (baked.any_of_bytes != info(dtype).bytes) return &baked;
    }
  }
  return nullptr;
}

// Why this device can never run a variant.
inline Refusal unsupported(const Variant& variant, const Device& device) {
  for (const char* feature : variant.features) {
    if (!std::count(device.features.begin(), device.features.end(), feature)) {
      return Refusal("the device lacks ") + feature;
    }
  }
  for (const Stage& stage : variant.stages) {
    const Shader& shader = stage.shader;
    if (shader.workgroup_bytes > device.max_workgroup_memory) {
      return too_much_memory(shader.workgroup_bytes, device);
    }
    const auto is_buffer = [](const Slot& slot) { return !slot.texture; };
    const auto buffers = std::count_if(shader.slots.begin(), shader.slots.end(), is_buffer);
    if (buffers > device.max_bindings) {
      return "it binds " + std::to_string(buffers) +
             " buffers, past max_bindings = " + std::to_string(device.max_bindings);
    }
  }
  return {};
}

inline Refusal incorrect(const Call& call, const Variant& variant) {
  for (const Condition& condition : variant.when) {
    const bool holds = condition.holds(call);
    if (const char* fault = take_fault()) return backticked(condition.text) + " failed: " + fault;
    if (!holds) return backticked(condition.text) + " is false";
  }
  if (!variant.limited) return {};
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const Input& input = call.op->inputs[i];
    if (input.is(kOptional) && call.has(i) && !among(variant.reads, input.name)) {
      return "it does not read " + backticked(input.name);
    }
  }
  for (std::size_t i = 0; i < call.attrs.size(); ++i) {
    const Setting& setting = call.op->attrs[i];
    const Attr usual = default_of(setting);
    const bool moved = call.attrs[i].numbers != usual.numbers || call.attrs[i].word != usual.word;
    if (!setting.required && moved && !among(variant.reads, setting.name)) {
      return "it does not read " + backticked(setting.name);
    }
  }
  return {};
}

inline Refusal ruled_out(const Call& call, const Variant& variant) {
  if (const Baked* baked = wrong_dtype(call, variant)) {
    return Refusal("it is for ") + baked->name + " = " + baked->dtype;
  }
  const Refusal why = unsupported(variant, *call.device);
  return why.empty() ? incorrect(call, variant) : why;
}

inline bool matches_pattern(Word name, Word pattern) {
  std::size_t n = 0, p = 0, after_star = Word::npos, resume = 0;
  while (n < name.size()) {
    if (p < pattern.size() && pattern[p] == '*') {
      after_star = ++p;
      resume = n;
    } else if (p < pattern.size() && pattern[p] == name[n]) {
      ++p;
      ++n;
    } else if (after_star == Word::npos) {
      return false;
    } else {
      p = after_star;
      n = ++resume;
    }
  }
  return pattern.find_first_not_of('*', p) == Word::npos;
}

inline bool offered(const Call& call, const Variant& variant) {
  return !call.among || contains(*call.among, Int{&variant - call.op->variants.data()});
}

inline bool allowed(const Call& call, const Variant& variant, Word forced) {
  if (!offered(call, variant)) return false;
  if (forced.empty()) return !variant.tuned_only;
  if (matches_pattern(variant.name, forced)) return true;
  char key[19];
  std::snprintf(key, sizeof key, "0x%016llx", static_cast<unsigned long long>(variant.key));
  std::string lower(forced);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower == key || lower == key + 2;
}

// The layout of the largest input that has left row_major, where weights and biases stay.
inline Layout native_layout(const Call& call) {
  const Form* largest = nullptr;
  for (const List<Form>& forms : call.inputs) {
    for (const Form& form : forms) {
      if (form.layout == Layout::row_major) continue;
      if (!largest || prod(form.shape) > prod(largest->shape)) largest = &form;
    }
  }
  return largest ? largest->layout : Layout::row_major;
}

// Where to look, best first. An extension is not worth converting a tensor for.
inline List<Layout> layout_order(const Call& call, bool any) {
  const Layout native = native_layout(call);
  List<Layout> order = {is_texture(native) ? native : call.op->prefer.value_or(native)};
  if (!contains(order, native)) order.push_back(native);
  if (call.first) order = {*call.first};
  for (std::size_t i = 0; any && i < std::size(kLayouts); ++i) {
    if (!contains(order, static_cast<Layout>(i))) order.push_back(static_cast<Layout>(i));
  }
  return order;
}

// Scores variants by their group's function, which works out shared terms once. If that fails, as
// it may on a term that only a ruled-out variant needs, each variant's own rule decides.
class Scorer {
 public:
  double score(const Call& call, const Variant& variant) {
    if (variant.scores && variant.scores != group_) {
      group_ = variant.scores;
      scores_ = group_(call);
      if (take_fault()) scores_.clear();
    }
    return variant.scores && !scores_.empty() ? scores_[variant.place] : variant.score(call);
  }

 private:
  List<double> (*group_)(const Call&) = nullptr;
  List<double> scores_;
};

// The correct variants of one layout, by score. Ties go to the first declared.
inline List<std::pair<double, const Variant*>> ranked(const Call& call, bool extension,
                                                      Layout layout, Word forced) {
  List<std::pair<double, const Variant*>> found;
  Scorer scorer;
  for (const Variant& variant : call.op->variants) {
    if (variant.extension != extension || variant.layout != layout) continue;
    if (wrong_dtype(call, variant) || !allowed(call, variant, forced)) continue;
    if (!ruled_out(call, variant).empty()) continue;
    const double score = scorer.score(call, variant);
    // A score can fail, as on empty shapes. The variant is still correct.
    found.emplace_back(take_fault() || std::isnan(score) ? kInfinity : -score, &variant);
  }
  std::sort(found.begin(), found.end());
  return found;
}

inline Refusal nothing_applies(const Call& call, Word forced) {
  List<const Variant*> named, typed;
  for (const Variant& variant : call.op->variants) {
    if (!allowed(call, variant, forced)) continue;
    named.push_back(&variant);
    if (!wrong_dtype(call, variant)) typed.push_back(&variant);
  }
  if (named.empty()) return "there is no variant '" + text(forced) + "'";
  const List<const Variant*>& shown = typed.empty() ? named : typed;
  Refusal lines = "no variant applies.";
  for (std::size_t i = 0; i < shown.size() && i < kMostReasons; ++i) {
    Choice choice;
    Refusal why = ruled_out(call, *shown[i]);
    if (why.empty()) why = prepare(call, *shown[i], choice);
    if (why.empty()) why = "it reads another layout";
    lines += Refusal("\n  ") + shown[i]->name + ": " + why;
  }
  if (shown.size() <= kMostReasons) return lines;
  return lines + "\n  ... and " + text(shown.size() - kMostReasons) + " more";
}

// A conversion may go by way of row_major, and no other way, or it could go on for ever.
inline bool circular(const Call& call, Layout layout) {
  if (call.op != call.op->convert || layout == call.inputs[0][0].layout) return false;
  return layout != Layout::row_major || call.attrs[0].word == "row_major";
}

inline Refusal choose(const Call& call, Word forced, Choice& choice) {
  for (const bool extension : {true, false}) {
    for (const Layout layout : layout_order(call, !extension || !forced.empty())) {
      if (forced.empty() && circular(call, layout)) continue;
      for (const auto& candidate : ranked(call, extension, layout, forced)) {
        if (prepare(call, *candidate.second, choice).empty()) return {};
      }
    }
  }
  return nothing_applies(call, forced);
}

}  // namespace detail
}  // namespace v1
}  // namespace shaderloom

#endif
