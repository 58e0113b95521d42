// A model's plans, each bound to the buffers and textures that all of them share.
#ifndef SHADERLOOM_V1_WORKSPACE_HPP
#define SHADERLOOM_V1_WORKSPACE_HPP

#include "shaderloom_stored.hpp"

namespace shaderloom {
inline namespace v1 {
namespace vulkan {

// What a plan depends on. `MethodPlanner::plan` says what these hold.
struct PlanKey {
  std::vector<Shape> shapes;
  std::vector<std::vector<double>> fed;

  // By their bits, so that a NaN equals itself.
  bool operator==(const PlanKey& other) const {
    const auto same = [](const std::vector<double>& a, const std::vector<double>& b) {
      return a.size() == b.size() &&
             (a.empty() || std::memcmp(a.data(), b.data(), sizeof(double) * a.size()) == 0);
    };
    return shapes == other.shapes &&
           std::equal(fed.begin(), fed.end(), other.fed.begin(), other.fed.end(), same);
  }
};

// A plan, ready to run. An input that it does not read has no resource.
struct BoundPlan {
  std::shared_ptr<Program> program;
  std::vector<Held> inputs, uploads, outputs;
  std::vector<Flags> flags;
};

struct KeptPlan {
  PlanKey key;
  MethodPlan plan;
  BoundPlan bound;  // with no program after a physical resize
};

class Workspace : Pinned {
 public:
  MethodPlanner planner;
  StoredTensors stored;

  Workspace(Context& context, const Compiled& compiled)
      : planner(compiled, context.device->adapter->info),
        stored(context),
        context_(context),
        plans_(planner.info().methods.size()) {}

  // It lasts until the next call.
  Result<KeptPlan*> plan(std::size_t method, PlanKey key) {
    if (stored.take_moved()) unbind();
    std::list<KeptPlan>& kept = plans_[method];
    const auto found = std::find_if(kept.begin(), kept.end(),
                                    [&](const KeptPlan& each) { return each.key == key; });
    if (found != kept.end()) {
      kept.splice(kept.begin(), kept, found);
    } else {
      MethodPlan made = planner.plan(method, key.shapes, key.fed);
      if (!made.refusal.empty()) return Outcome{Failure::refused, made.refusal};
      kept.push_front({std::move(key), std::move(made), {}});
      if (kept.size() > kMostPlans) kept.pop_back();
    }
    if (!kept.front().bound.program) SHADERLOOM_TRY(bind(kept));
    return &kept.front();
  }

  // For when there will be no other plans: frees the weights that only their packs have read.
  void free_unbound_weights() {
    std::set<std::string_view> used;
    for (const std::list<KeptPlan>& kept : plans_) {
      const Wiring& wiring = *kept.front().plan.wiring;
      std::vector<std::int64_t> places = wiring.outputs;
      for (const Wiring::Command& each : wiring.commands)
        places.insert(places.end(), each.bindings.begin(), each.bindings.end());
      for (const std::int64_t place : places) {
        if (place >= 0) used.insert(wiring.resources[static_cast<std::size_t>(place)].key);
      }
    }
    for (auto& [name, tensor] : stored.by_name) {
      if (!tensor.loaded->is_state && !used.count(name)) tensor.resource = nullptr;
    }
  }

 private:
  using Use = Wiring::Use;

  static constexpr std::size_t kMostPlans = 32;             // of each method
  static constexpr std::uint64_t kPackingBytes = 64 << 20;  // of temporaries at a time

  Context& context_;
  std::vector<std::list<KeptPlan>> plans_;  // of each method, the latest first
  std::map<std::pair<Use, std::string>, Held> shared_;

  void unbind() {
    for (std::list<KeptPlan>& kept : plans_) {
      for (KeptPlan& each : kept) each.bound = {};
    }
  }

  static Capacity capacity_of(const MethodPlan& plan, std::size_t place) {
    const Wiring::Resource& resource = plan.wiring->resources[place];
    return {plan.rooms[place].bytes, plan.rooms[place].extent, resource.dtype, resource.dimensions};
  }

  static std::vector<Held> pick(const std::vector<Held>& resources,
                                const std::vector<std::int64_t>& places) {
    std::vector<Held> picked;
    for (const std::int64_t place : places)
      picked.push_back(place < 0 ? nullptr : resources[static_cast<std::size_t>(place)]);
    return picked;
  }

  static void add(std::vector<Command>& commands, const MethodPlan& plan,
                  const std::vector<Wiring::Command>& wired, const std::vector<Held>& resources) {
    for (const Wiring::Command& each : wired) {
      commands.push_back({&plan.steps[each.step], pick(resources, each.bindings), each.barrier});
    }
  }

  // Binds the first of a method's plans.
  Outcome bind(std::list<KeptPlan>& kept) {
    const MethodPlan& plan = kept.front().plan;
    const Wiring& wiring = *plan.wiring;
    std::vector<Held> resources(wiring.resources.size());
    BoundPlan bound;
    for (std::size_t i = 0; i < resources.size(); ++i) {
      const Wiring::Resource& wanted = wiring.resources[i];
      if (wanted.use == Use::temporary) continue;
      Held& held = wanted.use == Use::stored ? stored.by_name[wanted.key].resource
                                             : shared_[{wanted.use, wanted.key}];
      if (wanted.use == Use::work || wanted.use == Use::faults)
        SHADERLOOM_TRY(grow(held, capacity_of(plan, i)));
      resources[i] = held;
      if (wanted.use != Use::faults) continue;
      bound.flags.push_back({held, {}});
      for (const std::string& message : wanted.messages)
        bound.flags.back().messages.push_back(wanted.op + ": " + message);
    }
    SHADERLOOM_TRY(pack(plan, resources, bound.flags));

    std::vector<Command> commands;
    add(commands, plan, wiring.commands, resources);
    std::vector<std::shared_ptr<Bindings>> others;
    for (const KeptPlan& each : kept) {
      if (each.bound.program && !has(others, each.bound.program->bindings))
        others.push_back(each.bound.program->bindings);
    }
    bound.program = std::make_shared<Program>(context_.device);
    SHADERLOOM_TRY(bound.program->create(context_, std::move(commands), others));
    bound.inputs = pick(resources, wiring.inputs);
    bound.uploads = pick(resources, wiring.uploads);
    bound.outputs = pick(resources, wiring.outputs);
    kept.front().bound = std::move(bound);
    return {};
  }

  // A physical resize. What has grown once may grow again, so it takes half as much again.
  Outcome grow(Held& held, Capacity needed) {
    if (held && held->capacity.holds(needed)) return {};
    if (held) {
      const Device& limits = context_.device->adapter->info;
      const auto ahead = [](std::uint64_t had, std::uint64_t wanted, std::int64_t most) {
        return wanted <= had ? had
                             : (std::max)(wanted, (std::min)(had + had / 2,
                                                             static_cast<std::uint64_t>(most)));
      };
      Capacity roomy = needed;
      roomy.bytes = ahead(held->capacity.bytes, needed.bytes, limits.max_binding_bytes);
      const std::int64_t longest =
          needed.dimensions == 2 ? limits.max_texture_extent_2d : limits.max_texture_extent;
      for (std::size_t axis = 0; axis < 3; ++axis) {
        roomy.extent[axis] = static_cast<std::uint32_t>(
            ahead(held->capacity.extent[axis], needed.extent[axis], longest));
      }
      // It holds nothing between runs, so it can go first.
      unbind();
      held = nullptr;
      if (context_.allocate(roomy).into(held)) return {};
    }
    return context_.allocate(needed).into(held);
  }

  // Makes the prepacked weights that are not at hand yet.
  Outcome pack(const MethodPlan& plan, std::vector<Held>& resources,
               const std::vector<Flags>& flags) {
    const Wiring& wiring = *plan.wiring;
    for (auto next = wiring.packs.begin(); next != wiring.packs.end();) {
      std::vector<Command> commands;
      std::vector<std::size_t> made;
      for (std::uint64_t bytes = 0; next != wiring.packs.end() && bytes < kPackingBytes; ++next) {
        if (resources[next->resource]) continue;
        for (const Wiring::Command& command : next->commands) {
          for (const std::int64_t bound : command.bindings) {
            const auto place = static_cast<std::size_t>(bound);
            if (bound < 0 || resources[place]) continue;
            SHADERLOOM_TRY(context_.allocate(capacity_of(plan, place)).into(resources[place]));
            if (wiring.resources[place].use == Use::temporary)
              bytes += capacity_of(plan, place).total_bytes();
            made.push_back(place);
          }
        }
        add(commands, plan, next->commands, resources);
      }
      if (!commands.empty()) SHADERLOOM_TRY(run_once(context_, std::move(commands), flags));
      for (const std::size_t place : made) {
        const Wiring::Resource& resource = wiring.resources[place];
        if (resource.use == Use::packed) shared_[{Use::packed, resource.key}] = resources[place];
        if (resource.use == Use::temporary) resources[place] = nullptr;
      }
    }
    return {};
  }
};

}  // namespace vulkan
}  // namespace v1
}  // namespace shaderloom

#endif
