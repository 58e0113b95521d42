// Reading a model's weights from a safetensors file, and telling what is wrong with a bad one.
#ifndef SHADERLOOM_V1_WEIGHTS_HPP
#define SHADERLOOM_V1_WEIGHTS_HPP

#include <filesystem>
#include <fstream>
#include <map>

#include "shaderloom_crc.hpp"
#include "shaderloom_methods.hpp"
#include "shaderloom_outcome.hpp"

namespace shaderloom {
inline namespace v1 {

// The path of a model's safetensors file, or its bytes, which need last only until it has loaded.
struct Weights {
  std::filesystem::path path;
  const void* data = nullptr;
  std::size_t bytes = 0;

  Weights(std::filesystem::path file) : path(std::move(file)) {}
  Weights(const std::string& file) : path(file) {}
  Weights(const char* file) : path(file) {}
  Weights(const void* start, std::size_t count) : data(start), bytes(count) {}
};

class WeightsReader {
  using Value = values::Value;

 public:
  explicit WeightsReader(const Weights& weights) : weights_(weights), size_(weights.bytes) {}

  // Checks all but the tensors' own bytes.
  Outcome open(const ModelInfo& model) {
    if (!weights_.path.empty()) {
      std::error_code error;
      size_ = std::filesystem::file_size(weights_.path, error);
      if (!error) file_.open(weights_.path, std::ios::binary);
      if (!file_.is_open()) return bad("cannot be opened" + (error ? ": " + error.message() : ""));
    } else if (!weights_.data) {
      size_ = 0;
    }
    std::string text;
    SHADERLOOM_TRY(read_header(text));
    const Value header = values::JsonReader::read(text);
    Outcome outcome = values::failed() || text[0] != '{' ? damaged("the header is not valid")
                                                         : locate(model, header, 8 + text.size());
    values::caught();
    return outcome;
  }

  // Passes a tensor to `consume`, which must call what it is given for each piece, in order.
  template <class Consume>
  Outcome stream(const StoredInfo& tensor, Consume consume) {
    std::uint64_t at = starts_[tensor.name];
    std::uint32_t checksum = 0;
    const auto next = [&](std::uint8_t* target, std::size_t count) -> Outcome {
      // The target may be memory that is slow to read, so the sum is taken on the way.
      for (std::size_t done = 0, step = 0; done < count; done += step, at += step) {
        step = (std::min)(count - done, chunk_.size());
        SHADERLOOM_TRY(read(at, chunk_.data(), step));
        checksum = checksum_of(chunk_.data(), step, checksum);
        std::memcpy(target + done, chunk_.data(), step);
      }
      return {};
    };
    SHADERLOOM_TRY(consume(next));
    return checksum == tensor.checksum ? Outcome()
                                       : damaged("`" + tensor.name + "` has the wrong checksum");
  }

 private:
  static constexpr std::uint64_t kMostHeaderBytes = 16 << 20;

  const Weights& weights_;
  std::uint64_t size_;
  std::ifstream file_;
  std::map<std::string, std::uint64_t> starts_;
  std::vector<std::uint8_t> chunk_ = std::vector<std::uint8_t>(256 << 10);
  bool foreign_ = false;  // it does not say that it was compiled, as after saving it again

  Outcome bad(const std::string& cause) const {
    const auto name = weights_.path.u8string();
    const std::string what =
        name.empty() ? "the weights' data" : std::string(name.begin(), name.end());
    return {Failure::weights, what + " " + cause + "."};
  }

  Outcome damaged(const std::string& cause) const {
    if (foreign_)
      return bad("is not from `shaderloom compile`: " + cause +
                 ". Use the file that was written beside the code");
    return bad("is damaged: " + cause + ". Copy it again");
  }

  Outcome truncated() const {
    return bad("is cut short at " + std::to_string(size_) + " bytes. Copy it again");
  }

  Outcome read(std::uint64_t at, void* target, std::size_t count) {
    if (at > size_ || count > size_ - at) return truncated();
    if (file_.is_open()) {
      file_.seekg(static_cast<std::streamoff>(at));
      if (!file_.read(static_cast<char*>(target), static_cast<std::streamsize>(count)))
        return bad("cannot be read");
    } else if (count) {
      std::memcpy(target, static_cast<const char*>(weights_.data) + at, count);
    }
    return {};
  }

  Outcome read_header(std::string& text) {
    std::uint64_t length = 0;
    SHADERLOOM_TRY(read(0, &length, sizeof length));
    if (length > kMostHeaderBytes) {
      std::string start(static_cast<std::size_t>(std::min<std::uint64_t>(size_, 64)), '\0');
      SHADERLOOM_TRY(read(0, start.data(), start.size()));
      start.erase(0, start.find_first_not_of(" \t\r\n\xef\xbb\xbf"));
      if (start.rfind("version https://git-lfs", 0) == 0)
        return bad("is a Git LFS pointer. Run `git lfs pull`");
      if (start[0] == '<')
        return bad("is a web page, as a failed download leaves. Download it again");
      return bad("is not a safetensors file, or has a header past the limit of 16 MiB");
    }
    if (length > size_ - 8) return truncated();
    text.resize(static_cast<std::size_t>(length));
    return read(8, text.data(), text.size());
  }

  // None if `object` has no such member, or is no object.
  static Value member(const Value& object, std::string_view name) {
    if (!is_list(object)) return {};
    for (const Value& pair : items(object)) {
      if (is_list(pair) && size_of(pair) == 2 && view_of(at(pair, 0)) == name) return at(pair, 1);
    }
    return {};
  }

  Outcome locate(const ModelInfo& model, const Value& header, std::uint64_t base) {
    const std::string stamp(view_of(member(member(header, "__metadata__"), "shaderloom")));
    foreign_ = stamp.empty();
    if (!foreign_ && std::strtoll(stamp.c_str(), nullptr, 10) > model.format) {
      return bad(
          "is in a newer format than this code reads. Compile the code and the weights together");
    }
    if (!foreign_ && stamp != std::to_string(model.format) + " " + model.fingerprint) {
      return bad(
          "holds the weights of another model, or of another export of it. Use the file that was "
          "written beside the code");
    }
    std::map<std::string, Value> entries;
    for (const Value& pair : items(header))
      entries[std::string(view_of(at(pair, 0)))] = at(pair, 1);
    for (const StoredInfo& tensor : model.stored) {
      if (!tensor.bytes) continue;
      const Value range = member(entries[tensor.name], "data_offsets");
      if (range.kind == Value::none) return damaged("it has no `" + tensor.name + "`");
      const std::int64_t start = values::index(at(range, 0)), end = values::index(at(range, 1));
      if (values::failed() || start < 0 || end < start ||
          static_cast<std::uint64_t>(end - start) != tensor.bytes) {
        return damaged("`" + tensor.name + "` has the wrong length");
      }
      if (static_cast<std::uint64_t>(end) > size_ - base) return truncated();
      starts_[tensor.name] = base + static_cast<std::uint64_t>(start);
    }
    return {};
  }
};

}  // namespace v1
}  // namespace shaderloom

#endif
