// Checking what a method is given against what it takes.
#ifndef SHADERLOOM_V1_FEEDS_HPP
#define SHADERLOOM_V1_FEEDS_HPP

#include "shaderloom_workspace.hpp"

namespace shaderloom {
inline namespace v1 {
namespace vulkan {

inline Outcome wrong_input(std::string message) { return {Failure::input, std::move(message)}; }

// The place of the item with a name, or the number of items.
template <class Item>
std::size_t place_of(const std::vector<Item>& items, std::string_view name) {
  const auto named = [&](const Item& item) { return item.name == name; };
  return static_cast<std::size_t>(std::find_if(items.begin(), items.end(), named) - items.begin());
}

template <class Item>
Outcome unknown(const char* what, std::string_view name, const std::vector<Item>& known) {
  std::string names;
  for (const Item& item : known) names += (names.empty() ? ": use `" : ", `") + item.name + "`";
  return wrong_input("there is no " + std::string(what) + " `" + std::string(name) + "`" + names);
}

// A call's feeds in the order of the method's inputs, and the key of their plan.
struct Fed {
  std::vector<const Feed*> inputs;
  PlanKey key;

  // Without `needs_data`, shapes will do.
  Outcome read(const MethodInfo& method, const std::vector<Feed>& feeds,
               const StoredTensors& stored, bool needs_data) {
    std::vector<const Feed*> found(method.inputs.size() + method.scalars.size());
    for (const Feed& feed : feeds) {
      std::size_t place = place_of(method.inputs, feed.name);
      if (place == method.inputs.size()) place += place_of(method.scalars, feed.name);
      if (place == found.size()) {
        std::vector<Port> ports = method.inputs;
        ports.insert(ports.end(), method.scalars.begin(), method.scalars.end());
        return unknown("input", feed.name, ports);
      }
      if (std::exchange(found[place], &feed))
        return wrong_input("`" + feed.name + "` is given twice");
    }
    std::size_t next = 0;
    for (const Port& port : method.inputs)
      SHADERLOOM_TRY(add_input(port, found[next++], needs_data));
    for (const Port& port : method.scalars) SHADERLOOM_TRY(add_scalar(port, found[next++]));
    for (const Port& port : method.states)
      key.shapes.push_back(stored.by_name.find(port.name)->second.shape);
    return {};
  }

 private:
  Outcome add_input(const Port& port, const Feed* feed, bool needs_data) {
    const auto wrong = [&](const std::string& cause) {
      return wrong_input("input `" + port.name + "` " + cause);
    };
    if (!feed) return wrong("is missing");
    if (const std::string why = feed->mismatch(port.dtype); !why.empty()) return wrong(why);
    if (port.read_by_host && feed->kind != Feed::Kind::host) {
      return wrong("decides shapes, so its elements must be given on the host");
    }
    if (needs_data && feed->kind == Feed::Kind::shape) return wrong("has a shape and no data");
    inputs.push_back(feed);
    key.shapes.push_back(feed->shape);
    key.fed.push_back(port.read_by_host ? rounded(feed->numbers(), port.dtype)
                                        : std::vector<double>());
    return {};
  }

  Outcome add_scalar(const Port& port, const Feed* feed) {
    const auto wrong = [&](const std::string& cause) {
      return wrong_input("scalar `" + port.name + "` " + cause);
    };
    if (!feed) return wrong("is missing");
    if (feed->kind != Feed::Kind::scalar) return wrong("takes one number, with no shape");
    const elements::Encoding as = elements::encoding_of(port.dtype);
    const double number = feed->scalar;
    if (!as.is_float() &&
        !(number == std::floor(number) && as.least <= number && number <= as.most)) {
      return wrong(std::string("must be a whole number that fits ") + info(port.dtype).name +
                   ", not " + detail::text(number));
    }
    key.fed.push_back({number});
    return {};
  }

  // As the device will see them.
  static std::vector<double> rounded(std::vector<double> numbers, Dtype dtype) {
    const elements::Encoding as = elements::encoding_of(dtype);
    for (double& number : numbers) {
      std::uint8_t bytes[4];
      elements::encode(as, number, bytes);
      number = elements::decode(as, bytes);
    }
    return numbers;
  }
};

// Where each output goes. One with no buffer goes to the host.
inline Outcome order_targets(const MethodInfo& method, const std::vector<Shape>& shapes,
                             const std::vector<Target>& targets, std::vector<BufferRange>& ranges) {
  ranges.assign(method.outputs.size(), {});
  for (const Target& target : targets) {
    const std::size_t place = place_of(method.outputs, target.name);
    if (place == ranges.size()) return unknown("output", target.name, method.outputs);
    const std::string what = "output `" + target.name + "`";
    if (ranges[place].buffer) return wrong_input(what + " is given two buffers");
    const std::uint64_t bytes = elements::bytes_of(shapes[place], method.outputs[place].dtype);
    const std::uint64_t room = target.range.buffer ? target.range.bytes : 0;
    if (room < bytes) {
      return wrong_input(what + " has the shape " + elements::shown(shapes[place]) +
                         ", which takes " + std::to_string(bytes) + " bytes, and its buffer has " +
                         std::to_string(room));
    }
    ranges[place] = target.range;
  }
  return {};
}

// Whether every method takes a state tensor at this shape.
inline Outcome check_state(const ModelInfo& model, const StoredInfo& tensor, const Feed& feed) {
  const auto wrong = [&](const std::string& cause) {
    return wrong_input("state `" + feed.name + "` " + cause);
  };
  if (feed.kind != Feed::Kind::host) return wrong("must be given on the host, with its shape");
  if (const std::string why = feed.mismatch(tensor.dtype); !why.empty()) return wrong(why);
  const auto fits = [](std::int64_t size, std::int64_t stated) {
    return stated < 0 || size == stated;
  };
  for (const MethodInfo& method : model.methods) {
    for (const Port& port : method.states) {
      const Shape &given = feed.shape, &stated = port.shape;
      if (port.name != feed.name ||
          std::equal(given.begin(), given.end(), stated.begin(), stated.end(), fits))
        continue;
      return wrong("has the shape " + elements::shown(given) + " and must have " +
                   elements::shown(stated) + (has(stated, -1) ? ", where -1 is any size" : ""));
    }
  }
  return {};
}

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
