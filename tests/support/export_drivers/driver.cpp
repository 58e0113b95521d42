// Reads calls as words on stdin, and prints each plan as a line of JSON.

#include <cstdio>
#include <cstdlib>
#include <iostream>

#include "kernels.hpp"

using namespace shaderloom;

static std::string word() {
  std::string text;
  std::cin >> text;
  return text == "-" ? "" : text;
}

static std::int64_t whole() { return std::strtoll(word().c_str(), nullptr, 10); }

template <class Read>
static auto several(Read read) {
  std::vector<decltype(read())> items;
  for (std::int64_t count = whole(); count > 0; --count) items.push_back(read());
  return items;
}

template <class Items, class Show>
static std::string listed(const Items& items, Show show) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ",") + show(item);
  return "[" + text + "]";
}

template <class Items>
static std::string numbers(const Items& items) {
  return listed(items, [](auto n) { return std::to_string(n); });
}

static std::string quote(std::string_view text) {
  std::string result;
  for (char c : text) result += c == '\n' ? "\\n" : std::string(c == '"' || c == '\\', '\\') + c;
  return '"' + result + '"';
}

static std::string hex(unsigned long long value, int digits) {
  char text[17];
  std::snprintf(text, sizeof text, "%0*llx", digits, value);
  return text;
}

static Device read_device() {
  Device d;
  d.name = word();
  d.vendor = word();
  d.kind = word();
  d.features = several(word);
  d.matrix_sizes = several(whole);
  d.matrix_shapes = several(whole);
  for (auto* field :
       {&d.subgroup_size, &d.min_subgroup_size, &d.multiprocessors, &d.max_workgroup_memory,
        &d.max_workgroup_threads, &d.max_bindings, &d.max_binding_bytes, &d.max_texture_extent,
        &d.max_texture_extent_2d}) {
    *field = whole();
  }
  for (auto& side : d.max_workgroup_size) side = whole();
  for (auto& side : d.max_grid) side = whole();
  return d;
}

static std::string show(const Plan& plan) {
  if (!plan) return "{\"refusal\":" + quote(plan.refusal) + "}";
  const auto tensor = [&](std::optional<std::size_t> index) -> std::string {
    if (!index) return "null";
    const Tensor& t = plan.tensors[*index];
    return "[" + quote(plan.tensors[t.storage].name) + "," + numbers(t.shape) + "," +
           quote(info(t.dtype).name) + "," + quote(info(t.layout).name) + "," +
           std::to_string(t.bytes) + "," + numbers(t.extent) + "]";
  };
  const auto step = [&](const Step& s) {
    std::string params;
    for (std::uint8_t byte : s.params) params += hex(byte, 2);
    const auto constant = [](Constant c) { return numbers(std::array{c.id, c.bits}); };
    return "{\"shader\":" + quote(s.shader->name) + ",\"key\":" + quote(hex(s.shader->key, 16)) +
           ",\"grid\":" + numbers(s.grid) + ",\"workgroup\":" + numbers(s.workgroup) +
           ",\"params\":" + quote(params) + ",\"constants\":" + listed(s.constants, constant) +
           ",\"bindings\":" + listed(s.bindings, tensor) + "}";
  };
  const auto prepack = [&](const Prepack& p) { return listed(p.steps, step); };
  return "{\"variant\":" + quote(plan.variant) +
         ",\"key\":" + quote(plan.key ? hex(plan.key, 16) : "") +
         ",\"outputs\":" + listed(plan.outputs, tensor) + ",\"steps\":" + listed(plan.steps, step) +
         ",\"prepacks\":" + listed(plan.prepacks, prepack) + "}";
}

int main() {
  const std::vector<Device> devices = several(read_device);
  for (std::int64_t count = whole(); count > 0; --count) {
    const std::string op = word();
    const Device& device = devices[static_cast<std::size_t>(whole())];
    const auto shapes = several([] { return several([] { return several(whole); }); });
    const auto dtypes = several([] { return static_cast<Dtype>(whole()); });
    const Options options{several([] { return static_cast<Layout>(whole()); }), word()};
    const auto attrs = several([] {
      return Attr{word(), several([] { return std::strtod(word().c_str(), nullptr); }), word()};
    });
    std::puts(show(kernels::select(op, shapes, dtypes, attrs, device, options)).c_str());
  }
}
