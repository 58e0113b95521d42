// What the functions that are translated from Python call. Each has Python's meaning.
//
// Where Python would raise, these note a failure and give None. Loops then end and functions
// return, up to whoever looks at it.
#ifndef SHADERLOOM_V1_VALUES_HPP
#define SHADERLOOM_V1_VALUES_HPP

#include <initializer_list>

#include "shaderloom_choice.hpp"

// Inlined at each of thousands of uses, these would make a model slow to compile.
#ifdef _MSC_VER
#define SHADERLOOM_CALLED inline __declspec(noinline)
#else
#define SHADERLOOM_CALLED inline __attribute__((noinline))
#endif

namespace shaderloom {
inline namespace v1 {
namespace values {

// What several values may share. No two threads use one at a time.
struct Shared {
  virtual ~Shared() = default;
  std::size_t owners = 1;
};

template <class T>
struct Holder final : Shared {
  explicit Holder(T given) : held(std::move(given)) {}
  T held;
};

class Value {
 public:
  // Those from `text` on are shared.
  enum Kind { none, skipped, flag, whole, real, word, pointer, text, list, step };
  union Content {
    std::int64_t whole;
    double real;
    const void* pointer;
    Shared* shared;
  };

  Value() = default;
  Value(Kind own, Content given) : kind(own), content(given) {}
  Value(const Value& other) : kind(other.kind), content(other.content) {
    if (kind >= text) ++content.shared->owners;
  }
  Value(Value&& other) noexcept : kind(std::exchange(other.kind, none)), content(other.content) {}
  SHADERLOOM_CALLED Value& operator=(Value other) noexcept {
    std::swap(kind, other.kind);
    std::swap(content, other.content);
    return *this;
  }
  SHADERLOOM_CALLED ~Value() {
    if (kind >= text && --content.shared->owners == 0) delete content.shared;
  }

  template <class T>
  static Value holding(Kind kind, T given) {
    Content content;
    content.shared = new Holder<T>(std::move(given));
    return {kind, content};
  }

  template <class T>
  T& held() const {
    return static_cast<Holder<T>*>(content.shared)->held;
  }

  Kind kind = none;
  Content content = {};
};

using List = std::vector<Value>;

inline bool& failed() {
  static thread_local bool flag = false;
  return flag;
}

inline std::string& failure() {
  static thread_local std::string message;
  return message;
}

inline Value fail(std::string message) {
  if (!std::exchange(failed(), true)) failure() = std::move(message);
  return {};
}

inline Value flag(bool a) { return {Value::flag, {a}}; }
inline Value whole(std::int64_t a) { return {Value::whole, {a}}; }

inline Value real(double a) {
  Value::Content content;
  content.real = a;
  return {Value::real, content};
}

// Neither copies what it is given, which must outlast the value.
inline Value pointer(const void* a, Value::Kind kind = Value::pointer) {
  Value::Content content;
  content.pointer = a;
  return {kind, content};
}
inline Value word(const char* a) { return pointer(a, Value::word); }

inline Value of_text(std::string a) { return Value::holding(Value::text, std::move(a)); }
inline Value of_list(List a) { return Value::holding(Value::list, std::move(a)); }
SHADERLOOM_CALLED Value list(std::initializer_list<Value> items) { return of_list(items); }

inline Value caught() {
  failed() = false;
  return of_text(failure());
}

inline bool is_list(const Value& a) { return a.kind == Value::list; }
inline bool is_text(const Value& a) { return a.kind == Value::word || a.kind == Value::text; }
inline bool is_real(const Value& a) { return a.kind == Value::real; }
inline bool is_whole(const Value& a) { return a.kind == Value::whole || a.kind == Value::flag; }
inline bool is_number(const Value& a) { return is_whole(a) || is_real(a); }

inline std::string_view view_of(const Value& a) {
  if (a.kind == Value::word) return static_cast<const char*>(a.content.pointer);
  return a.kind == Value::text ? a.held<std::string>() : std::string_view();
}

inline std::string shown(const Value& a) {
  if (is_text(a)) return std::string(view_of(a));
  if (a.kind == Value::flag) return detail::text(a.content.whole != 0);
  if (is_whole(a)) return std::to_string(a.content.whole);
  if (is_real(a)) return detail::text(a.content.real);
  return is_list(a) ? "[" + detail::joined(a.held<List>(), shown) + "]" : "null";
}

inline Value text(const Value& a) { return of_text(shown(a)); }
SHADERLOOM_CALLED Value fail(const Value& message) { return fail(shown(message)); }

inline const List& items(const Value& a) {
  static const List empty;
  if (is_list(a)) return a.held<List>();
  if (!failed()) fail(shown(a) + " is not a list");
  return empty;
}

inline std::int64_t index(const Value& a) {
  if (!is_whole(a) && !failed()) fail(shown(a) + " is not a whole number");
  return is_whole(a) ? a.content.whole : 0;
}

inline double number(const Value& a) {
  return is_real(a) ? a.content.real : static_cast<double>(index(a));
}

SHADERLOOM_CALLED bool truth(const Value& a) {
  if (is_number(a)) return number(a) != 0;
  if (is_text(a)) return !view_of(a).empty();
  return is_list(a) ? !items(a).empty() : a.kind != Value::none;
}

// For a loop over a list, which may grow meanwhile.
class Items {
 public:
  explicit Items(Value list) : list_(std::move(list)) {}

  struct Place {
    const List* list;
    std::size_t at;
    SHADERLOOM_CALLED Value operator*() const { return (*list)[at]; }
    void operator++() { ++at; }
    SHADERLOOM_CALLED bool operator!=(const Place&) const { return at < list->size() && !failed(); }
  };

  SHADERLOOM_CALLED Place begin() const { return {&items(list_), 0}; }
  Place end() const { return {nullptr, 0}; }

 private:
  Value list_;
};

inline std::int64_t size_of(const Value& a) { return static_cast<std::int64_t>(items(a).size()); }
SHADERLOOM_CALLED Value length(const Value& a) { return whole(size_of(a)); }
inline Value like(const Value&, const Value& made) { return made; }

SHADERLOOM_CALLED Value sized(const Value& a, std::int64_t size) {
  return size_of(a) == size ? a : fail(std::string("a list has another length"));
}

inline Value skipped() { return {Value::skipped, {}}; }

SHADERLOOM_CALLED Value each(const Value& a, const void* make, Value (*call)(const void*, Value)) {
  List all;
  all.reserve(items(a).size());
  for (const Value item : Items(a)) {
    if (Value made = call(make, item); made.kind != Value::skipped) all.push_back(std::move(made));
  }
  return of_list(std::move(all));
}

// What `make` gives for each item, less any that it skips.
template <class Make>
Value each(const Value& a, const Make& make) {
  return each(a, &make, [](const void* own, Value item) {
    return (*static_cast<const Make*>(own))(std::move(item));
  });
}

inline Value* place_in(const Value& a, std::int64_t place) {
  place += place < 0 ? size_of(a) : 0;
  if (place >= 0 && place < size_of(a)) return &a.held<List>()[static_cast<std::size_t>(place)];
  fail(std::string("an index is out of range"));
  return nullptr;
}

SHADERLOOM_CALLED Value at(const Value& a, std::int64_t place) {
  const Value* found = place_in(a, place);
  return found ? *found : Value();
}

SHADERLOOM_CALLED Value item(const Value& a, const Value& place) { return at(a, index(place)); }

// What outlasts a plan must not be left half made, so nothing changes after a failure.
SHADERLOOM_CALLED void set_item(const Value& a, const Value& place, const Value& item) {
  if (Value* found = place_in(a, index(place)); !failed()) *found = item;
}

SHADERLOOM_CALLED Value append(const Value& a, const Value& item) {
  if (items(a); !failed()) a.held<List>().push_back(item);
  return {};
}

SHADERLOOM_CALLED Value slice(const Value& a, const Value& start, const Value& stop) {
  const detail::Int lower{start.kind == Value::none ? 0 : index(start)};
  const detail::Int upper{stop.kind == Value::none ? detail::kMostInt : index(stop)};
  return of_list(detail::slice(items(a), lower, upper));
}

SHADERLOOM_CALLED Value joined(const Value& lists) {
  List all;
  for (const Value& each : items(lists)) {
    all.insert(all.end(), items(each).begin(), items(each).end());
  }
  return of_list(std::move(all));
}

SHADERLOOM_CALLED Value joined_text(const Value& parts) {
  std::string all;
  for (const Value& part : items(parts)) all += shown(part);
  return of_text(std::move(all));
}

// The result of one of the rules' functions.
inline Value checked(detail::Int a) {
  const char* fault = detail::take_fault();
  return fault ? fail(std::string(fault)) : whole(a.value);
}

inline Value checked(double a) {
  const char* fault = detail::take_fault();
  return fault ? fail(std::string(fault)) : real(a);
}

template <class Operator>
Value arithmetic(const Value& a, const Value& b, Operator apply) {
  if (is_real(a) || is_real(b)) return checked(apply(number(a), number(b)));
  return checked(apply(detail::Int{index(a)}, detail::Int{index(b)}));
}

SHADERLOOM_CALLED Value add(const Value& a, const Value& b) {
  if (is_list(a)) return of_list(detail::concat(items(a), items(b)));
  if (is_text(a)) return of_text(shown(a) + shown(b));
  return arithmetic(a, b, [](auto x, auto y) { return x + y; });
}

SHADERLOOM_CALLED Value subtract(const Value& a, const Value& b) {
  return arithmetic(a, b, [](auto x, auto y) { return x - y; });
}

SHADERLOOM_CALLED Value multiply(const Value& a, const Value& b) {
  if (!is_list(a)) return arithmetic(a, b, [](auto x, auto y) { return x * y; });
  List all;
  for (std::int64_t left = index(b); left > 0; --left) {
    all.insert(all.end(), items(a).begin(), items(a).end());
  }
  return of_list(std::move(all));
}

SHADERLOOM_CALLED Value divide(const Value& a, const Value& b) {
  return checked(detail::divide(number(a), number(b)));
}

inline detail::Int rest_of(detail::Int a, detail::Int b) { return detail::mod(a, b); }

inline double rest_of(double a, double b) {
  const double rest = b == 0 ? detail::fail<double>(detail::kByZero) : std::fmod(a, b);
  return rest == 0 ? std::copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

inline detail::Int times_in(detail::Int a, detail::Int b) { return detail::floor_div(a, b); }
inline double times_in(double a, double b) { return std::round(detail::divide(a - rest_of(a, b), b)); }

SHADERLOOM_CALLED Value mod(const Value& a, const Value& b) {
  return arithmetic(a, b, [](auto x, auto y) { return rest_of(x, y); });
}

SHADERLOOM_CALLED Value floor_div(const Value& a, const Value& b) {
  return arithmetic(a, b, [](auto x, auto y) { return times_in(x, y); });
}

SHADERLOOM_CALLED bool equal(const Value& a, const Value& b) {
  if (is_whole(a) && is_whole(b)) return a.content.whole == b.content.whole;
  if (is_number(a) && is_number(b)) return number(a) == number(b);
  if (is_text(a) && is_text(b)) return view_of(a) == view_of(b);
  if (a.kind != b.kind) return false;
  if (a.kind == Value::none || a.content.pointer == b.content.pointer) return true;
  return is_list(a) &&
         std::equal(items(a).begin(), items(a).end(), items(b).begin(), items(b).end(), equal);
}

SHADERLOOM_CALLED bool less(const Value& a, const Value& b) {
  if (is_whole(a) && is_whole(b)) return a.content.whole < b.content.whole;
  if (!is_list(a)) return number(a) < number(b);
  const List &x = items(a), &y = items(b);
  return std::lexicographical_compare(x.begin(), x.end(), y.begin(), y.end(), less);
}

SHADERLOOM_CALLED bool at_most(const Value& a, const Value& b) { return less(a, b) || equal(a, b); }

inline Value to_float(const Value& a) { return real(number(a)); }
inline Value is_finite(const Value& a) { return flag(std::isfinite(number(a))); }
inline Value sqrt(const Value& a) { return checked(detail::sqrt(number(a))); }
inline Value pow(const Value& a, const Value& b) { return real(std::pow(number(a), number(b))); }

inline Value to_int(const Value& a) {
  return is_real(a) ? checked(detail::to_int(number(a))) : whole(index(a));
}

inline Value floor(const Value& a) { return to_int(is_real(a) ? real(std::floor(number(a))) : a); }

inline Value log(const Value& a) {
  if (number(a) <= 0) return fail(std::string("the log of a number below 0"));
  return real(std::log(number(a)));
}

inline Value to_f32(const Value& a) {
  // From here on, a number rounds to infinity, and converting it is undefined.
  if (std::fabs(number(a)) >= 0x1.ffffffp127) return real(number(a) * detail::kInfinity);
  return real(static_cast<float>(number(a)));
}

inline Value f32_bits(const Value& a) { return whole(detail::f32(number(to_f32(a)))); }

// Between values and the dispatcher's own types.

inline detail::Ints ints_of(const Value& a) {
  detail::Ints numbers;
  for (const Value& each : items(a)) numbers.push_back({index(each)});
  return numbers;
}

inline Value of_ints(const detail::Ints& numbers) {
  List all;
  for (detail::Int each : numbers) all.push_back(whole(each.value));
  return of_list(std::move(all));
}

inline Dtype dtype_of(const Value& a) { return detail::dtype_called(view_of(a)).value_or(Dtype{}); }

inline Layout layout_of(const Value& a) {
  for (std::size_t i = 0; i < std::size(kLayouts); ++i) {
    if (view_of(a) == kLayouts[i].name) return static_cast<Layout>(i);
  }
  return Layout::row_major;
}

inline Value element_bytes(const Value& dtype) { return whole(info(dtype_of(dtype)).bytes); }

inline Value dimensions_of(const Value& layout) {
  return whole(static_cast<std::int64_t>(info(layout_of(layout)).dimensions));
}

inline Value axis_order(const Value& layout) {
  List axes;
  for (std::size_t axis : info(layout_of(layout)).order) {
    axes.push_back(whole(static_cast<std::int64_t>(axis)));
  }
  return of_list(std::move(axes));
}

inline Value texels(const Value& shape, const Value& layout) {
  return of_ints(detail::texels(ints_of(shape), view_of(layout)));
}

inline Value same_bytes(const Value& shape, const Value& a, const Value& b) {
  return flag(detail::same_bytes(ints_of(shape), layout_of(a), layout_of(b)));
}

}  // namespace values
}  // namespace v1
}  // namespace shaderloom

#endif
