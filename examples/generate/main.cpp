// Answers a message with SmolLM2. `prefill` reads the prompt and `decode` writes each token. They
// are two methods of one model, so they share its weights and its cache.

#include <chrono>
#include <cstdio>
#include <fstream>

#include "smollm.hpp"
#include "tokenizer.hpp"

namespace {

constexpr int kCapacity = 2048;  // of the cache, as in export.py

int fail(const std::string& message) {
  std::fprintf(stderr, "error: %s\n", message.c_str());
  return 1;
}

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// `position` is the number of tokens that the cache holds already.
std::vector<shaderloom::Feed> feeds(const Tokens& tokens, const std::int32_t& position) {
  return {{"tokens", tokens, {1, std::int64_t(tokens.size())}}, {"position", &position, 1, {1}}};
}

}  // namespace

int main(int argc, char** argv) {
  const int most = argc > 2 ? std::atoi(argv[2]) : 256;
  if (argc < 2 || argc > 4 || most < 1) return fail("usage: generate MESSAGE [TOKENS [WEIGHTS]]");
  const std::filesystem::path weights = argc > 3 ? argv[3] : WEIGHTS;

  Tokenizer tokenizer;
  const auto vocabulary = std::filesystem::path(weights).replace_extension("vocabulary");
  if (std::ifstream file(vocabulary); !tokenizer.read(file)) {
    return fail(vocabulary.string() + " is missing or damaged");
  }
  Tokens tokens = tokenizer.before;
  tokenizer.encode(argv[1], tokens);
  tokens.insert(tokens.end(), tokenizer.after.begin(), tokenizer.after.end());
  if (tokens.size() > kCapacity) return fail("the message is too long for the cache");
  const int prompt = int(tokens.size());

  const auto gpu = shaderloom::Gpu::open();
  if (!gpu) return fail(gpu.message);
  auto model = smollm::load(*gpu, weights);
  if (!model) return fail(model.message);
  // This builds the pipelines, so that they are not timed.
  if (auto ready = model->prepare("prefill", feeds(tokens, 0)); !ready) return fail(ready.message);
  if (auto ready = model->prepare("decode", feeds({0}, 0)); !ready) return fail(ready.message);

  std::vector<double> times = {now()};
  for (std::int32_t position = 0; int(times.size()) <= most && position < kCapacity;) {
    const auto outputs = model->run(position ? "decode" : "prefill", feeds(tokens, position));
    if (!outputs) return fail(outputs.message);
    times.push_back(now());
    position += std::int32_t(tokens.size());
    tokens = outputs->at("token").to<std::int32_t>();
    if (std::count(tokenizer.ends.begin(), tokenizer.ends.end(), tokens[0])) break;
    std::fputs(tokenizer.text(tokens[0]).c_str(), stdout);
    std::fflush(stdout);
  }
  std::puts("");
  std::fprintf(stderr, "[%d tokens read in %.2f s", prompt, times[1] - times[0]);
  if (const int steps = int(times.size()) - 2) {
    std::fprintf(stderr, ", %d written at %.1f tokens/s", steps + 1,
                 steps / (times.back() - times[1]));
  }
  std::fprintf(stderr, "; on %s]\n", gpu->describe().name.c_str());
}
