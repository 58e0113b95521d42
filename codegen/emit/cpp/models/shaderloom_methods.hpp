// A compiled model's plans. This calls no graphics API and never throws.
#ifndef SHADERLOOM_V1_METHODS_HPP
#define SHADERLOOM_V1_METHODS_HPP

#include "shaderloom_host.hpp"
#include "shaderloom_json.hpp"

namespace shaderloom {
inline namespace v1 {

// What `shaderloom compile` writes of one model.
struct Compiled {
  using Value = values::Value;
  Span<const char*> description;
  Span<const detail::Op*> ops;
  Value (*plan)(Value host, Value model, Value method, Value memory, Value shapes, Value fed);
};

// An input, a scalar, a state tensor or an output.
struct Port {
  std::string name;
  Dtype dtype;
  Shape shape;        // -1 for a dynamic size; empty if the rank is dynamic too
  bool read_by_host;  // an input whose elements bear on the plan
};

struct MethodInfo {
  std::string name;
  std::vector<Port> inputs, scalars, states, outputs;
};

// A weight or a state tensor.
struct StoredInfo {
  std::string name;
  Dtype dtype;
  Layout layout;
  Shape shape;
  bool is_state;
  std::uint64_t bytes;     // in the file; 0 for one that starts as zeros
  std::uint32_t checksum;  // the CRC-32 of those bytes
};

struct ModelInfo {
  std::int64_t format;
  std::string fingerprint;  // of the weights
  std::vector<StoredInfo> stored;
  std::vector<MethodInfo> methods;
};

// What stays the same for as long as a resize is virtual. A place of -1 is no resource.
struct Wiring {
  enum class Use { work = 1, stored, packed, temporary, faults };

  // A buffer or a texture. There is one for each key, which all plans and methods share.
  struct Resource {
    Use use;
    Dtype dtype;
    std::uint32_t dimensions;  // 1 for a buffer; 0 for a stored tensor, whose key is its name
    std::string key;
    std::string op;  // whose fault flags it holds, with a message for each word
    std::vector<std::string> messages;
  };

  struct Command {
    std::size_t step;
    std::vector<std::int64_t> bindings;
    bool barrier;  // it depends on a command since the last barrier
  };

  // Commands that make a resource from weights, and so need to run only once.
  struct Pack {
    std::size_t resource;
    std::vector<Command> commands;
  };

  std::vector<Resource> resources;
  std::vector<Command> commands;
  std::vector<Pack> packs;
  std::vector<std::int64_t> inputs, uploads, outputs;
};

struct MethodPlan {
  struct Room {
    std::uint64_t bytes;
    Extent extent;
  };

  std::string refusal;  // why the method does not take these shapes; then nothing else is set
  std::shared_ptr<const Wiring> wiring;
  std::vector<Step> steps;  // one with an empty grid does nothing
  std::vector<Room> rooms;  // what each resource must hold; zeros for a stored one
  std::vector<Shape> shapes;  // of the outputs
  std::vector<std::vector<std::uint32_t>> uploads;
};

// One thread may use it at a time.
class MethodPlanner {
  using Value = values::Value;

 public:
  MethodPlanner(const Compiled& compiled, const Device& device)
      : plan_(compiled.plan), host_{detail::dependable(device), compiled.ops} {
    std::string text;
    for (const char* chunk : compiled.description) text += chunk;
    model_ = values::JsonReader::read(text);
    info_ = {number(model_, 0), word(model_, 1), mapped(at(model_, 2), stored_of),
             mapped(at(model_, 3), method_of)};
    for (std::size_t i = 0; i < info_.methods.size(); ++i) memories_.push_back({values::list({}), {}, {}});
  }

  const ModelInfo& info() const { return info_; }

  // `shapes` has those of the inputs and then of the state. `fed` has the elements of each input
  // that is `read_by_host`, or else none, and then each scalar.
  MethodPlan plan(std::size_t method, const std::vector<Shape>& shapes,
                  const std::vector<std::vector<double>>& fed) {
    values::List sizes;
    for (const Shape& shape : shapes) sizes.push_back(values::of_ints(detail::ints(shape)));
    Memory& memory = memories_[method];
    detail::take_fault();
    const Value made = plan_(values::pointer(&host_), model_,
                             values::whole(static_cast<std::int64_t>(method)), memory.planners,
                             values::of_list(std::move(sizes)), fed_of(info_.methods[method], fed));
    MethodPlan result;
    if (values::failed()) {
      result.refusal = values::shown(values::caught());
      return result;
    }
    if (const Value wiring = at(made, 0); wiring.content.shared != memory.given.content.shared) {
      memory.given = wiring;
      memory.wiring = std::make_shared<const Wiring>(wiring_of(wiring));
    }
    result.wiring = memory.wiring;
    result.steps = mapped(at(made, 1), [](const Value& step) { return step.held<Step>(); });
    result.rooms = mapped(at(made, 2), room_of);
    result.shapes = mapped(at(made, 3), shape_of);
    result.uploads = mapped(at(made, 4), [](const Value& words) {
      return mapped(words, [](const Value& w) { return static_cast<std::uint32_t>(values::index(w)); });
    });
    return result;
  }

 private:
  struct Memory {
    Value planners;  // what the planner keeps between resizes
    Value given;     // the latest wiring, as the planner gave it
    std::shared_ptr<const Wiring> wiring;
  };

  decltype(Compiled::plan) plan_;
  values::Host host_;
  Value model_;
  ModelInfo info_;
  std::vector<Memory> memories_;

  template <class Convert>
  static std::vector<std::invoke_result_t<Convert, Value>> mapped(const Value& list, Convert convert) {
    std::vector<std::invoke_result_t<Convert, Value>> converted;
    for (const Value& item : values::items(list)) converted.push_back(convert(item));
    return converted;
  }

  template <class T = std::int64_t>
  static T number(const Value& record, int field) {
    return static_cast<T>(values::index(at(record, field)));
  }

  static std::string word(const Value& record, int field) { return values::shown(at(record, field)); }

  static Shape shape_of(const Value& sizes) {
    return mapped(sizes, [](const Value& size) { return is_whole(size) ? values::index(size) : -1; });
  }

  static StoredInfo stored_of(const Value& each) {
    return {word(each, 0),      dtype_of(at(each, 1)),          layout_of(at(each, 2)),
            shape_of(at(each, 3)), truth(at(each, 4)),          number<std::uint64_t>(each, 5),
            number<std::uint32_t>(each, 6)};
  }

  static Port port_of(const Value& each) {
    const Value pattern = at(each, 2);
    const bool ranked = truth(pattern) && !is_text(at(pattern, 0));
    return {word(each, 0), dtype_of(at(each, 1)), ranked ? shape_of(pattern) : Shape(),
            number(each, 3) >= 0};
  }

  static MethodInfo method_of(const Value& each) {
    const auto ports = [&](int field) { return mapped(at(each, field), port_of); };
    return {word(each, 0), ports(1), ports(2), ports(3), ports(4)};
  }

  static Value fed_of(const MethodInfo& method, const std::vector<std::vector<double>>& fed) {
    const std::size_t inputs = method.inputs.size();
    values::List all;
    for (std::size_t i = 0; i < fed.size(); ++i) {
      const Dtype dtype = (i < inputs ? method.inputs[i] : method.scalars[i - inputs]).dtype;
      const bool is_float = detail::name_of(dtype).find('f') != detail::Word::npos;
      values::List numbers;
      for (double each : fed[i]) {
        numbers.push_back(is_float ? values::real(each + 0.0) : to_int(values::real(each)));
      }
      all.push_back(i < inputs ? values::of_list(std::move(numbers)) : numbers[0]);
    }
    return values::of_list(std::move(all));
  }

  static MethodPlan::Room room_of(const Value& each) {
    if (!is_list(each)) return {};
    return {number<std::uint64_t>(each, 0), detail::extent_of(ints_of(at(each, 1)))};
  }

  static Wiring::Resource resource_of(const Value& each) {
    Wiring::Resource resource{number<Wiring::Use>(each, 0), dtype_of(at(each, 1)),
                              number<std::uint32_t>(each, 2), word(each, 3), {}, {}};
    if (const Value faults = at(each, 4); is_list(faults)) {
      resource.op = word(faults, 0);
      resource.messages = mapped(at(faults, 1), values::shown);
    }
    return resource;
  }

  static Wiring::Command command_of(const Value& each) {
    return {number<std::size_t>(each, 0), shape_of(at(each, 1)), truth(at(each, 2))};
  }

  static Wiring wiring_of(const Value& given) {
    const auto pack_of = [](const Value& each) {
      return Wiring::Pack{number<std::size_t>(each, 0), mapped(at(each, 1), command_of)};
    };
    return {mapped(at(given, 0), resource_of), mapped(at(given, 1), command_of),
            mapped(at(given, 2), pack_of),     shape_of(at(given, 3)),
            shape_of(at(given, 4)),            shape_of(at(given, 5))};
  }
};

}  // namespace v1
}  // namespace shaderloom

#endif
