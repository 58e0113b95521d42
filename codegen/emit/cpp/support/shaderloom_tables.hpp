// What the generated tables are made of, and what their rules read and write.
#ifndef SHADERLOOM_V1_TABLES_HPP
#define SHADERLOOM_V1_TABLES_HPP

#include <cstring>
#include <memory>

#include "shaderloom.hpp"
#include "shaderloom_rules.hpp"

namespace shaderloom {
inline namespace v1 {
namespace detail {

// Empty when all is well.
using Refusal = std::string;

inline Word name_of(Dtype dtype) { return info(dtype).name; }
inline Word name_of(Layout layout) { return info(layout).name; }
inline std::string backticked(Word name) { return "`" + text(name) + "`"; }

inline std::optional<Dtype> dtype_called(Word name) {
  for (std::size_t i = 0; i < std::size(kDtypes); ++i) {
    if (name == kDtypes[i].name) return static_cast<Dtype>(i);
  }
  return std::nullopt;
}

inline Ints ints(const Shape& shape) {
  Ints items;
  items.reserve(shape.size());
  for (std::int64_t size : shape) items.push_back({size < -kMostInt ? -kMostInt : size});
  return items;
}

// All that the dispatcher knows of a tensor.
struct Form {
  Ints shape;
  Dtype dtype;
  Layout layout;
};

struct Op;

// A call, checked against its op. Each op derives an `Env` from it, which holds the spec's names.
struct Call {
  virtual ~Call() = default;

  const Op* op = nullptr;
  const Device* device = nullptr;
  List<List<Form>> inputs;  // for each of the op's: none, one, or the items of a variadic one
  List<Attr> attrs;         // in the op's order, with the defaults filled in
  List<std::pair<Word, Int>> dims;
  List<std::pair<Word, Dtype>> dtypes;
  Ints lead;
  List<Ints> outputs;
  double work = -1;  // its multiply-adds, if the spec states them
  // A compiled model also says which layout to try first, and which variants may run the call.
  std::optional<Layout> first;
  std::optional<Ints> among;

  // An optional input that was left out has the shape [0], and binds its dimensions to 0.
  Ints shape(std::size_t input) const { return has(input) ? inputs[input][0].shape : Ints{0_i}; }
  bool has(std::size_t input) const { return !inputs[input].empty(); }

  List<Ints> shapes(std::size_t input) const {
    List<Ints> items;
    for (const Form& form : inputs[input]) items.push_back(form.shape);
    return items;
  }

  Int dim(Word name) const {
    for (const auto& [bound, size] : dims) {
      if (bound == name) return size;
    }
    return 0_i;
  }

  List<Word> features() const { return {device->features.begin(), device->features.end()}; }
};

// Between attrs and the values of rules.

inline void read(const Attr& attr, Word& value) { value = attr.word; }
inline void read(const Attr& attr, double& value) { value = attr.numbers[0]; }
inline void read(const Attr& attr, bool& value) { value = attr.numbers[0] != 0; }
inline void read(const Attr& attr, Int& value) { value = to_int(attr.numbers[0]); }

template <class T>
void read(const Attr& attr, List<T>& items) {
  for (double number : attr.numbers) {
    T item{};
    read(Attr{{}, {number}, {}}, item);
    items.push_back(item);
  }
}

inline double number_of(Int value) { return to_float(value); }
inline Attr attr_of(const char* name, Word value) { return {name, {}, text(value)}; }

template <class T>
double number_of(T value) {
  return static_cast<double>(value);
}

template <class T>
Attr attr_of(const char* name, T value) {
  return {name, {number_of(value)}, {}};
}

template <class T>
Attr attr_of(const char* name, const List<T>& items) {
  Attr attr{name, {}, {}};
  for (std::size_t i = 0; i < items.size(); ++i) attr.numbers.push_back(number_of(T(items[i])));
  return attr;
}

// The 32 bits that stand for a value in the params or in a constant.

inline constexpr char kTooWide[] = "a param does not fit its 32-bit type";

inline std::uint32_t u32(Int a) {
  if (a < 0_i || a > 0xffffffff_i) return fail<std::uint32_t>(kTooWide);
  return static_cast<std::uint32_t>(a.value);
}

inline std::uint32_t i32(Int a) {
  if (a < -0x80000000_i || a > 0x7fffffff_i) return fail<std::uint32_t>(kTooWide);
  return static_cast<std::uint32_t>(a.value);
}

inline std::uint32_t flag(Int a) { return u32(a) != 0; }

inline std::uint32_t f32(double a) {
  // From here on, a number would round to infinity.
  if (std::isfinite(a) && std::fabs(a) >= 0x1.ffffffp127) return fail<std::uint32_t>(kTooWide);
  const float narrow = static_cast<float>(a);
  std::uint32_t bits;
  std::memcpy(&bits, &narrow, sizeof bits);
  return bits;
}

// One dispatch, as its rule fills it in.
struct Launch {
  Int index;
  Ints workgroup;
  Ints grid;
  Int workgroup_bytes;  // all that it needs, where its constants size an array
  Step step;

  void put(std::size_t offset, std::uint32_t bits) {
    for (std::size_t i = 0; i < 4; ++i) {
      step.params[offset + i] = static_cast<std::uint8_t>(bits >> 8 * i);
    }
  }

  template <class T>
  void put(std::initializer_list<std::size_t> offsets, std::uint32_t (*bits)(T),
           const List<T>& items, bool padded) {
    if (items.size() > offsets.size() || (items.size() < offsets.size() && !padded)) {
      fail<bool>("a list does not have the length of its param");
      return;
    }
    for (std::size_t i = 0; i < items.size(); ++i) put(offsets.begin()[i], bits(items[i]));
  }

  void specialize(std::uint32_t id, std::uint32_t bits) { step.constants.push_back({id, bits}); }
};

// A dimension binds `name`, or else must equal `size`. A size of -1 is left to an assertion.
struct Dim {
  const char* name;
  std::int64_t size;
};

enum InputFlag : unsigned {
  kLead = 1,
  kOptional = 2,
  kVariadic = 4,
  kBroadcast = 8,
  kIndependent = 16,
  kUpdate = 32,
  kInternal = 64,  // only a compiled model gives it
};

struct Input {
  const char* name;
  const char* pattern;
  Span<Dim> dims;
  const char* dtype;  // a dtype, or a name that stands for one
  unsigned flags;

  bool is(InputFlag flag) const { return (flags & flag) != 0; }
};

struct Output {
  const char* name;
  const char* dtype;
};

struct Setting {
  const char* name;
  Word type;
  bool required;
  Span<double> numbers;  // the default
  const char* word;
  Span<const char*> values;
  std::size_t length, max_length;
  double low, high;
  bool internal;  // only a compiled model gives it
};

struct Condition {
  const char* text;
  bool (*holds)(const Call&);
};

struct Baked {
  const char* name;
  const char* dtype;
  std::int64_t any_of_bytes;  // unless 0, it serves every dtype of this width
};

struct Packing {
  const char* operand;
  const Op* op;
  List<Attr> (*attrs)(const Call&);
};

struct Scratch {
  const char* name;
  Dtype dtype;
  Ints (*shape)(const Call&);
};

// An operand that a variant can take as a view.
struct Strided {
  const char* operand;
  std::int64_t width;
  Ints (*needs)(const Call&);
};

struct Stage {
  Shader shader;
  bool raw;  // its params hold no grid, and its grid is never folded
  int each;  // the input with a dispatch for each `together` items, or -1
  std::size_t together;
  Ints (*workgroup)(const Call&);
  void (*launch)(const Call&, Launch&);
};

// The stages from `first` to before `end` run in turn, a number of `times`.
struct Repeat {
  std::size_t first, end;
  Int (*times)(const Call&);  // null if there are none
};

struct Variant {
  const char* name;
  std::uint64_t key;
  Layout layout;
  Span<Baked> dtypes;
  Span<Layout> layouts;  // of the inputs, then of the outputs
  Span<const char*> features;
  bool tuned_only;  // it never runs by its score
  bool extension;   // it comes before the op's own
  bool limited;     // a call must leave alone the optional inputs and attrs not in `reads`
  Span<const char*> reads;
  Span<Condition> when;
  double (*score)(const Call&);
  // The scores of all the variants that compete with it, or null. Its own is at `place`.
  List<double> (*scores)(const Call&);
  std::size_t place;
  Span<Packing> prepack;
  Span<Scratch> scratch;
  Span<Stage> stages;
  Span<const char*> faults;  // a message for each word of the scratch `faults`
  Span<Strided> strided;
  Repeat repeat;
};

struct Tuned {
  const char* device;
  const char* family;  // what a call must share with it to be near it
  Span<std::int64_t> sizes;
  const char* untuned;            // the variant that it beat
  int winner;                     // an index of the op's variants, or -1 where the default held
  Span<std::int64_t> workgroups;  // three sides for each step, which are 0 to keep its own
};

struct Op {
  const char* name;
  Span<Input> inputs;
  Span<Output> outputs;
  Span<Setting> attrs;
  std::optional<Layout> prefer;
  int view;           // the input that the output is a view of, or -1
  const Op* convert;  // changes a layout; null if that op was filtered out
  std::unique_ptr<Call> (*start)();
  Refusal (*derive)(Call&);  // adds named values and output shapes, and checks assertions
  Span<Variant> variants;
  Span<Tuned> tuning;
  Ints (*movement)(const Call&);  // the offset and strides of its `moves`, or its `joins` axis
};

template <class Env>
std::unique_ptr<Call> start() {
  return std::unique_ptr<Call>(new Env());
}

}  // namespace detail
}  // namespace v1
}  // namespace shaderloom

#endif
