// A model's weights and state on the device.
#ifndef SHADERLOOM_V1_STORED_HPP
#define SHADERLOOM_V1_STORED_HPP

#include "shaderloom_arrays.hpp"
#include "shaderloom_weights.hpp"

namespace shaderloom {
inline namespace v1 {
namespace vulkan {

// A weight or a state tensor.
struct Stored {
  const StoredInfo* loaded = nullptr;
  Shape shape;
  Held resource;                    // null once a weight is needed no longer
  std::vector<std::uint8_t> first;  // what state was loaded with, unless that was zeros

  // What its elements take at some shape.
  Capacity part(const Shape& sizes) const {
    const LayoutInfo& layout = info(loaded->layout);
    if (layout.dimensions == 1) return {elements::bytes_of(sizes, loaded->dtype)};
    return {0, detail::extent_of(detail::texels(detail::ints(sizes), layout.name)), loaded->dtype,
            layout.dimensions};
  }

  // Calls `visit` with each element's offset in row-major order, and its offset in the layout.
  template <class Visit>
  void each_element(const Shape& sizes, Visit visit) const {
    const LayoutInfo& layout = info(loaded->layout);
    const auto bytes = static_cast<std::size_t>(info(loaded->dtype).bytes);
    const auto total = static_cast<std::size_t>(elements::bytes_of(sizes, loaded->dtype));
    if (!total) return;
    if (loaded->layout == Layout::row_major) return visit(0, 0, total);
    const std::size_t lanes = layout.dimensions > 1 ? 4 : 1;
    const detail::Ints dims = detail::nchw(detail::ints(sizes));
    const auto side = [&](std::size_t axis) { return static_cast<std::size_t>(dims[axis].value); };
    for (std::size_t offset = 0; offset < total; offset += bytes) {
      std::size_t at[4], rest = offset / bytes, place = 0;
      for (std::size_t axis = 4; axis-- > 0; rest /= side(axis)) at[axis] = rest % side(axis);
      for (const std::size_t axis : layout.order) {
        const std::size_t step = axis == layout.vector_axis ? lanes : 1;
        place = place * ((side(axis) + step - 1) / step) + at[axis] / step;
      }
      visit(offset, (place * lanes + at[layout.vector_axis] % lanes) * bytes, bytes);
    }
  }
};

class StoredTensors {
 public:
  std::map<std::string, Stored, std::less<>> by_name;

  explicit StoredTensors(Context& context) : context_(context) {}

  Outcome load(const ModelInfo& model, const Weights& weights) {
    WeightsReader reader(weights);
    Outcome outcome = reader.open(model);
    for (const StoredInfo& each : model.stored) {
      if (outcome) outcome = load(each, reader);
    }
    outcome = context_.queue.finish(std::move(outcome));
    context_.transfers.trim();
    return outcome;
  }

  Outcome reset() {
    Outcome outcome;
    for (auto& [name, tensor] : by_name) {
      if (outcome && tensor.loaded->is_state) outcome = make_room(tensor, tensor.loaded->shape);
      if (outcome && tensor.loaded->is_state) outcome = fill(tensor, tensor.first);
    }
    return context_.queue.finish(std::move(outcome));
  }

  Result<Array> read(const Stored& tensor) {
    const Capacity part = tensor.part(tensor.shape);
    std::vector<std::uint8_t> held(static_cast<std::size_t>(part.total_bytes()));
    SHADERLOOM_TRY(context_.transfers.read(tensor.resource, part, held.data()));
    Array array{tensor.loaded->name, tensor.loaded->dtype, tensor.shape, {}};
    array.bytes.resize(static_cast<std::size_t>(elements::bytes_of(array.shape, array.dtype)));
    tensor.each_element(tensor.shape, [&](std::size_t to, std::size_t from, std::size_t bytes) {
      std::memcpy(&array.bytes[to], &held[from], bytes);
    });
    return array;
  }

  Outcome write(Stored& tensor, const Feed& feed) {
    SHADERLOOM_TRY(make_room(tensor, feed.shape));
    std::vector<std::uint8_t> given(
        static_cast<std::size_t>(elements::bytes_of(feed.shape, tensor.loaded->dtype)));
    std::vector<std::uint8_t> held(static_cast<std::size_t>(tensor.part(feed.shape).total_bytes()));
    feed.store(tensor.loaded->dtype, given.data());
    tensor.each_element(feed.shape, [&](std::size_t from, std::size_t to, std::size_t bytes) {
      std::memcpy(&held[to], &given[from], bytes);
    });
    return context_.queue.finish(fill(tensor, held));
  }

  // Whether a resource has been replaced since the last call.
  bool take_moved() { return std::exchange(moved_, false); }

 private:
  Context& context_;
  bool moved_ = false;

  Outcome load(const StoredInfo& loaded, WeightsReader& reader) {
    Stored& tensor = by_name[loaded.name];
    tensor.loaded = &loaded;
    SHADERLOOM_TRY(make_room(tensor, loaded.shape));
    if (!loaded.bytes) return fill(tensor, {});
    return reader.stream(loaded, [&](const auto& next) -> Outcome {
      if (!loaded.is_state)
        return context_.transfers.write(tensor.resource, tensor.part(tensor.shape), next);
      tensor.first.resize(static_cast<std::size_t>(loaded.bytes));
      SHADERLOOM_TRY(next(tensor.first.data(), tensor.first.size()));
      return fill(tensor, tensor.first);
    });
  }

  // If it fails, the tensor is as it was.
  Outcome make_room(Stored& tensor, const Shape& shape) {
    const Capacity part = tensor.part(shape);
    if (!tensor.resource || !tensor.resource->capacity.holds(part)) {
      SHADERLOOM_TRY(context_.allocate(part).into(tensor.resource));
      moved_ = true;
    }
    tensor.shape = shape;
    return {};
  }

  // With zeros, if there is no data.
  Outcome fill(const Stored& tensor, const std::vector<std::uint8_t>& data) {
    if (data.empty()) return context_.transfers.zero(tensor.resource);
    return context_.transfers.write(tensor.resource, tensor.part(tensor.shape),
                                    Transfers::from(data.data()));
  }
};

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
