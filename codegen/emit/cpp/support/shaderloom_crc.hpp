// CRC-32, as zlib computes it.
#ifndef SHADERLOOM_V1_CRC_HPP
#define SHADERLOOM_V1_CRC_HPP

#include <cstddef>
#include <cstdint>

namespace shaderloom {
inline namespace v1 {

// `before` is the checksum of what came before `data`.
inline std::uint32_t checksum_of(const std::uint8_t* data, std::size_t count,
                                 std::uint32_t before = 0) {
  // Row n is for a byte that has n more after it, so that eight are taken at a time.
  static const struct Table {
    std::uint32_t rows[8][256];

    Table() {
      for (std::uint32_t byte = 0; byte < 256; ++byte) {
        std::uint32_t sum = byte;
        for (auto& row : rows) {
          for (int bit = 0; bit < 8; ++bit) sum = sum >> 1 ^ (sum & 1 ? 0xedb88320u : 0);
          row[byte] = sum;
        }
      }
    }
  } table;
  const auto& rows = table.rows;
  std::uint32_t sum = ~before;
  for (; count >= 8; count -= 8, data += 8) {
    sum = rows[7][(sum ^ data[0]) & 255] ^ rows[6][(sum >> 8 ^ data[1]) & 255] ^
          rows[5][(sum >> 16 ^ data[2]) & 255] ^ rows[4][sum >> 24 ^ data[3]] ^ rows[3][data[4]] ^
          rows[2][data[5]] ^ rows[1][data[6]] ^ rows[0][data[7]];
  }
  for (; count > 0; --count, ++data) sum = sum >> 8 ^ rows[0][(sum ^ *data) & 255];
  return ~sum;
}

}  // namespace v1
}  // namespace shaderloom

#endif
