// Tensors on the host: what a run is fed, and what it returns.
#ifndef SHADERLOOM_V1_ARRAYS_HPP
#define SHADERLOOM_V1_ARRAYS_HPP

#include <cmath>
#include <limits>
#include <type_traits>

#include "shaderloom_gpu.hpp"

namespace shaderloom {
inline namespace v1 {
namespace elements {

// A dtype's bits. The fraction and the exponent are those of a float, and 0 for any other.
struct Encoding {
  std::size_t bytes;
  int fraction, exponent;
  double least, most;  // of a whole number

  bool is_float() const { return exponent > 0; }
};

inline Encoding encoding_of(Dtype dtype) {
  const std::string_view name = info(dtype).name;
  const auto bytes = static_cast<std::size_t>(info(dtype).bytes);
  const int bits = static_cast<int>(8 * bytes);
  if (name == "bool") return {bytes, 0, 0, 0, 1};
  if (name[0] == 'u') return {bytes, 0, 0, 0, std::ldexp(1, bits) - 1};
  if (name[0] == 'i') return {bytes, 0, 0, -std::ldexp(1, bits - 1), std::ldexp(1, bits - 1) - 1};
  const int exponent = name == "f16" ? 5 : 8;
  return {bytes, bits - 1 - exponent, exponent, 0, 0};
}

inline double decode(const Encoding& as, const std::uint8_t* data) {
  std::uint32_t bits = 0;
  std::memcpy(&bits, data, as.bytes);
  if (!as.is_float()) return as.least < 0 && bits > as.most ? bits + 2 * as.least : bits;
  const std::uint32_t top = (1u << as.exponent) - 1, power = bits >> as.fraction & top;
  const std::uint32_t fraction = bits & ((1u << as.fraction) - 1);
  const int scale =
      static_cast<int>((std::max)(power, 1u)) - static_cast<int>(top / 2) - as.fraction;
  double size = std::ldexp(fraction + (power ? 1u << as.fraction : 0), scale);
  if (power == top) size = fraction ? std::numeric_limits<double>::quiet_NaN() : HUGE_VAL;
  return bits >> (as.fraction + as.exponent) ? -size : size;
}

// A float is rounded to the nearest. A whole number must be in range.
inline void encode(const Encoding& as, double number, std::uint8_t* data) {
  std::uint64_t bits = 0;
  if (!as.is_float()) {
    bits = static_cast<std::uint64_t>(static_cast<std::int64_t>(number));
  } else {
    const std::uint64_t infinity = ((std::uint64_t{1} << as.exponent) - 1) << as.fraction;
    const int least = 2 - (1 << (as.exponent - 1));
    if (!std::isfinite(number)) {
      bits = infinity | std::uint64_t{std::isnan(number)} << (as.fraction - 1);
    } else if (number != 0) {
      // The leading one of `digits` carries into the exponent.
      const int power = (std::max)(std::ilogb(number), least);
      const auto digits = static_cast<std::uint64_t>(
          std::nearbyint(std::ldexp(std::fabs(number), as.fraction - power)));
      bits =
          (std::min)((static_cast<std::uint64_t>(power - least) << as.fraction) + digits, infinity);
    }
    bits |= std::uint64_t{std::signbit(number)} << (as.fraction + as.exponent);
  }
  std::memcpy(data, &bits, as.bytes);
}

// The dtype whose elements are just those of T, if there is one.
template <class T>
constexpr std::optional<Dtype> dtype_for() {
  if (std::is_same_v<T, float>) return Dtype::f32;
  if (std::is_same_v<T, std::int32_t>) return Dtype::i32;
  if (std::is_same_v<T, std::uint32_t>) return Dtype::u32;
  if (std::is_same_v<T, std::int8_t>) return Dtype::i8;
  if (std::is_same_v<T, std::uint8_t>) return Dtype::u8;
  return std::nullopt;
}

inline std::string shown(const Shape& shape) {
  std::string text;
  for (const std::int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

// The shape must be one that was checked.
inline std::uint64_t bytes_of(const Shape& shape, Dtype dtype) {
  auto bytes = static_cast<std::uint64_t>(info(dtype).bytes);
  for (const std::int64_t size : shape) bytes *= static_cast<std::uint64_t>(size);
  return bytes;
}

}  // namespace elements

// An output or a state tensor, in row-major order.
struct Array {
  std::string name;
  Dtype dtype;
  Shape shape;
  std::vector<std::uint8_t> bytes;  // as the device holds them; none if they went to a buffer

  // The elements, each converted as static_cast would.
  template <class T>
  std::vector<T> to() const {
    const elements::Encoding as = elements::encoding_of(dtype);
    std::vector<T> all(bytes.size() / as.bytes);
    if constexpr (elements::dtype_for<T>().has_value()) {
      if (elements::dtype_for<T>() == dtype && !all.empty()) {
        std::memcpy(all.data(), bytes.data(), bytes.size());
        return all;
      }
    }
    for (std::size_t i = 0; i < all.size(); ++i)
      all[i] = static_cast<T>(elements::decode(as, &bytes[i * as.bytes]));
    return all;
  }
};

// A method's outputs, in order.
struct Outputs {
  std::vector<Array> arrays;

  // A name that is no output's prints a message and aborts.
  const Array& at(std::string_view name) const {
    for (const Array& array : arrays) {
      if (array.name == name) return array;
    }
    abort_with("there is no output `" + std::string(name) + "`");
  }
};

// An input or a scalar. It refers to its data, which must last until the call that takes it
// returns.
class Feed {
 public:
  enum class Kind { host, buffer, scalar, shape };

  std::string name;
  Kind kind;
  Shape shape;
  BufferRange range;
  double scalar = 0;

  // Numbers of any C++ type, in row-major order. They are converted to the input's dtype.
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  Feed(std::string own, const T* data, std::size_t count, Shape sizes)
      : name(std::move(own)),
        kind(Kind::host),
        shape(std::move(sizes)),
        data_(data),
        count_(count),
        dtype_(elements::dtype_for<T>()),
        is_float_(std::is_floating_point_v<T>),
        read_([](const void* all, std::size_t i) {
          return static_cast<double>(static_cast<const T*>(all)[i]);
        }) {}

  template <class T>
  Feed(std::string own, const std::vector<T>& data, Shape sizes)
      : Feed(std::move(own), data.data(), data.size(), std::move(sizes)) {}

  // `count` elements as the device holds them, as for f16.
  Feed(std::string own, Dtype dtype, const void* data, std::size_t count, Shape sizes)
      : name(std::move(own)),
        kind(Kind::host),
        shape(std::move(sizes)),
        data_(data),
        count_(count),
        dtype_(dtype),
        is_float_(elements::encoding_of(dtype).is_float()) {}

  Feed(std::string own, const Array& array)
      : Feed(std::move(own), array.dtype, array.bytes.data(),
             array.bytes.size() / elements::encoding_of(array.dtype).bytes, array.shape) {}

  // Elements of the input's own dtype, in a buffer that has VK_BUFFER_USAGE_TRANSFER_SRC_BIT.
  Feed(std::string own, const BufferRange& source, Shape sizes)
      : name(std::move(own)), kind(Kind::buffer), shape(std::move(sizes)), range(source) {}

  Feed(std::string own, double number) : name(std::move(own)), kind(Kind::scalar), scalar(number) {}

  // For `Model::prepare`, which needs no data.
  static Feed shaped(std::string own, Shape sizes) {
    Feed feed(std::move(own), BufferRange(), std::move(sizes));
    feed.kind = Kind::shape;
    return feed;
  }

  // Why it cannot be a tensor of this dtype, or nothing. It completes "input `x` ...".
  std::string mismatch(Dtype dtype) const {
    if (kind == Kind::scalar) return "is a tensor: give its data and its shape";
    double size = 1;
    for (const std::int64_t side : shape)
      size = side < 0 || side > kMostElements ? HUGE_VAL : size * static_cast<double>(side);
    const auto has = [&] { return "has the shape " + elements::shown(shape); };
    if (!(size <= kMostElements) || shape.size() > 16)
      return has() + ", which is negative or too large";
    if (kind == Kind::buffer) {
      const std::uint64_t bytes = elements::bytes_of(shape, dtype);
      if (range.bytes >= bytes && (range.buffer || !bytes)) return {};
      return has() + ", which takes " + std::to_string(bytes) + " bytes, and its buffer has " +
             std::to_string(range.buffer ? range.bytes : 0);
    }
    if (kind == Kind::shape) return {};
    if (static_cast<double>(count_) != size || (count_ && !data_)) {
      return has() + ", and was given " + std::to_string(data_ ? count_ : 0) + " elements";
    }
    const elements::Encoding as = elements::encoding_of(dtype);
    const auto is = [&] { return std::string("is ") + info(dtype).name; };
    if (as.is_float() != is_float_)
      return is() + ", and was given " + (is_float_ ? "floats" : "whole numbers");
    if (as.is_float() || (dtype_ == dtype && dtype != Dtype::boolean)) return {};
    for (const double number : numbers()) {
      if (number < as.least || number > as.most)
        return is() + ", and has an element that is out of its range";
    }
    return {};
  }

  std::vector<double> numbers() const {
    std::vector<double> all(count_);
    const elements::Encoding as = elements::encoding_of(dtype_.value_or(Dtype{}));
    for (std::size_t i = 0; i < count_; ++i) {
      all[i] = read_ ? read_(data_, i)
                     : elements::decode(as, static_cast<const std::uint8_t*>(data_) + i * as.bytes);
    }
    return all;
  }

  void store(Dtype dtype, std::uint8_t* target) const {
    const elements::Encoding as = elements::encoding_of(dtype);
    if (dtype_ == dtype && count_) {
      std::memcpy(target, data_, count_ * as.bytes);
      return;
    }
    for (const double number : numbers())
      elements::encode(as, number, std::exchange(target, target + as.bytes));
  }

 private:
  static constexpr std::int64_t kMostElements = 2147483647;

  const void* data_ = nullptr;
  std::size_t count_ = 0;
  std::optional<Dtype> dtype_;
  bool is_float_ = false;
  double (*read_)(const void*, std::size_t) = nullptr;
};

// Where an output should go: a buffer that has VK_BUFFER_USAGE_TRANSFER_DST_BIT.
struct Target {
  std::string name;
  BufferRange range;
};

}  // namespace v1
}  // namespace shaderloom

#endif
