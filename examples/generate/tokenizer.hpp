// SmolLM2's byte-level BPE, from the lists that export.py writes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <istream>
#include <map>
#include <string>
#include <string_view>
#include <vector>

using Tokens = std::vector<std::int32_t>;

class Tokenizer {
 public:
  Tokens before, after;  // a message, in the chat template
  Tokens ends;           // of a reply

  bool read(std::istream& file) {
    const auto each = [&](auto read_item) {
      int count = 0;
      file >> count;
      for (int i = 0; i < count && file; ++i) read_item(i);
    };
    each([&](int token) {
      std::string hex, &text = texts_.emplace_back();
      file >> hex;
      for (std::size_t i = 0; i < hex.size(); i += 2) {
        text += static_cast<char>(std::strtol(hex.substr(i, 2).c_str(), nullptr, 16));
      }
      if (text.size() == 1) of_byte_[text[0]] = token;
    });
    each([&](int rank) {
      int left = 0, right = 0, joined = 0;
      file >> left >> right >> joined;
      merges_[{left, right}] = {rank, joined};
    });
    each([&](int) {
      std::uint32_t first = 0;
      file >> first;
      file >> kinds_[first];
    });
    for (Tokens* list : {&before, &after, &ends}) each([&](int) { file >> list->emplace_back(); });
    return file && kinds_.count(0);
  }

  const std::string& text(std::int32_t token) const { return texts_.at(std::size_t(token)); }

  void encode(std::string_view text, Tokens& tokens) const {
    for (std::size_t size; !text.empty(); text.remove_prefix(size)) {
      size = word_size(text);
      merge(text.substr(0, size), tokens);
    }
  }

 private:
  std::vector<std::string> texts_;
  std::map<char, int> of_byte_;
  std::map<std::pair<int, int>, std::pair<int, int>> merges_;  // two tokens, to a rank and a token
  std::map<std::uint32_t, char> kinds_;  // from a code point on: Letter, Number, Space or Other

  // The kind of the UTF-8 character at `at`, or 0 at the end. It moves `at` past the character.
  char take(std::string_view text, std::size_t& at) const {
    if (at == text.size()) return 0;
    std::uint32_t point = static_cast<unsigned char>(text[at++]);
    int more = (point >= 0xc0) + (point >= 0xe0) + (point >= 0xf0);
    if (more) point &= 0x3fu >> more;
    for (; more > 0 && at < text.size(); --more) point = point << 6 | (text[at++] & 0x3f);
    return std::prev(kinds_.upper_bound(point))->second;
  }

  // A word is a digit, a contraction, or a run of one kind that may follow a space.
  std::size_t word_size(std::string_view text) const {
    for (const std::string_view ending : {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}) {
      if (text.substr(0, ending.size()) == ending) return ending.size();
    }
    std::size_t last = 0, end = 0, next = 1;
    char kind = take(text, end);
    if (kind == 'N') return end;
    if (const char second = text[0] == ' ' ? take(text, next) : 0; second == 'L' || second == 'O') {
      kind = second;
    }
    char following;
    for (next = end; (following = take(text, next)) == kind; end = next) last = end;
    // The last of several spaces is left to the word that they come before.
    return kind == 'S' && last && (following == 'L' || following == 'O') ? last : end;
  }

  void merge(std::string_view word, Tokens& tokens) const {
    Tokens parts;
    for (const char byte : word) {
      if (of_byte_.count(byte)) parts.push_back(of_byte_.at(byte));
    }
    while (true) {
      auto best = merges_.end();
      auto place = parts.end();
      for (auto at = parts.begin(); parts.end() - at > 1; ++at) {
        const auto found = merges_.find({at[0], at[1]});
        if (found == merges_.end() || (best != merges_.end() && best->second <= found->second))
          continue;
        best = found;
        place = at;
      }
      if (best == merges_.end()) break;
      *place = best->second.second;
      parts.erase(place + 1);
    }
    tokens.insert(tokens.end(), parts.begin(), parts.end());
  }
};
