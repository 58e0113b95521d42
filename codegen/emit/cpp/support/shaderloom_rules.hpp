// The values and functions of the spec's expression language, with Python's meaning.
//
// Where Python would raise, these note a fault and give a harmless value. Whoever runs a rule
// looks at the fault before using its result.
#ifndef SHADERLOOM_V1_RULES_HPP
#define SHADERLOOM_V1_RULES_HPP

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "shaderloom_formats.hpp"

namespace shaderloom {
inline namespace v1 {
namespace detail {

inline const char*& noted_fault() {
  static thread_local const char* fault = nullptr;
  return fault;
}

// The first fault since the last call, or null.
inline const char* take_fault() { return std::exchange(noted_fault(), nullptr); }

template <class T>
T fail(const char* cause) {
  if (!noted_fault()) noted_fault() = cause;
  return T();
}

// A whole number whose arithmetic is checked. Its range is symmetric, so it can always be negated.
struct Int {
  std::int64_t value = 0;
};

using Word = std::string_view;
template <class T>
using List = std::vector<T>;
using Ints = List<Int>;

inline constexpr std::int64_t kMostInt = (std::numeric_limits<std::int64_t>::max)();
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr char kOverflow[] = "a whole number is past the limit of 64 bits";
inline constexpr char kNegativeShift[] = "negative shift count";
inline constexpr char kByZero[] = "division by zero";

constexpr Int operator""_i(unsigned long long n) { return {static_cast<std::int64_t>(n)}; }

inline bool operator==(Int a, Int b) { return a.value == b.value; }
inline bool operator!=(Int a, Int b) { return a.value != b.value; }
inline bool operator<(Int a, Int b) { return a.value < b.value; }
inline bool operator<=(Int a, Int b) { return a.value <= b.value; }
inline bool operator>(Int a, Int b) { return a.value > b.value; }
inline bool operator>=(Int a, Int b) { return a.value >= b.value; }
inline Int operator-(Int a) { return {-a.value}; }

inline Int abs(Int a) { return a.value < 0 ? -a : a; }
inline double abs(double a) { return std::fabs(a); }

inline Int operator+(Int a, Int b) {
  const bool over = b.value > 0 ? a.value > kMostInt - b.value : a.value < -kMostInt - b.value;
  return over ? fail<Int>(kOverflow) : Int{a.value + b.value};
}

inline Int operator-(Int a, Int b) { return a + -b; }

inline Int operator*(Int a, Int b) {
  const std::int64_t p = abs(a).value, q = abs(b).value;
  const bool over = (p | q) >> 31 != 0 && q != 0 && p > kMostInt / q;
  return over ? fail<Int>(kOverflow) : Int{a.value * b.value};
}

// C++ rounds towards zero, and Python down.
inline Int floor_div(Int a, Int b) {
  if (b.value == 0) return fail<Int>(kByZero);
  const bool down = a.value % b.value != 0 && (a.value < 0) != (b.value < 0);
  return {a.value / b.value - down};
}

inline Int mod(Int a, Int b) {
  if (b.value == 0) return fail<Int>(kByZero);
  const std::int64_t rest = a.value % b.value;
  return {rest != 0 && (rest < 0) != (b.value < 0) ? rest + b.value : rest};
}

inline Int ceil_div(Int a, Int b) { return -floor_div(-a, b); }
inline Int round_up(Int a, Int b) { return ceil_div(a, b) * b; }
inline double divide(double a, double b) { return b == 0 ? fail<double>(kByZero) : a / b; }

// Bit operations see a negative number in two's complement.
inline Int checked(std::int64_t bits) { return bits < -kMostInt ? fail<Int>(kOverflow) : Int{bits}; }
inline Int bit_and(Int a, Int b) { return checked(a.value & b.value); }
inline Int bit_or(Int a, Int b) { return checked(a.value | b.value); }
inline Int bit_xor(Int a, Int b) { return checked(a.value ^ b.value); }
inline Int bit_not(Int a) { return checked(~a.value); }

inline Int shift_left(Int a, Int count) {
  if (count.value < 0) return fail<Int>(kNegativeShift);
  if (a.value == 0) return a;
  return count.value > 62 ? fail<Int>(kOverflow) : a * Int{std::int64_t{1} << count.value};
}

inline Int shift_right(Int a, Int count) {
  if (count.value < 0) return fail<Int>(kNegativeShift);
  const std::int64_t places = count.value > 63 ? 63 : count.value;
  return {a.value < 0 ? ~(~a.value >> places) : a.value >> places};
}

inline Int power(Int base, Int exponent) {
  if (exponent.value < 0 || exponent.value > 64) return fail<Int>("an exponent is outside 0 to 64");
  Int result = 1_i;
  for (std::int64_t i = 0; i < exponent.value; ++i) result = result * base;
  return result;
}

// Rounded down.
inline Int log2(Int a) {
  if (a.value < 1) return fail<Int>("log2 of a number below 1");
  Int result = 0_i;
  while (a.value >>= 1) ++result.value;
  return result;
}

inline double sqrt(double a) {
  return a < 0 ? fail<double>("the square root of a negative number") : std::sqrt(a);
}

inline double to_float(Int a) { return static_cast<double>(a.value); }
inline Int to_int(bool a) { return {a}; }

inline Int to_int(double a) {
  return std::fabs(a) < 0x1p63 ? Int{static_cast<std::int64_t>(a)} : fail<Int>(kOverflow);
}

template <class T>
Int len(const List<T>& items) {
  return {static_cast<std::int64_t>(items.size())};
}

template <class T>
T at(const List<T>& items, Int index) {
  const std::int64_t i = index.value < 0 ? index.value + len(items).value : index.value;
  if (i < 0 || i >= len(items).value) return fail<T>("an index is out of range");
  return items[static_cast<std::size_t>(i)];
}

template <class T>
List<T> slice(const List<T>& items, Int lower, Int upper = {kMostInt}) {
  const auto place = [size = len(items).value](Int end) {
    const std::int64_t i = end.value < 0 ? end.value + size : end.value;
    return static_cast<std::ptrdiff_t>(std::clamp<std::int64_t>(i, 0, size));
  };
  if (place(lower) >= place(upper)) return {};
  return List<T>(items.begin() + place(lower), items.begin() + place(upper));
}

template <class T>
List<T> concat(List<T> first, const List<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

template <class T>
bool same(const List<T>& a, const List<T>& b) {
  return a == b;
}

template <class T>
Int position(const List<T>& items, const T& item) {
  return {std::find(items.begin(), items.end(), item) - items.begin()};
}

template <class T>
bool contains(const List<T>& items, const T& item) {
  return position(items, item) != len(items);
}

// [make(item) for item in items if keep(item)]
template <class T, class Keep, class Make>
auto each(const List<T>& items, Keep keep, Make make) {
  List<decltype(make(T()))> made;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const T item = items[i];
    if (keep(item)) made.push_back(make(item));
  }
  return made;
}

// Not `min` and `max`, which <windows.h> defines as macros.
template <class T>
T least(const List<T>& items) {
  if (items.empty()) return fail<T>("min of an empty list");
  return *std::min_element(items.begin(), items.end());
}

template <class T>
T most(const List<T>& items) {
  if (items.empty()) return fail<T>("max of an empty list");
  return *std::max_element(items.begin(), items.end());
}

inline bool any(const List<bool>& items) { return contains(items, true); }
inline bool all(const List<bool>& items) { return !contains(items, false); }

inline Int sum(const Ints& items) {
  Int total = 0_i;
  for (Int item : items) total = total + item;
  return total;
}

inline Int prod(const Ints& items) {
  if (contains(items, 0_i)) return 0_i;  // however large the others are
  Int total = 1_i;
  for (Int item : items) total = total * item;
  return total;
}

inline Ints range(Int start, Int stop, Int step = 1_i) {
  if (step == 0_i) return fail<Ints>("the step of a range is zero");
  const Int count = ceil_div(stop - start, step);
  if (count > 64_i) return fail<Ints>("a range is past the limit of 64 items");
  Ints items;
  for (Int i = 0_i; i < count; ++i.value) items.push_back(start + i * step);
  return items;
}

inline Ints range(Int stop) { return range(0_i, stop); }

inline Ints sorted(Ints items) {
  std::sort(items.begin(), items.end());
  return items;
}

inline Ints strides(const Ints& shape) {
  Ints result;
  for (Int axis = 1_i; axis <= len(shape); ++axis.value) result.push_back(prod(slice(shape, axis)));
  return result;
}

// Any shape as four dimensions: padded with ones, or with its leading ones folded together.
inline Ints nchw(const Ints& shape) {
  if (shape.size() <= 4) return concat(Ints(4 - shape.size(), 1_i), shape);
  return concat(Ints{prod(slice(shape, 0_i, -3_i))}, slice(shape, -3_i));
}

// A buffer's layout has no texels, and is taken as texture_channels.
inline Ints texels(const Ints& shape, Word name) {
  const LayoutInfo* layout = &info(Layout::texture_channels);
  for (const LayoutInfo& known : kLayouts) {
    if (name == known.name && known.dimensions > 1) layout = &known;
  }
  const Ints dims = nchw(shape);
  Ints extent(3, 1_i);
  for (std::size_t axis = 0; axis < 4; ++axis) {
    Int& side = extent[layout->side_of[axis]];
    side = side * (axis == layout->vector_axis ? ceil_div(dims[axis], 4_i) : dims[axis]);
  }
  return extent;
}

// Triples (divisor, extent, stride) that map an index of `full` to one of `own`.
inline Ints broadcast_runs(const Ints& own, const Ints& full) {
  Ints runs;
  Int divisor = 1_i, stride = 1_i;
  bool extend = false;
  for (std::size_t back = 1; back <= own.size() && back <= full.size(); ++back) {
    const Int mine = own[own.size() - back], extent = full[full.size() - back];
    if (extent <= 1_i) continue;
    if (mine == extent && extend) {
      runs[runs.size() - 2] = runs[runs.size() - 2] * extent;
    } else if (mine == extent) {
      runs.insert(runs.end(), {divisor, extent, stride});
    }
    extend = mine == extent;
    divisor = divisor * extent;
    stride = stride * mine;
  }
  while (runs.size() < 9) runs.insert(runs.end(), {1_i, 1_i, 0_i});
  return runs;
}

// Values as a refusal shows them.

inline std::string text(Int a) { return std::to_string(a.value); }
inline std::string text(bool a) { return a ? "true" : "false"; }
inline std::string text(Word a) { return std::string(a); }

inline std::string text(double a) {
  char digits[32];
  std::snprintf(digits, sizeof digits, "%.17g", a);
  return digits;
}

template <class T>
std::string text(const List<T>& items) {
  std::string listed;
  for (std::size_t i = 0; i < items.size(); ++i) listed += (i ? ", " : "") + text(T(items[i]));
  return "[" + listed + "]";
}

}  // namespace detail
}  // namespace v1
}  // namespace shaderloom

#endif
