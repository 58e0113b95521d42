// y = relu(a @ b + bias) on the GPU at several sizes, checked against the CPU.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>
#include <vector>

#include "kernels.hpp"
#include "shaderloom_gpu.hpp"

namespace {

std::vector<float> random_floats(std::int64_t count) {
  static std::mt19937 engine;
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> values(count);
  for (float& value : values) value = uniform(engine);
  return values;
}

bool fail(const std::string& message) {
  std::fprintf(stderr, "%s\n", message.c_str());
  return false;
}

bool check(const shaderloom::Gpu& gpu, std::int64_t m, std::int64_t k, std::int64_t n) {
  kernels::matmul::Shapes shapes;
  shapes.a = {m, k};
  shapes.b = {k, n};
  shapes.bias = shaderloom::Shape{n};
  kernels::matmul::Attrs attrs;
  attrs.activation = kernels::matmul::Activation::relu;
  const shaderloom::Plan plan =
      kernels::matmul::select(shapes, {shaderloom::Dtype::f32}, attrs, gpu.describe());
  if (!plan) return fail(plan.refusal);

  // The plan's tensors start with the inputs, in order. `run` allocates the others.
  const std::vector<float> a = random_floats(m * k), b = random_floats(k * n);
  const std::vector<float> bias = random_floats(n);
  std::vector<shaderloom::Storage> inputs;
  for (const std::vector<float>* input : {&a, &b, &bias}) {
    const auto storage =
        gpu.allocate(plan.tensors[inputs.size()], input->data(), input->size() * sizeof(float));
    if (!storage) return fail(storage.message);
    inputs.push_back(*storage);
  }
  const auto tensors = gpu.run(plan, inputs);
  if (!tensors) return fail(tensors.message);
  const auto bytes = gpu.read(plan.tensors[plan.outputs[0]], tensors->at(plan.outputs[0]));
  if (!bytes) return fail(bytes.message);
  std::vector<float> y(m * n);
  std::memcpy(y.data(), bytes->data(), bytes->size());

  std::int64_t wrong = 0;
  for (std::int64_t row = 0; row < m; ++row) {
    for (std::int64_t column = 0; column < n; ++column) {
      double sum = bias[column];
      for (std::int64_t i = 0; i < k; ++i) sum += double(a[row * k + i]) * b[i * n + column];
      wrong += !(std::fabs(y[row * n + column] - std::max(sum, 0.0)) <= 1e-3);
    }
  }
  std::printf("%4d x %4d x %4d  %s  %016llx  %d steps  %s\n", int(m), int(k), int(n),
              std::string(plan.variant).c_str(), static_cast<unsigned long long>(plan.key),
              int(plan.steps.size()), wrong ? "WRONG" : "correct");
  return wrong == 0;
}

}  // namespace

int main() {
  const auto gpu = shaderloom::Gpu::open();
  if (!gpu) return !fail(gpu.message);
  std::printf("%s\n", gpu->describe().name.c_str());
  const std::int64_t sizes[][3] = {{1, 1024, 512}, {37, 53, 71}, {256, 128, 256}, {16, 4096, 16}};
  bool correct = true;
  for (const auto& [m, k, n] : sizes) correct = check(*gpu, m, k, n) && correct;
  return correct ? 0 : 1;
}
