// Reading a model's description, and the header of its weights.
#ifndef SHADERLOOM_V1_JSON_HPP
#define SHADERLOOM_V1_JSON_HPP

#include "shaderloom_values.hpp"

namespace shaderloom {
inline namespace v1 {
namespace values {

// An object becomes a list of pairs. The only reals are the description's own: `~` and their bits.
class JsonReader {
 public:
  // Notes a failure if the text is anything else.
  static Value read(std::string_view text) {
    JsonReader reader(text);
    const Value value = reader.value(0);
    return reader.next() == '\0' && reader.rest_.empty() ? value : refuse();
  }

 private:
  static constexpr int kMostDepth = 64;

  std::string_view rest_;

  explicit JsonReader(std::string_view text) : rest_(text) {}

  static Value refuse() { return fail(std::string("it is not valid JSON")); }

  char next() {
    rest_.remove_prefix((std::min)(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    return rest_.empty() ? '\0' : rest_[0];
  }

  bool take(std::string_view word) {
    const bool found = next() && rest_.substr(0, word.size()) == word;
    if (found) rest_.remove_prefix(word.size());
    return found;
  }

  Value value(int depth) {
    if (depth > kMostDepth) return refuse();
    if (take("[")) return members(depth, "]");
    if (take("{")) return members(depth, "}");
    if (take("\"")) return quoted();
    if (take("null")) return {};
    if (take("true")) return flag(true);
    if (take("false")) return flag(false);
    if (take("~")) {
      const std::uint64_t bits = digits(~std::uint64_t{0});
      double number;
      std::memcpy(&number, &bits, sizeof number);
      return real(number);
    }
    const std::int64_t sign = take("-") ? -1 : 1;
    return whole(sign * static_cast<std::int64_t>(digits(detail::kMostInt)));
  }

  Value members(int depth, std::string_view end) {
    List all;
    while (!failed() && !take(end)) {
      if (!all.empty() && !take(",")) return refuse();
      Value member = value(depth + 1);
      if (end == "}") member = take(":") ? list({member, value(depth + 1)}) : refuse();
      all.push_back(std::move(member));
    }
    return of_list(std::move(all));
  }

  std::uint64_t digits(std::uint64_t most) {
    std::uint64_t number = 0;
    const std::size_t count = (std::min)(rest_.find_first_not_of("0123456789"), rest_.size());
    if (count == 0) refuse();
    for (const char character : rest_.substr(0, count)) {
      const auto digit = static_cast<std::uint64_t>(character - '0');
      if (number > (most - digit) / 10) refuse();
      number = failed() ? 0 : number * 10 + digit;
    }
    rest_.remove_prefix(count);
    return number;
  }

  Value quoted() {
    std::string text;
    while (!rest_.empty() && !failed()) {
      const char character = pop();
      if (character == '"') return of_text(std::move(text));
      const char escape = character == '\\' ? pop() : '\0';
      const std::size_t known = std::string_view("bfnrt").find(escape);
      if (escape == 'u') {
        append_utf8(text, code_point());
      } else {
        text += known != std::string_view::npos ? "\b\f\n\r\t"[known] : escape ? escape : character;
      }
    }
    return refuse();
  }

  char pop() {
    const char character = rest_.empty() ? '\0' : rest_[0];
    rest_.remove_prefix(rest_.empty() ? 0 : 1);
    return character;
  }

  std::uint32_t code_unit() {
    std::uint32_t unit = 0;
    for (int place = 0; place < 4; ++place) {
      const std::size_t digit = std::string_view("0123456789abcdefABCDEF").find(pop());
      if (digit == std::string_view::npos) refuse();
      unit = unit << 4 | (static_cast<std::uint32_t>(digit < 16 ? digit : digit - 6) & 15);
    }
    return unit;
  }

  std::uint32_t code_point() {
    const std::uint32_t first = code_unit();
    if (first >> 10 != 0x36 || rest_.substr(0, 2) != "\\u") return first;
    rest_.remove_prefix(2);
    return 0x10000 + ((first & 0x3ff) << 10 | (code_unit() & 0x3ff));
  }

  static void append_utf8(std::string& text, std::uint32_t point) {
    const int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    text += static_cast<char>((more ? 0xff80u >> more : 0) | point >> 6 * more);
    for (int left = more - 1; left >= 0; --left) {
      text += static_cast<char>(0x80 | (point >> 6 * left & 0x3f));
    }
  }
};

}  // namespace values
}  // namespace v1
}  // namespace shaderloom

#endif
