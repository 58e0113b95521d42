// A call's operands and attrs, checked against its op and bound to the spec's names.
#ifndef SHADERLOOM_V1_CALLS_HPP
#define SHADERLOOM_V1_CALLS_HPP

#include "shaderloom_tables.hpp"

namespace shaderloom {
inline namespace v1 {
namespace detail {

inline constexpr std::size_t kMaxRank = 6;
inline constexpr Int kMaxElements = 0x7fffffff_i;

inline std::string text(std::size_t count) { return std::to_string(count); }

template <class Items, class Name>
std::string joined(const Items& items, Name name) {
  std::string listed;
  for (const auto& item : items) listed += (listed.empty() ? "" : ", ") + std::string(name(item));
  return listed;
}

inline bool among(Span<const char*> words, Word word) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

inline std::string describe(const Op& op, const List<List<Form>>& inputs) {
  List<std::string> given;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].empty()) continue;
    const std::string forms =
        joined(inputs[i], [](const Form& f) { return text(name_of(f.dtype)) + text(f.shape); });
    const Input& input = op.inputs[i];
    given.push_back(input.name + (input.is(kVariadic) ? "=[" + forms + "]" : "=" + forms));
  }
  return op.name + ("(" + joined(given, [](const std::string& s) { return s; }) + ")");
}

inline Refusal check_shape(const Ints& shape) {
  const auto refuse = [&](const char* cause) { return "the shape " + text(shape) + cause; };
  if (shape.size() > kMaxRank) return refuse(" is past the limit of 6 dimensions");
  if (shape.empty()) return {};
  if (least(shape) < 0_i) return refuse(" has a negative dimension");
  const Int size = prod(shape);
  if (take_fault() || size > kMaxElements || most(shape) > kMaxElements) {
    return refuse(" is past the limit of 2147483647 elements: split it");
  }
  return {};
}

inline Refusal check_number(const Setting& setting, double number) {
  const auto refuse = [&](const std::string& rule) {
    return backticked(setting.name) + " must " + rule + ", not " + text(number);
  };
  if (setting.type == "bool") return number == 0 || number == 1 ? "" : refuse("be true or false");
  if (setting.type == "f32") {
    if (std::isfinite(number) && std::fabs(number) > 0x1.fffffep127) return refuse("fit in f32");
  } else {
    const double first = setting.type == "u32" ? 0 : -0x1p31;
    if (number != std::floor(number)) return refuse("be a whole number");
    if (number < first || number >= first + 0x1p32) return refuse("fit in " + text(setting.type));
  }
  const bool low = setting.low != -kInfinity, high = setting.high != kInfinity;
  if (low && !(number >= setting.low)) return refuse("be at least " + text(setting.low));
  if (high && !(number <= setting.high)) return refuse("be at most " + text(setting.high));
  return {};
}

inline Attr default_of(const Setting& setting) {
  return {setting.name, {setting.numbers.begin(), setting.numbers.end()}, setting.word};
}

// Checks an attr, and repeats a short list up to its length.
inline Refusal settle(const Setting& setting, Attr& attr) {
  const auto refuse = [&](const std::string& cause) { return backticked(setting.name) + cause; };
  const std::size_t count = attr.numbers.size();
  if (setting.type == "enum") {
    if (count == 0 && among(setting.values, attr.word)) return {};
    const std::string words = joined(setting.values, [](const char* word) { return word; });
    return refuse(" cannot be '" + attr.word + "': use one of " + words);
  }
  if (!attr.word.empty()) return refuse(" takes numbers, not '" + attr.word + "'");
  for (double number : attr.numbers) {
    if (Refusal why = check_number(setting, number); !why.empty()) return why;
  }
  if (setting.max_length) {
    if (count <= setting.max_length) return {};
    return refuse(" takes up to " + text(setting.max_length) + " values, not " + text(count));
  }
  const std::size_t length = setting.length ? setting.length : 1;
  if (count == 0 || length % count != 0) {
    return refuse(" takes " + text(length) + " values, or one for all, not " + text(count));
  }
  attr.numbers.resize(length);
  for (std::size_t i = count; i < length; ++i) attr.numbers[i] = attr.numbers[i - count];
  return {};
}

inline Refusal bind_attrs(Call& call, const List<Attr>& given) {
  const Span<Setting> settings = call.op->attrs;
  for (const Attr& attr : given) {
    const auto named = [&](const Setting& setting) { return attr.name == setting.name; };
    if (std::none_of(settings.begin(), settings.end(), named)) {
      const std::string known = joined(settings, [](const Setting& s) { return s.name; });
      return "there is no attr " + backticked(attr.name) + (known.empty() ? "" : ": use " + known);
    }
  }
  for (const Setting& setting : settings) {
    const auto named = [&](const Attr& attr) { return attr.name == setting.name; };
    const auto found = std::find_if(given.begin(), given.end(), named);
    if (found == given.end() && setting.required) return backticked(setting.name) + " is required";
    Attr attr = found == given.end() ? default_of(setting) : *found;
    if (found != given.end()) {
      if (Refusal why = settle(setting, attr); !why.empty()) return why;
    }
    if (const auto dtype = dtype_called(attr.word)) call.dtypes.emplace_back(setting.name, *dtype);
    call.attrs.push_back(std::move(attr));
  }
  return {};
}

// What `name` stands for, which is `value` if it stood for nothing yet.
template <class T>
T bind_name(List<std::pair<Word, T>>& bound, Word name, T value) {
  for (const auto& pair : bound) {
    if (pair.first == name) return pair.second;
  }
  bound.emplace_back(name, value);
  return value;
}

inline Refusal bind_input(Call& call, const Input& input, const Form& form) {
  const auto refuse = [&](const std::string& cause) { return backticked(input.name) + cause; };
  if (Refusal why = check_shape(form.shape); !why.empty()) return why;
  const std::optional<Dtype> stated = dtype_called(input.dtype);
  const Dtype dtype = stated ? *stated : bind_name(call.dtypes, input.dtype, form.dtype);
  if (form.dtype != dtype) {
    return refuse(" is " + text(name_of(form.dtype)) + " and must be " + text(name_of(dtype)));
  }
  const std::size_t rank = input.dims.size();
  if (form.shape.size() < rank || (form.shape.size() > rank && !input.is(kLead))) {
    const char* more = input.is(kLead) ? " or more" : "";
    return refuse(" must have rank " + text(rank) + more + ", as [" + input.pattern + "]");
  }
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const Dim& dim = input.dims[axis];
    const Int size = form.shape[form.shape.size() - rank + axis];
    if (dim.name && bind_name(call.dims, dim.name, size) != size) {
      return dim.name + (" is " + text(call.dim(dim.name))) + " before, and " + text(size) +
             " in " + backticked(input.name);
    }
    if (dim.size >= 0 && dim.size != size.value) {
      return refuse(" must have the shape [" + std::string(input.pattern) + "]");
    }
  }
  return {};
}

inline Refusal bind_lead(Call& call) {
  List<std::pair<const Input*, Ints>> leads;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const Input& input = call.op->inputs[i];
    if (!input.is(kLead) || input.is(kVariadic) || input.is(kIndependent) || !call.has(i)) continue;
    Ints lead = call.shape(i);
    lead.resize(lead.size() - input.dims.size());
    leads.emplace_back(&input, std::move(lead));
  }
  const auto listed = [&] {
    return joined(
        leads, [](const auto& p) { return text(p.second) + " of " + backticked(p.first->name); });
  };
  Ints& full = call.lead;
  for (const auto& [input, lead] : leads) {
    if (lead.size() > full.size()) full.insert(full.begin(), lead.size() - full.size(), 1_i);
    for (std::size_t axis = 0; axis < lead.size(); ++axis) {
      Int& size = full[full.size() - lead.size() + axis];
      if (size == 1_i) size = lead[axis];
      if (lead[axis] != size && lead[axis] != 1_i) {
        return "the dimensions " + listed() + " do not broadcast";
      }
    }
  }
  for (const auto& [input, lead] : leads) {
    if (lead != full && !input->is(kBroadcast)) {
      return "the leading dimensions " + listed() + " must be the same";
    }
  }
  return {};
}

// Completes a call whose op, device and inputs are set.
inline Refusal bind_call(Call& call, const List<Attr>& attrs) {
  if (Refusal why = bind_attrs(call, attrs); !why.empty()) return why;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const Input& input = call.op->inputs[i];
    if (!call.has(i) && !input.is(kOptional)) return backticked(input.name) + " is required";
    if (call.inputs[i].size() > 1 && !input.is(kVariadic)) {
      return backticked(input.name) + " is one tensor, not " + text(call.inputs[i].size());
    }
    for (const Form& form : call.inputs[i]) {
      if (Refusal why = bind_input(call, input, form); !why.empty()) return why;
    }
  }
  if (Refusal why = bind_lead(call); !why.empty()) return why;
  const Refusal failed = call.op->derive(call);
  if (const char* fault = take_fault()) return Refusal("a rule of the spec failed: ") + fault;
  if (!failed.empty()) return failed;
  for (const Ints& shape : call.outputs) {
    if (Refusal why = check_shape(shape); !why.empty()) return why;
  }
  for (const Output& output : call.op->outputs) {
    const auto binds = [&](const auto& pair) { return pair.first == output.dtype; };
    if (!dtype_called(output.dtype) &&
        std::none_of(call.dtypes.begin(), call.dtypes.end(), binds)) {
      return backticked(output.dtype) + " does not name a dtype";
    }
  }
  return {};
}

inline Form output_of(const Call& call, std::size_t index, Layout layout) {
  const Word name = call.op->outputs[index].dtype;
  std::optional<Dtype> dtype = dtype_called(name);
  for (const auto& pair : call.dtypes) {
    if (!dtype && pair.first == name) dtype = pair.second;
  }
  return {call.outputs[index], *dtype, layout};
}

}  // namespace detail
}  // namespace v1
}  // namespace shaderloom

#endif
