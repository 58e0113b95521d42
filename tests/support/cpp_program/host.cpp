// Runs what tests/support/cpp_host.py asks for. A request is a line of fields with tabs between
// them, and so is its reply, which starts with `@` and the failure's number.

#include <iostream>
#include <sstream>

#include "engine.hpp"
#include "shaderloom_model.hpp"

using namespace shaderloom;
using Words = std::vector<std::string>;
using Bytes = std::vector<std::uint8_t>;

const Compiled& compiled(const std::string& name);
Plan plan_of(const std::string& op, const std::vector<std::vector<Shape>>& shapes,
             const std::vector<Dtype>& dtypes, const Device& device);

namespace {

std::optional<TestEngine> engine;
std::optional<Gpu> gpu;
std::optional<Model> model;
std::vector<std::pair<Recording, std::vector<Target>>> recordings;
Words reply;

Words split(const std::string& text, char between) {
  Words words;
  std::istringstream stream(text);
  for (std::string word; std::getline(stream, word, between);) words.push_back(word);
  return words;
}

Shape shape_of(const std::string& text) {
  Shape shape;
  for (const std::string& size : split(text, ',')) shape.push_back(std::stoll(size));
  return shape;
}

Bytes from_hex(const std::string& text) {
  const auto digit = [](char c) { return c <= '9' ? c - '0' : c - 'a' + 10; };
  Bytes bytes(text.size() / 2);
  for (std::size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = static_cast<std::uint8_t>(digit(text[2 * i]) * 16 + digit(text[2 * i + 1]));
  return bytes;
}

std::string hex(const void* data, std::size_t count) {
  std::string text;
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint8_t byte = static_cast<const std::uint8_t*>(data)[i];
    text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  }
  return text;
}

// From the third field on: a name, a kind, a shape and the data of each feed or target.
struct Arguments {
  std::list<Bytes> data;
  std::vector<Feed> feeds;
  std::vector<Target> targets;

  explicit Arguments(const Words& words) {
    for (std::size_t i = 2; i + 3 < words.size(); i += 4)
      add(words[i], words[i + 1], shape_of(words[i + 2]),
          data.emplace_back(from_hex(words[i + 3])));
  }

  template <class T>
  void add_typed(const std::string& name, const Shape& shape, const Bytes& bytes) {
    feeds.emplace_back(name, static_cast<const T*>(static_cast<const void*>(bytes.data())),
                       bytes.size() / sizeof(T), shape);
  }

  void add(const std::string& name, const std::string& kind, const Shape& shape,
           const Bytes& bytes) {
    if (kind == "float32") return add_typed<float>(name, shape, bytes);
    if (kind == "float64") return add_typed<double>(name, shape, bytes);
    if (kind == "int32") return add_typed<std::int32_t>(name, shape, bytes);
    if (kind == "int64") return add_typed<std::int64_t>(name, shape, bytes);
    if (kind == "uint8") return add_typed<std::uint8_t>(name, shape, bytes);
    if (kind == "bool") return add_typed<bool>(name, shape, bytes);
    if (kind == "float16") {
      feeds.emplace_back(name, Dtype::f16, bytes.data(), bytes.size() / 2, shape);
    } else if (kind == "shape") {
      feeds.push_back(Feed::shaped(name, shape));
    } else if (kind == "scalar") {
      feeds.emplace_back(name, *static_cast<const double*>(static_cast<const void*>(bytes.data())));
    } else if (kind == "target") {
      targets.push_back({name, engine->take(static_cast<std::size_t>(shape[0]))});
    } else {
      feeds.emplace_back(name, engine->take(bytes.size()), shape);
      std::copy(bytes.begin(), bytes.end(), engine->data(feeds.back().range));
    }
  }
};

// Its name, dtype, shape, bytes, and elements as doubles.
void show(Array array, const std::vector<Target>& targets = {}) {
  for (const Target& target : targets) {
    if (target.name != array.name) continue;
    CHECK(array.bytes.empty());
    const std::uint8_t* data = engine->data(target.range);
    array.bytes.assign(data, data + elements::bytes_of(array.shape, array.dtype));
  }
  const std::vector<double> numbers = array.to<double>();
  reply.insert(reply.end(), {array.name, info(array.dtype).name, elements::shown(array.shape),
                             hex(array.bytes.data(), array.bytes.size()),
                             hex(numbers.data(), 8 * numbers.size())});
}

Outcome show(const Result<Outputs>& outputs, const std::vector<Target>& targets = {}) {
  SHADERLOOM_TRY(outputs);
  for (const Array& array : outputs->arrays) show(outputs->at(array.name), targets);
  return {};
}

Outcome open(const Words& words) {
  GpuOptions options;
  options.loader = watched::loader;
  options.pipeline_cache = from_hex(words[2]);
  const bool own = std::isdigit(words[1][0]);
  if (own) options.adapter = std::stoul(words[1]);
  const Result<Gpu> opened =
      own ? Gpu::open(options) : Gpu::adopt(engine.emplace(words[1]).engine, options);
  SHADERLOOM_TRY(opened);
  reply = gpu.emplace(*opened).describe().features;
  return {};
}

Outcome load(const Words& words) {
  model.reset();
  const Bytes bytes = from_hex(words[3]);
  Result<Model> loaded =
      Model::load(*gpu, compiled(words[1]),
                  words[2].empty() ? Weights(bytes.data(), bytes.size()) : Weights(words[2]));
  SHADERLOOM_TRY(loaded);
  model = std::move(*loaded);
  return {};
}

// A name, and then a dtype, a shape and the data of each input. With no data, it has no storage.
Outcome call(const Words& words) {
  std::vector<std::vector<Shape>> shapes;
  std::vector<Dtype> dtypes;
  for (std::size_t i = 2; i < words.size(); i += 3) {
    dtypes.push_back(*detail::dtype_called(words[i]));
    shapes.push_back({shape_of(words[i + 1])});
  }
  const Plan plan = plan_of(words[1], shapes, dtypes, gpu->describe());
  std::vector<Storage> tensors(shapes.size());
  for (std::size_t i = 0; plan && i < shapes.size(); ++i) {
    const Bytes bytes = from_hex(words[4 + 3 * i]);
    if (!bytes.empty())
      SHADERLOOM_TRY(gpu->allocate(plan.tensors[i], bytes.data(), bytes.size()).into(tensors[i]));
  }
  SHADERLOOM_TRY(gpu->run(plan, tensors).into(tensors));
  for (const std::size_t i : plan.outputs) {
    Array array{plan.tensors[i].name, plan.tensors[i].dtype, plan.tensors[i].shape, {}};
    SHADERLOOM_TRY(gpu->read(plan.tensors[i], tensors[i]).into(array.bytes));
    show(array);
  }
  return {};
}

Outcome use_model(const Words& words) {
  const std::string &verb = words[0], &name = words[1];
  const Arguments given(words);
  if (verb == "run") return show(model->run(name, given.feeds, given.targets), given.targets);
  if (verb == "prepare") return show(model->prepare(name, given.feeds));
  if (verb == "write") return model->write_state(given.feeds[0]);
  if (verb == "read") {
    const Result<Array> state = model->read_state(name);
    if (state) show(*state);
    return state;
  }
  CHECK(verb == "record");
  Result<Recording> made = model->record(engine->commands(), name, given.feeds, given.targets);
  if (made) recordings.emplace_back(*made, given.targets);
  return made;
}

Outcome obey(const Words& words) {
  const std::string& verb = words[0];
  if (verb == "open") return open(words);
  if (verb == "load") return load(words);
  if (verb == "call") return call(words);
  if (verb == "reset") return model->reset_state();
  if (verb == "results") {
    const auto& [recording, targets] = recordings.at(std::stoul(words[1]));
    return show(recording.results(), targets);
  }
  if (verb == "end") {
    engine->end();
  } else if (verb == "submit") {
    engine->submit();
  } else if (verb == "drop") {
    model.reset();
    gpu.reset();
  } else if (verb == "close") {
    recordings.clear();
    engine.reset();
  } else if (verb == "cache") {
    const Bytes cache = gpu->pipeline_cache();
    reply = {hex(cache.data(), cache.size())};
  } else if (verb == "counts") {
    for (const auto& [name, count] : watched::counts)
      reply.insert(reply.end(), {name, std::to_string(count)});
  } else if (verb == "doom") {
    reply = {std::to_string(watched::calls_left)};
    watched::doomed = words[1];
    watched::calls_left = std::stol(words[2]);
    watched::error = words[3] == "lost" ? VK_ERROR_DEVICE_LOST : VK_ERROR_OUT_OF_DEVICE_MEMORY;
  } else {
    return use_model(words);
  }
  return {};
}

}  // namespace

int main() {
  for (std::string line; std::getline(std::cin, line); reply.clear()) {
    const Outcome outcome = obey(split(line + "\t", '\t'));
    std::cout << "\n@" << static_cast<int>(outcome.failure) << "\t"
              << hex(outcome.message.data(), outcome.message.size());
    for (const std::string& word : reply) std::cout << "\t" << word;
    std::cout << std::endl;
  }
}
