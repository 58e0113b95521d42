// The types that an exported dispatcher takes and gives. It calls no graphics API and never throws.
#ifndef SHADERLOOM_V1_HPP
#define SHADERLOOM_V1_HPP

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shaderloom_formats.hpp"

namespace shaderloom {
inline namespace v1 {

using Shape = std::vector<std::int64_t>;
using Extent = std::array<std::uint32_t, 3>;

// A view of a table that lasts as long as the program.
template <class T>
class Span {
 public:
  constexpr Span() = default;
  template <std::size_t N>
  constexpr Span(const T (&items)[N]) : data_(items), size_(N) {}
  constexpr Span(const T* items, std::size_t size) : data_(items), size_(size) {}

  constexpr const T* data() const { return data_; }
  constexpr std::size_t size() const { return size_; }
  constexpr const T* begin() const { return data_; }
  constexpr const T* end() const { return data_ + size_; }
  constexpr const T& operator[](std::size_t i) const { return data_[i]; }

 private:
  const T* data_ = nullptr;
  std::size_t size_ = 0;
};

// What the host's device can do. The defaults are the least that Vulkan allows, except that it
// allows 4 bindings, and some ops need 8. On Metal no workgroup has over 256 threads.
struct Device {
  std::string name;  // if it is set, tuning that was measured on another device is passed over
  // nvidia, amd, intel, apple, arm, qualcomm, imagination, mesa, google or other
  std::string vendor = "other";
  std::string kind = "other";  // discrete, integrated, cpu or other
  // Those enabled, of: f16, subgroups, cooperative_matrix, cooperative_matrix2
  std::vector<std::string> features;
  std::int64_t subgroup_size = 0;          // the most lanes that a pipeline's subgroups may have
  std::int64_t min_subgroup_size = 0;      // the fewest
  std::vector<std::int64_t> matrix_sizes;  // each n with an n x n x n product of f16 into f32
  std::int64_t multiprocessors = 16;       // steers the choice, never correctness
  std::int64_t max_workgroup_memory = 16384;
  std::int64_t max_workgroup_threads = 128;
  std::array<std::int64_t, 3> max_workgroup_size = {128, 128, 64};
  std::array<std::int64_t, 3> max_grid = {65535, 65535, 65535};  // binds raw shaders alone
  std::int64_t max_bindings = 8;                                 // storage buffers in one dispatch
  std::int64_t max_binding_bytes = 134217728;
  std::int64_t max_texture_extent = 256;  // texels on a side of a 3D image
  std::int64_t max_texture_extent_2d = 4096;
  // The M, N and K of each subgroup product of f16 into f32, one after another, the largest first.
  std::vector<std::int64_t> matrix_shapes;
};

namespace detail {

// Metal gives each pipeline a thread limit of its own, and skips a dispatch past it with no error.
inline Device dependable(Device device) {
#ifdef __APPLE__
  const bool metal = true;
#else
  const bool metal = device.vendor == "apple";
#endif
  if (metal && device.max_workgroup_threads > 256) device.max_workgroup_threads = 256;
  return device;
}

}  // namespace detail

struct Options {
  std::vector<Layout> layouts;  // one for all inputs, or one for each tensor given; else row_major
  std::string variant;          // forces a name, a key in hexadecimal, or a pattern with `*`
};

// An attr, for a call that names its op at run time.
struct Attr {
  std::string name;
  std::vector<double> numbers;  // one, or the items of a list; a bool is 0 or 1
  std::string word;             // of an enum
};

// One binding of set 0: a storage buffer, a sampled image, or if writable a storage image.
struct Slot {
  std::uint32_t binding;
  const char* operand;
  Dtype dtype;
  bool texture;
  bool writable;
  std::uint32_t dimensions;  // 2 or 3 for an image
  std::uint32_t item;        // of a variadic input, counted from the first that its step binds
};

struct Shader {
  const char* name;
  std::uint64_t key;          // with a step's constants, it identifies the pipeline
  Span<std::uint32_t> spirv;  // its entry point is `main`
  const char* vulkan;         // the version that `spirv` is for
  Span<const char*> features;
  Span<Slot> slots;
  std::uint32_t params_binding;  // of a uniform buffer
  std::uint32_t params_bytes;    // 0 if there is none
  std::uint32_t workgroup_bytes;
};

enum class Role {
  input,
  output,
  scratch,    // needed only until the steps have run
  prepacked,  // may be kept for as long as the input that it was made from is unchanged
};

struct Tensor {
  std::string name;
  Role role;
  Shape shape;
  Dtype dtype;
  Layout layout;
  std::size_t
      storage;  // its own index in the plan, or for a view that of the tensor which it shares
  std::uint64_t bytes;  // to allocate for a buffer, padding included; 0 for a texture
  Extent extent;        // the texels of a texture; zeros for a buffer
};

// A specialization constant.
struct Constant {
  std::uint32_t id;
  std::uint32_t bits;
};

// One dispatch. It may read what any earlier one wrote.
struct Step {
  const Shader* shader = nullptr;
  // For each of the shader's slots, an index of the plan's tensors. An optional input that was
  // left out has none, and takes any small buffer or image of its kind.
  std::vector<std::optional<std::size_t>> bindings;
  std::vector<std::uint8_t> params;
  std::vector<Constant> constants;
  Extent workgroup = {};
  Extent grid = {};  // folded, and never empty
  double cost = 1;   // about how long it takes, counted in small dispatches
};

// Steps that turn an input, mostly a weight, into the form that the variant reads.
struct Prepack {
  std::string key;  // the same input and key give the same result
  std::size_t input;
  std::size_t result;
  std::vector<Step> steps;
};

// The faults that an op's steps may report. To learn of them, fill `tensor` with zeros before the
// steps, and read it back after them: if word i is not zero, then messages[i] applies.
struct Faults {
  const char* op;
  std::size_t tensor;
  Span<const char*> messages;
};

// How to run one call: the prepacks that are not at hand, then the steps.
struct Plan {
  std::string refusal;       // why nothing applies; when it is set, nothing else is
  std::string_view variant;  // empty for a view
  std::uint64_t key = 0;
  std::vector<Tensor> tensors;  // the inputs that were given come first, in order
  std::vector<std::size_t> outputs;
  std::vector<Prepack> prepacks;
  std::vector<Step> steps;
  std::vector<Faults> faults;

  explicit operator bool() const { return refusal.empty(); }
};

}  // namespace v1
}  // namespace shaderloom

#endif
