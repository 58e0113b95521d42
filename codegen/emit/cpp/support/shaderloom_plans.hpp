// A call to a plan: the chosen variant's steps, after those that convert and prepack its inputs.
#ifndef SHADERLOOM_V1_PLANS_HPP
#define SHADERLOOM_V1_PLANS_HPP

#include "shaderloom_tuning.hpp"

namespace shaderloom {
inline namespace v1 {
namespace detail {

// For each operand, its tensors as indices of the plan's.
using Operands = List<List<std::size_t>>;

class Planner {
 public:
  explicit Planner(const Device& device) : device_(dependable(device)) {}

  Plan plan;

  std::size_t add(const std::string& name, Role role, const Form& form) {
    Tensor tensor{name, role, {}, form.dtype, form.layout, plan.tensors.size(), 0, {}};
    for (Int size : form.shape) tensor.shape.push_back(size.value);
    if (is_texture(form.layout)) {
      tensor.extent = extent_of(texels(form.shape, name_of(form.layout)));
    } else {
      tensor.bytes =
          static_cast<std::uint64_t>(most(Ints{round_up(bytes_of(form), 16_i), 16_i}).value);
    }
    take_fault();  // only an input can be too large here, and binding it will say so
    plan.tensors.push_back(std::move(tensor));
    return plan.tensors.size() - 1;
  }

  // Plans one op. `prefix` starts the names of its tensors, and is empty for the host's own call.
  Refusal apply(const Op& op, const Operands& inputs, const List<Attr>& attrs, Word forced,
                const std::string& prefix, List<Step>& steps, List<std::size_t>& outputs) {
    const std::unique_ptr<Call> call = op.start();
    call->op = &op;
    call->device = &device_;
    for (const List<std::size_t>& tensors : inputs) {
      call->inputs.emplace_back();
      for (std::size_t tensor : tensors) call->inputs.back().push_back(form_of(tensor));
    }
    Choice choice;
    Refusal why =
        ++depth_ > kMaxDepth ? "its prepacks go round in a circle" : bind_call(*call, attrs);
    if (why.empty() && op.view >= 0) {
      why = view(*call, inputs[static_cast<std::size_t>(op.view)][0], prefix, steps, outputs);
    } else if (why.empty() && (why = choose(*call, forced, choice)).empty()) {
      if (forced.empty()) apply_tuning(*call, choice);
      why = run(*call, choice, inputs, prefix, steps, outputs);
    }
    --depth_;
    return why.empty() ? why : describe(op, call->inputs) + ": " + why;
  }

 private:
  static constexpr int kMaxDepth = 8;

  const Device device_;
  int depth_ = 0;

  Form form_of(std::size_t index) const {
    const Tensor& tensor = plan.tensors[index];
    return {ints(tensor.shape), tensor.dtype, tensor.layout};
  }

  // Replaces `tensor` with the first output of an op on it.
  Refusal pass(const Op& op, const List<Attr>& attrs, std::size_t& tensor, List<Step>& steps) {
    Operands inputs(op.inputs.size());
    inputs[0] = {tensor};
    List<std::size_t> outputs;
    const std::string prefix = plan.tensors[tensor].name + "." + op.name + ".";
    const Refusal why = apply(op, inputs, attrs, {}, prefix, steps, outputs);
    if (why.empty() && !outputs.empty()) tensor = outputs[0];
    return why;
  }

  Refusal convert(const Op& user, std::size_t& tensor, Layout layout, List<Step>& steps) {
    const Form form = form_of(tensor);
    if (same_bytes(form.shape, form.layout, layout)) return {};
    if (user.convert) return pass(*user.convert, {attr_of("to", name_of(layout))}, tensor, steps);
    return backticked(plan.tensors[tensor].name) + " is needed as " + text(name_of(layout)) +
           ", and this export converts no layouts";
  }

  Refusal view(const Call& call, std::size_t source, const std::string& prefix, List<Step>& steps,
               List<std::size_t>& outputs) {
    if (Refusal why = convert(*call.op, source, Layout::row_major, steps); !why.empty()) return why;
    const Form form = output_of(call, 0, Layout::row_major);
    if (prod(form.shape) > prod(form_of(source).shape)) {
      return "the view " + text(form.shape) + " is larger than its input";
    }
    const Role role = prefix.empty() ? Role::output : Role::scratch;
    outputs.push_back(add(prefix + call.op->outputs[0].name, role, form));
    plan.tensors.back().storage = plan.tensors[source].storage;
    return {};
  }

  Refusal prepack(const Op& user, const Packing& packing, const List<Attr>& attrs, Layout layout,
                  std::size_t& tensor, List<Step>& steps) {
    Prepack made{packing.op->name, tensor, 0, {}};
    // Only what comes straight from the host's input can be kept between calls.
    List<Step>& into = depth_ == 1 ? made.steps : steps;
    Refusal why = pass(*packing.op, attrs, tensor, into);
    if (why.empty()) why = convert(user, tensor, layout, into);
    if (!why.empty()) return why;
    if (plan.tensors[tensor].dtype != plan.tensors[made.input].dtype) {
      return backticked(packing.op->name) + " must keep the dtype of " +
             backticked(packing.operand);
    }
    if (made.steps.empty()) return {};
    for (const Attr& attr : attrs) {
      made.key += " " + attr.name + "=" + (attr.word.empty() ? text(attr.numbers) : attr.word);
    }
    made.key += " " + text(name_of(layout));
    made.result = plan.tensors[tensor].storage;
    plan.tensors[made.result].role = Role::prepacked;
    plan.prepacks.push_back(std::move(made));
    return {};
  }

  // Replaces each input with the tensor that the variant reads.
  Refusal ready(const Op& op, const Choice& choice, Operands& operands, List<Step>& steps) {
    const Variant& variant = *choice.variant;
    for (std::size_t i = 0; i < op.inputs.size(); ++i) {
      std::size_t p = 0;
      while (p < variant.prepack.size() && Word(variant.prepack[p].operand) != op.inputs[i].name)
        ++p;
      const bool packed = p < variant.prepack.size() && !op.inputs[i].is(kVariadic);
      for (std::size_t& tensor : operands[i]) {
        const Layout layout = variant.layouts[i];
        const Refusal why =
            packed ? prepack(op, variant.prepack[p], choice.prepack[p], layout, tensor, steps)
                   : convert(op, tensor, layout, steps);
        if (!why.empty()) return why;
      }
    }
    return {};
  }

  Refusal run(const Call& call, Choice& choice, Operands operands, const std::string& prefix,
              List<Step>& steps, List<std::size_t>& outputs) {
    const Op& op = *call.op;
    const Variant& variant = *choice.variant;
    if (!choice.dispatches.empty()) {
      if (Refusal why = ready(op, choice, operands, steps); !why.empty()) return why;
    }
    List<Word> names;
    for (const Input& input : op.inputs) names.push_back(input.name);
    const auto create = [&](const char* name, Role role, const Form& form) {
      names.push_back(name);
      operands.push_back({add(prefix + name, role, form)});
      return operands.back()[0];
    };
    for (std::size_t i = 0; i < op.outputs.size(); ++i) {
      Form form = output_of(call, i, variant.layouts[op.inputs.size() + i]);
      if (form.shape.size() < info(form.layout).min_rank && !is_texture(form.layout)) {
        form.layout = Layout::row_major;
      }
      outputs.push_back(
          create(op.outputs[i].name, prefix.empty() ? Role::output : Role::scratch, form));
    }
    for (std::size_t i = 0; i < choice.scratch.size(); ++i) {
      const std::size_t tensor = create(variant.scratch[i].name, Role::scratch, choice.scratch[i]);
      if (variant.faults.size() && Word(variant.scratch[i].name) == "faults") {
        plan.faults.push_back({op.name, tensor, variant.faults});
      }
    }
    for (Dispatch& dispatch : choice.dispatches) {
      if (dispatch.step.grid[0] == 0) continue;
      for (const Slot& slot : dispatch.step.shader->slots) {
        dispatch.step.bindings.emplace_back();
        // Only a graph gives a program's operands.
        if (!contains(names, Word(slot.operand))) continue;
        const List<std::size_t> tensors = at(operands, position(names, Word(slot.operand)));
        if (tensors.empty()) continue;
        const std::size_t item = dispatch.item + slot.item;
        const std::size_t tensor = item < tensors.size() ? tensors[item] : tensors.back();
        dispatch.step.bindings.back() = plan.tensors[tensor].storage;
      }
      steps.push_back(std::move(dispatch.step));
    }
    if (prefix.empty()) {
      plan.variant = variant.name;
      plan.key = variant.key;
    }
    return {};
  }
};

inline Plan refused(const Refusal& why) {
  Plan plan;
  plan.refusal = why;
  return plan;
}

inline Plan make_plan(const Op& op, const List<List<Shape>>& shapes, const List<Dtype>& dtypes,
                      const List<Attr>& attrs, const Device& device, const Options& options) {
  const auto refuse = [&](const std::string& why) { return refused(op.name + (": " + why)); };
  if (shapes.size() > op.inputs.size()) {
    return refuse("it takes " + text(op.inputs.size()) + " inputs, not " + text(shapes.size()));
  }
  std::size_t count = 0;
  for (const List<Shape>& items : shapes) count += items.size();
  const List<Layout> layouts = options.layouts.empty() ? List<Layout>(1) : options.layouts;
  for (const std::size_t given : {dtypes.size(), layouts.size()}) {
    if (given != 1 && given != count) {
      return refuse("give one dtype and layout for all " + text(count) + " tensors, or one each");
    }
  }
  take_fault();
  Planner planner(device);
  Operands inputs(op.inputs.size());
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    for (const Shape& shape : shapes[i]) {
      const std::size_t n = planner.plan.tensors.size();
      const Form form{ints(shape), dtypes[n % dtypes.size()], layouts[n % layouts.size()]};
      if (static_cast<std::size_t>(form.dtype) >= std::size(kDtypes) ||
          static_cast<std::size_t>(form.layout) >= std::size(kLayouts)) {
        return refuse(backticked(op.inputs[i].name) + " has an unknown dtype or layout");
      }
      const std::string item = op.inputs[i].is(kVariadic) ? "[" + text(inputs[i].size()) + "]" : "";
      inputs[i].push_back(planner.add(op.inputs[i].name + item, Role::input, form));
    }
  }
  Plan& plan = planner.plan;
  const Refusal why =
      planner.apply(op, inputs, attrs, options.variant, "", plan.steps, plan.outputs);
  return why.empty() ? std::move(plan) : refused(why);
}

// For the typed `select` of each op.

inline List<Shape> given(const Shape& shape) { return List<Shape>(1, shape); }
inline List<Shape> given(const List<Shape>& shapes) { return shapes; }
inline List<Shape> given(const std::optional<Shape>& s) { return s ? given(*s) : List<Shape>(); }

template <class Enum>
Word word_of(const Setting& setting, Enum value) {
  const auto index = static_cast<std::size_t>(value);
  return index < setting.values.size() ? setting.values[index] : "?";
}

}  // namespace detail
}  // namespace v1
}  // namespace shaderloom

#endif
