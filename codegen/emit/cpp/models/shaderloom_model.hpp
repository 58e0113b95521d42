// A compiled model on a Vulkan device.
#ifndef SHADERLOOM_V1_MODEL_HPP
#define SHADERLOOM_V1_MODEL_HPP

#include "shaderloom_feeds.hpp"

namespace shaderloom {
inline namespace v1 {

// A run in an engine's command buffer. It holds all of ours that the commands use, so keep it until
// they have finished for the last time. It may outlive its Model and its Gpu.
class Recording {
 public:
  // The outputs' names, dtypes and shapes, which are known at once.
  const Outputs& shapes() const { return outputs_; }

  // Call it once the commands have finished. It gives any fault, or else the outputs.
  Result<Outputs> results() const {
    SHADERLOOM_TRY(run_.check());
    return collect();
  }

 private:
  friend class Model;

  vulkan::Run run_;
  Outputs outputs_;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> staged_;  // each output's offset and bytes

  explicit Recording(vulkan::Run run) : run_(std::move(run)) {}

  Outputs collect() const {
    Outputs all = outputs_;
    for (std::size_t i = 0; i < staged_.size(); ++i) {
      if (!staged_[i].second) continue;
      const std::uint8_t* const start = run_.staging.read_back->mapped() + staged_[i].first;
      all.arrays[i].bytes.assign(start, start + staged_[i].second);
    }
    return all;
  }
};

// Any thread may use it. The calls of all that share a Gpu take turns.
class Model {
 public:
  static Result<Model> load(const Gpu& gpu, const Compiled& compiled, const Weights& weights) {
    Model model;
    model.own_ = std::make_unique<Own>(gpu.context_, compiled);
    SHADERLOOM_TRY(
        model.locked([&] { return model.own_->workspace.stored.load(model.info(), weights); }));
    SHADERLOOM_TRY(model.settle());
    return model;
  }

  // Its methods, with the names, dtypes and shapes that they take and give.
  const ModelInfo& info() const { return own_->workspace.planner.info(); }

  // Runs a method and waits. An output goes to its buffer in `targets`, or else to the host.
  Result<Outputs> run(std::string_view method, const std::vector<Feed>& feeds,
                      const std::vector<Target>& targets = {}) {
    return in_method<Outputs>(method, [&](std::size_t index) -> Result<Outputs> {
      Result<Recording> made = stage(index, feeds, targets, own_->staging);
      SHADERLOOM_TRY(made);
      SHADERLOOM_TRY(made->run_.submit(*own_->context));
      return made->collect();
    });
  }

  // Adds a run to a command buffer for the Gpu's queue, outside any render pass. If it fails, it
  // adds nothing. Shapes that were not prepared may make it submit work of its own, and wait.
  Result<Recording> record(VkCommandBuffer commands, std::string_view method,
                           const std::vector<Feed>& feeds,
                           const std::vector<Target>& targets = {}) {
    return in_method<Recording>(method, [&](std::size_t index) -> Result<Recording> {
      if (!commands) return vulkan::wrong_input("the command buffer is null");
      vulkan::Staging staging;
      Result<Recording> made = stage(index, feeds, targets, staging);
      if (made) made->run_.record(*own_->context->device, commands);
      return made;
    });
  }

  // Plans, allocates and builds pipelines ahead of a run, and gives its outputs with no data.
  Result<Outputs> prepare(std::string_view method, const std::vector<Feed>& feeds) {
    return in_method<Outputs>(method, [&](std::size_t index) -> Result<Outputs> {
      vulkan::Fed fed;
      SHADERLOOM_TRY(fed.read(info().methods[index], feeds, own_->workspace.stored, false));
      vulkan::KeptPlan* kept = nullptr;
      SHADERLOOM_TRY(own_->workspace.plan(index, std::move(fed.key)).into(kept));
      SHADERLOOM_TRY(kept->bound.program->bake());
      return outputs_of(info().methods[index], kept->plan);
    });
  }

  // Gives all state the contents and the shapes that it was loaded with.
  Outcome reset_state() {
    return locked([&] { return own_->workspace.stored.reset(); });
  }

  Result<Array> read_state(std::string_view name) {
    return locked([&]() -> Result<Array> {
      vulkan::Stored* tensor = nullptr;
      SHADERLOOM_TRY(find_state(name).into(tensor));
      return own_->workspace.stored.read(*tensor);
    });
  }

  // The feed names a state tensor. Its dynamic dimensions may change.
  Outcome write_state(const Feed& feed) {
    return locked([&]() -> Outcome {
      vulkan::Stored* tensor = nullptr;
      SHADERLOOM_TRY(find_state(feed.name).into(tensor));
      SHADERLOOM_TRY(vulkan::check_state(info(), *tensor->loaded, feed));
      return own_->workspace.stored.write(*tensor, feed);
    });
  }

 private:
  struct Own {
    std::shared_ptr<vulkan::Context> context;
    vulkan::Workspace workspace;
    vulkan::Staging staging;

    Own(std::shared_ptr<vulkan::Context> shared, const Compiled& compiled)
        : context(std::move(shared)), workspace(*context, compiled) {}
  };

  std::unique_ptr<Own> own_;

  Model() = default;

  template <class Call>
  auto locked(Call call) -> decltype(call()) {
    const std::lock_guard<std::mutex> lock(own_->context->mutex);
    SHADERLOOM_TRY(own_->context->device->usable());
    return call();
  }

  template <class T, class Call>
  Result<T> in_method(std::string_view method, Call call) {
    const std::size_t index = vulkan::place_of(info().methods, method);
    if (index == info().methods.size()) return vulkan::unknown("method", method, info().methods);
    Result<T> result = locked([&] { return call(index); });
    const bool about_feeds = result.failure == Failure::input || result.failure == Failure::refused;
    if (about_feeds) result.message = std::string(method) + ": " + result.message;
    return result;
  }

  Result<vulkan::Stored*> find_state(std::string_view name) {
    std::vector<StoredInfo> known;
    for (auto& [own, tensor] : own_->workspace.stored.by_name) {
      if (tensor.loaded->is_state && own == name) return &tensor;
      if (tensor.loaded->is_state) known.push_back(*tensor.loaded);
    }
    return vulkan::unknown("state tensor", name, known);
  }

  static Outputs outputs_of(const MethodInfo& method, const MethodPlan& plan) {
    Outputs outputs;
    for (std::size_t i = 0; i < plan.shapes.size(); ++i) {
      outputs.arrays.push_back(
          {method.outputs[i].name, method.outputs[i].dtype, plan.shapes[i], {}});
    }
    return outputs;
  }

  // If each method has only one plan, makes those now.
  Outcome settle() {
    const auto varies = [](const Port& port) {
      return port.read_by_host || vulkan::has(port.shape, -1);
    };
    for (const MethodInfo& method : info().methods) {
      if (!method.scalars.empty() ||
          std::any_of(method.inputs.begin(), method.inputs.end(), varies) ||
          std::any_of(method.states.begin(), method.states.end(), varies)) {
        return {};
      }
    }
    // Twice, as one method may outgrow the buffers that an earlier one was bound to.
    for (int pass = 0; pass < 2; ++pass) {
      for (const MethodInfo& method : info().methods) {
        std::vector<Feed> feeds;
        for (const Port& port : method.inputs) feeds.push_back(Feed::shaped(port.name, port.shape));
        SHADERLOOM_TRY(prepare(method.name, feeds));
      }
    }
    own_->workspace.free_unbound_weights();
    return {};
  }

  // Does all of a run that can fail before its commands are recorded.
  Result<Recording> stage(std::size_t index, const std::vector<Feed>& feeds,
                          const std::vector<Target>& targets, vulkan::Staging& staging) {
    const MethodInfo& method = info().methods[index];
    vulkan::Fed fed;
    SHADERLOOM_TRY(fed.read(method, feeds, own_->workspace.stored, true));
    vulkan::KeptPlan* kept = nullptr;
    SHADERLOOM_TRY(own_->workspace.plan(index, std::move(fed.key)).into(kept));
    const MethodPlan& plan = kept->plan;
    const vulkan::BoundPlan& bound = kept->bound;
    std::vector<BufferRange> ranges;
    SHADERLOOM_TRY(vulkan::order_targets(method, plan.shapes, targets, ranges));

    Recording made(vulkan::Run(bound.program, bound.flags));
    vulkan::Run& run = made.run_;
    std::vector<std::pair<std::size_t, std::uint64_t>> inputs,
        uploads;  // each with its staged offset
    for (std::size_t i = 0; i < fed.inputs.size(); ++i) {
      const Feed& feed = *fed.inputs[i];
      const std::uint64_t bytes = elements::bytes_of(feed.shape, method.inputs[i].dtype);
      if (!bound.inputs[i] || !bytes) continue;
      const std::uint64_t offset = run.copy_in(bound.inputs[i], bytes, feed.range);
      if (feed.kind == Feed::Kind::host) inputs.emplace_back(i, offset);
    }
    for (std::size_t i = 0; i < plan.uploads.size(); ++i) {
      if (!bound.uploads[i] || plan.uploads[i].empty()) continue;
      uploads.emplace_back(i, run.copy_in(bound.uploads[i], 4 * plan.uploads[i].size()));
    }
    made.outputs_ = outputs_of(method, plan);
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      const std::uint64_t bytes = elements::bytes_of(plan.shapes[i], method.outputs[i].dtype);
      made.staged_.emplace_back(run.copy_out(bound.outputs[i], bytes, ranges[i]),
                                ranges[i].buffer ? 0 : bytes);
    }
    SHADERLOOM_TRY(run.stage(*own_->context, staging));
    for (const auto& [i, offset] : inputs)
      fed.inputs[i]->store(method.inputs[i].dtype, staging.upload->mapped() + offset);
    for (const auto& [i, offset] : uploads) {
      std::memcpy(staging.upload->mapped() + offset, plan.uploads[i].data(),
                  4 * plan.uploads[i].size());
    }
    return made;
  }
};

}  // namespace v1
}  // namespace shaderloom

#endif
