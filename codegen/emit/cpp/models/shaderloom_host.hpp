// The dispatcher, as a compiled model's planner asks it.
// tools/compile/portable/records.py has the records that pass between the two.
#ifndef SHADERLOOM_V1_HOST_HPP
#define SHADERLOOM_V1_HOST_HPP

#include "shaderloom_tuning.hpp"
#include "shaderloom_values.hpp"

namespace shaderloom {
inline namespace v1 {
namespace values {

struct Host {
  Device device;
  Span<const detail::Op*> ops;
};

inline const Host& host_of(const Value& a) { return *static_cast<const Host*>(a.content.pointer); }
inline Value binding_limit(const Value& host) {
  return failed() ? Value() : whole(host_of(host).device.max_binding_bytes);
}

inline Value of_form(const detail::Form& form) {
  return list({of_ints(form.shape), word(info(form.dtype).name), word(info(form.layout).name)});
}

inline Attr attr_of(std::string name, const Value& given) {
  Attr attr{std::move(name), {}, std::string(view_of(given))};
  if (is_number(given)) attr.numbers.push_back(number(given));
  if (is_list(given)) {
    for (const Value& each : items(given)) attr.numbers.push_back(number(each));
  }
  return attr;
}

// One call, and what it is asked with.
class Asked {
 public:
  Asked(const Value& host, const Value& op, const Value& forms, const Value& attrs)
      : host_(host_of(host)), op_(*host_.ops[static_cast<std::size_t>(index(op))]) {
    inputs_.resize(op_.inputs.size());
    for (std::size_t i = 0; i < items(forms).size(); ++i) {
      for (const Value& form : items(items(forms)[i])) {
        inputs_[i].push_back({ints_of(at(form, 0)), dtype_of(at(form, 1)), layout_of(at(form, 2))});
      }
    }
    for (std::size_t i = 0; i < items(attrs).size(); ++i) {
      const Value& given = items(attrs)[i];
      if (given.kind != Value::none) attrs_.push_back(attr_of(op_.attrs[i].name, given));
    }
    for (const detail::Input& input : op_.inputs) names_.push_back(input.name);
    for (const detail::Output& output : op_.outputs) names_.push_back(output.name);
  }

  Value shapes() {
    if (!bind()) return {};
    List outputs;
    for (const detail::Ints& shape : call_->outputs) outputs.push_back(of_ints(shape));
    const Value moved = of_ints(op_.movement ? op_.movement(*call_) : detail::Ints());
    passes(detail::rule_fault());
    return list({of_list(std::move(outputs)), moved});
  }

  Value choice(const Value& request, const Value& views) {
    if (!bind()) return {};
    if (op_.view >= 0) {
      const Value made = of_form(detail::output_of(*call_, 0, Layout::row_major)), none = list({});
      return list({of_list(List(names_.size())), list({made}), whole(op_.view), none, none, none, none});
    }
    const Value first = at(request, 2), among = at(request, 3), sizes = at(request, 4);
    const bool forced = sizes.kind != Value::none;
    if (first.kind != Value::none) call_->first = layout_of(first);
    if (among.kind != Value::none) call_->among = ints_of(among);
    detail::Choice chosen;
    if (!passes(detail::choose(*call_, forced ? "*" : "", chosen))) return {};
    if (!forced) detail::apply_tuning(*call_, chosen);
    if (!truth(views) && !truth(sizes)) return answer(chosen);

    std::vector<std::int64_t> sides(chosen.workgroups.begin(), chosen.workgroups.end());
    for (const Value& size : forced ? items(sizes) : List()) {
      for (int axis = 0; axis < 3; ++axis) sides.push_back(truth(size) ? index(at(size, axis)) : 0);
    }
    for (std::size_t i = 0; i < items(views).size(); ++i) {
      const Value& described = items(views)[i];
      if (truth(described)) attrs_.push_back(attr_of(std::string(names_[i]) + "_view", described));
    }
    const detail::Variant& variant = *chosen.variant;
    const bool fits = bind() && passes(prepare(*call_, variant, chosen, {sides.data(), sides.size()}));
    return fits ? answer(chosen) : Value();
  }

 private:
  const Host& host_;
  const detail::Op& op_;
  detail::List<detail::List<detail::Form>> inputs_;
  detail::List<Attr> attrs_;
  detail::List<detail::Word> names_;  // of the operands
  std::unique_ptr<detail::Call> call_;

  bool passes(const detail::Refusal& why) const {
    if (!why.empty()) fail(detail::describe(op_, inputs_) + ": " + why);
    return !failed();
  }

  bool bind() {
    call_ = op_.start();
    call_->op = &op_;
    call_->device = &host_.device;
    call_->inputs = inputs_;
    return !failed() && passes(detail::bind_call(*call_, attrs_));
  }

  Value place_of(detail::Word name) const {
    return whole(detail::contains(names_, name) ? detail::position(names_, name).value : -1);
  }

  // The op, and its attrs as its rules read them.
  Value packing(const detail::Packing& how, const detail::List<Attr>& given) const {
    detail::Call packer;
    packer.op = how.op;
    if (!passes(detail::bind_attrs(packer, given))) return {};
    List attrs;
    for (std::size_t i = 0; i < packer.attrs.size() && !how.op->attrs[i].internal; ++i) {
      const detail::Setting& setting = how.op->attrs[i];
      List numbers;
      for (double each : packer.attrs[i].numbers) numbers.push_back(real(each));
      if (setting.type == "enum") numbers = {of_text(packer.attrs[i].word)};
      attrs.push_back(setting.length || setting.max_length ? of_list(numbers) : numbers[0]);
    }
    const auto op = std::find(host_.ops.begin(), host_.ops.end(), how.op) - host_.ops.begin();
    return list({place_of(how.operand), whole(op), of_list(std::move(attrs))});
  }

  Value answer(detail::Choice& chosen) {
    const detail::Variant& variant = *chosen.variant;
    List layouts, made, prepacks, strided, scratch, dispatches;
    for (Layout layout : variant.layouts) layouts.push_back(word(info(layout).name));
    for (std::size_t i = 0; i < op_.outputs.size(); ++i) {
      made.push_back(of_form(output_of(*call_, i, variant.layouts[op_.inputs.size() + i])));
    }
    for (std::size_t i = 0; i < chosen.prepack.size(); ++i) {
      prepacks.push_back(packing(variant.prepack[i], chosen.prepack[i]));
    }
    for (const detail::Strided& each : variant.strided) {
      const Value needs = of_ints(each.needs(*call_));
      if (detail::take_fault()) continue;
      strided.push_back(list({place_of(each.operand), whole(each.width), needs}));
    }
    for (std::size_t i = 0; i < chosen.scratch.size(); ++i) {
      names_.push_back(variant.scratch[i].name);
      List messages;
      for (const char* message : variant.faults) messages.push_back(word(message));
      const bool flags = !messages.empty() && names_.back() == "faults";
      const Value faults = flags ? list({word(op_.name), of_list(messages)}) : Value();
      scratch.push_back(list({of_form(chosen.scratch[i]), faults}));
    }
    for (detail::Dispatch& dispatch : chosen.dispatches) {
      List slots;
      for (const Slot& slot : dispatch.step.shader->slots) {
        const auto item = static_cast<std::int64_t>(dispatch.item + slot.item);
        slots.push_back(list({place_of(slot.operand), whole(item), flag(slot.writable)}));
      }
      const Value step = Value::holding(Value::step, std::move(dispatch.step));
      dispatches.push_back(list({step, of_list(std::move(slots))}));
    }
    return list({of_list(layouts), of_list(made), whole(-1), of_list(prepacks), of_list(strided),
                 of_list(scratch), of_list(dispatches)});
  }
};

inline Value bind(const Value& host, const Value& op, const Value& forms, const Value& attrs) {
  return failed() ? Value() : Asked(host, op, forms, attrs).shapes();
}

inline Value choose(const Value& host, const Value& request, const Value& forms,
                    const Value& views) {
  if (failed()) return {};
  return Asked(host, at(request, 0), forms, at(request, 1)).choice(request, views);
}

}  // namespace values
}  // namespace v1
}  // namespace shaderloom

#endif
