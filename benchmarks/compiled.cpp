// The C++ side of compiled.py. For each line of input, it times one prefill and one run of decodes,
// and prints their seconds and the last token.

#include <chrono>
#include <iostream>
#include <numeric>

#include "model.hpp"

int main(int, char** argv) {
  shaderloom::GpuOptions options;
  options.adapter = std::stoul(argv[2]);
  options.hold_clocks = false;  // Python's device is open, and holds them for both or for neither
  auto model = *model::load(*shaderloom::Gpu::open(options), argv[1]);
  const auto step = [&](const std::vector<std::int32_t>& tokens, std::int32_t position) {
    const auto count = static_cast<std::int64_t>(tokens.size());
    return model
        .run(count == 1 ? "decode" : "prefill",
             {{"tokens", tokens, {1, count}}, {"position", &position, 1, {1}}})
        ->at("token")
        .to<std::int32_t>();
  };
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;
  for (std::int32_t length, steps; std::cin >> length >> steps;) {
    std::vector<std::int32_t> tokens(static_cast<std::size_t>(length));
    std::iota(tokens.begin(), tokens.end(), 0);
    const auto start = Clock::now();
    tokens = step(tokens, 0);
    const auto read = Clock::now();
    for (std::int32_t i = 0; i < steps; ++i) tokens = step(tokens, length + i);
    const auto written = Clock::now();
    std::cout << Seconds(read - start).count() << " " << Seconds(written - read).count() << " "
              << tokens[0] << std::endl;
  }
}
