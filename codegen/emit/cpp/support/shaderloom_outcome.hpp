// How the executor reports errors. It never throws.
#ifndef SHADERLOOM_V1_OUTCOME_HPP
#define SHADERLOOM_V1_OUTCOME_HPP

#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <utility>

#define SHADERLOOM_TRY(call)                                        \
  do {                                                              \
    if (::shaderloom::Outcome tried = (call); !tried) return tried; \
  } while (false)

namespace shaderloom {
inline namespace v1 {

enum class Failure {
  none,
  input,        // a wrong name, dtype or size of data
  refused,      // no plan serves these shapes on this device
  weights,      // they are missing, damaged or another model's
  unsupported,  // no device, or one that lacks something
  out_of_memory,
  fault,        // a kernel reported a broken precondition
  device_lost,  // every later call fails too
  driver,       // any other error from Vulkan
};

// True if all went well.
struct [[nodiscard]] Outcome {
  Failure failure = Failure::none;
  std::string message;

  explicit operator bool() const { return failure == Failure::none; }
};

// For a mistake in the program itself, where the standard library would throw.
[[noreturn]] inline void abort_with(const std::string& message) {
  std::fprintf(stderr, "shaderloom: %s\n", message.c_str());
  std::abort();
}

// A value, or why there is none. Using the value of a failure prints the message and aborts.
template <class T>
class [[nodiscard]] Result : public Outcome {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Outcome failed) : Outcome(std::move(failed)) {}

  T& operator*() & { return require(), *value_; }
  T operator*() && { return require(), std::move(*value_); }
  const T& operator*() const& { return require(), *value_; }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }

  // Moves the value out, if there is one.
  Outcome into(T& target) && {
    if (value_) target = std::move(*value_);
    return std::move(*this);
  }

 private:
  std::optional<T> value_;

  void require() const {
    if (!value_) abort_with(message);
  }
};

}  // namespace v1
}  // namespace shaderloom

#endif
