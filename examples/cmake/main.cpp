// y = relu(a @ b + bias) on the GPU at several sizes, checked against the CPU.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>
#include <vector>

#include "gpu.hpp"
#include "kernels.hpp"

namespace {

std::vector<float> random_floats(std::int64_t count) {
  static std::mt19937 engine;
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> values(count);
  for (float& value : values) value = uniform(engine);
  return values;
}

bool check(Gpu& gpu, std::int64_t m, std::int64_t k, std::int64_t n) {
  kernels::matmul::Shapes shapes;
  shapes.a = {m, k};
  shapes.b = {k, n};
  shapes.bias = shaderloom::Shape{n};
  kernels::matmul::Attrs attrs;
  attrs.activation = kernels::matmul::Activation::relu;
  const shaderloom::Plan plan =
      kernels::matmul::select(shapes, {shaderloom::Dtype::f32}, attrs, gpu.describe());
  if (!plan) {
    std::fprintf(stderr, "%s\n", plan.refusal.c_str());
    return false;
  }

  // One buffer for each of the plan's tensors. The inputs come first, in order.
  std::vector<Buffer> buffers;
  for (const shaderloom::Tensor& tensor : plan.tensors)
    buffers.push_back(gpu.allocate(tensor.bytes));
  const std::vector<float> a = random_floats(m * k), b = random_floats(k * n);
  const std::vector<float> bias = random_floats(n);
  std::memcpy(buffers[0].data, a.data(), a.size() * sizeof(float));
  std::memcpy(buffers[1].data, b.data(), b.size() * sizeof(float));
  std::memcpy(buffers[2].data, bias.data(), bias.size() * sizeof(float));

  // An engine would run a weight's prepacks once, and keep their results.
  for (const shaderloom::Prepack& prepack : plan.prepacks) gpu.run(prepack.steps, buffers);
  gpu.run(plan.steps, buffers);

  const float* y = static_cast<const float*>(buffers[plan.outputs[0]].data);
  std::int64_t wrong = 0;
  for (std::int64_t row = 0; row < m; ++row) {
    for (std::int64_t column = 0; column < n; ++column) {
      double sum = bias[column];
      for (std::int64_t i = 0; i < k; ++i) sum += double(a[row * k + i]) * b[i * n + column];
      wrong += !(std::fabs(y[row * n + column] - std::max(sum, 0.0)) <= 1e-3);
    }
  }
  for (const Buffer& buffer : buffers) gpu.release(buffer);
  std::printf("%4d x %4d x %4d  %s  %016llx  %d steps  %s\n", int(m), int(k), int(n),
              std::string(plan.variant).c_str(), static_cast<unsigned long long>(plan.key),
              int(plan.steps.size()), wrong ? "WRONG" : "correct");
  return wrong == 0;
}

}  // namespace

int main() {
  Gpu gpu;
  std::printf("%s\n", gpu.describe().name.c_str());
  const std::int64_t sizes[][3] = {{1, 1024, 512}, {37, 53, 71}, {256, 128, 256}, {16, 4096, 16}};
  bool correct = true;
  for (const auto& [m, k, n] : sizes) correct = check(gpu, m, k, n) && correct;
  return correct ? 0 : 1;
}
