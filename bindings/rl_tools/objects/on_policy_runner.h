// Holds rl-tools' OnPolicyRunner, with its environments, its actor and its dataset.
#pragma once

#include "rl_tools/objects/inputs.h"
#include "rl_tools/pendulum.h"
#include "rl_tools/zoo.h"

#include <rl_tools/rl/environments/batch/operations_generic.h>

namespace rltools_py::components::objects {

namespace collecting = rlt::rl::components::on_policy_runner;

// What rl-tools' runner asks of an actor, for any network: it has a row for each agent.
template <class T, class Network, Index ROWS, Index OBSERVED, Index ACTED, class... Branches>
struct Actor {
    Network network;
    struct {
        Tensor<T, ACTED> parameters;
    } log_std;
    Inputs<T, rlt::tensor::Shape<Index, ROWS, OBSERVED>, Branches...> inputs;
    Tensor<T, ROWS, ACTED> means;

    friend Actor& get_last_layer(Actor& actor) { return actor; }

    template <class State, class Mode>
    friend void reset(Device<>& device, Actor& actor, State& state, ActionNoise& noise,
                      const Mode& mode) {
        rlt::reset(device, actor.network, state, noise, mode);
    }

    template <class Observations, class State, class Means, class Buffer, class Mode>
    friend void evaluate_step(Device<>& device, Actor& actor, Observations& observations,
                              State& state, Means& means, Buffer& buffer, ActionNoise& noise,
                              const Mode&) {
        // Otherwise a GRU would forget its state at the end of each of the network's sequences.
        const rlt::Mode<rlt::nn::layers::gru::NoAutoResetMode<rlt::mode::Rollout<>>> mode;
        rlt::evaluate_step(device, actor.network, actor.inputs.from(observations._data), state,
                           actor.means, buffer, noise, mode);
        auto by_environment = tensor_on<typename Means::SPEC::SHAPE>(actor.means._data);
        rlt::copy(device, device, by_environment, means);
    }
};

template <class Runner, Index STEPS, class Network, class... Branches>
class OnPolicyRunner {
    using Self = OnPolicyRunner;
    using Spec = typename Runner::SPEC;
    using T = typename Spec::T;
    using Batch = typename Spec::BATCH_ENVIRONMENT;
    using Dataset = collecting::Dataset<collecting::DatasetSpecification<Spec, STEPS>>;
    static constexpr Index COUNT = Batch::INSTANCES, AGENTS = Batch::N_AGENTS;

    // The environments may own memory, which their own `free` gives back.
    struct Environments {
        Device<> device;
        Batch batch;

        Environments() { malloc(device, batch); }
        Environments(const Environments&) = delete;
        ~Environments() { free(device, batch); }
    };

    // rl-tools' `collect` calls this `interlude` between two steps. It adds our checks to its own.
    struct Acting {
        Self& self;
        ObjectCall& call;

        void act(Index step) { self.act(call, step); }

        friend void interlude(Device<>&, Dataset&, Runner&, collecting::Buffer<Spec>&,
                              Acting& acting, Random&, Index step) {
            acting.act(step);
        }
    };

public:
    explicit OnPolicyRunner(uint64_t seed) : random_{Random::seeded(seed)} {
        malloc(allocator_, runner_);
        malloc(state_allocator_, runner_.policy_state);  // again, to know which memory is its own
        malloc(allocator_, dataset_);
        malloc(allocator_, buffer_);
        malloc(allocator_, actor_.network);
        malloc(allocator_, actor_.log_std.parameters);
        malloc(allocator_, actor_.means);
        malloc(allocator_, actor_buffer_);
        for_each_parameter(actor_.network, [&](auto& each) {
            step_work_ += double(COUNT * AGENTS) * decltype(each.parameters)::SPEC::SIZE;
        });
        init(device_, environments_.batch);
        init(device_, runner_, environments_.batch, random_);
    }

    void describe(const Fields& fields) {
        fields.add_object("self", &runner_);
        fields.add_object("dataset", &dataset_);
        fields.add("all_observations", dataset_.all_observations);
        fields.add("all_observations_privileged", dataset_.all_observations_privileged);
        fields.add("scalar_data", dataset_.scalar_data);
        fields.add("actions_mean", dataset_.actions_mean);
        fields.add("actions", dataset_.actions);
        fields.add("action_log_probs", dataset_.action_log_probs);
        fields.add("rewards", dataset_.rewards);
        fields.add("terminated", dataset_.terminated);
        fields.add("truncated", dataset_.truncated);
        fields.add("all_reset", dataset_.all_reset);
        fields.add("reset", dataset_.reset);
        fields.add("all_values", dataset_.all_values);
        fields.add("values", dataset_.values);
        fields.add("advantages", dataset_.advantages);
        fields.add("target_values", dataset_.target_values);
        fields.add("bootstrap_values", dataset_.bootstrap_values);

        fields.add("episode_step", runner_.episode_step);
        fields.add("is_reset", runner_.reset);
        fields.add_items("states", runner_.states._data, COUNT);
        fields.add_items("env_parameters", runner_.env_parameters._data, COUNT);
        fields.add_items("instances", environments_.batch.environments._data, COUNT);
        fields.add_items("generator", &random_);
        for (const Allocations::Block& block : state_allocator_.blocks)
            fields.add_numbers("policy_state", static_cast<uint8_t*>(block.data), block.bytes);
        fields.add("log_std", actor_.log_std.parameters);
        for_each_parameter(actor_.network,
                           [&](auto& each) { fields.add("value", each.parameters); });
    }

    static const ObjectFunction* method(std::string_view name) {
        if (name == "collect") return bound<Self, &Self::collect>();
        if (name == "prologue") return bound<Self, &Self::prologue>();
        if (name == "epilogue") return bound<Self, &Self::epilogue>();
        return nullptr;
    }

private:
    void repair_states() {
        for (Index i = 0; i < COUNT; i++)
            Repair<typename Batch::ENVIRONMENT>::state(runner_.states._data[i]);
    }

    // An environment may never return from a step with other actions.
    void require_finite_actions() const {
        for (Index i = 0; i < COUNT * Batch::ACTION_DIM; i++) {
            if (!std::isfinite(buffer_.actions._data[i]))
                throw Failure{"an action is NaN or infinite, expected finite numbers"};
        }
    }

    void act(ObjectCall& call, Index step) {
        if (!call.advance(call.context, step_work_)) throw Interrupted{};
        rlt::interlude(device_, dataset_, runner_, buffer_, actor_, actor_buffer_, noise_, step);
        require_finite_actions();
    }

    [[gnu::flatten]] void collect(ObjectCall& call) {
        repair_states();
        Acting acting{*this, call};
        collecting::NoValueEvaluation no_values;
        rlt::collect(device_, dataset_, runner_, buffer_, environments_.batch, acting, no_values,
                     random_, rlt::Mode<rlt::mode::on_policy_runner::ActorOnly<>>{});
    }

    void prologue(ObjectCall&) {
        repair_states();
        rlt::prologue(device_, dataset_, runner_, environments_.batch, random_);
    }

    // epilogue(step) draws actions round the means that the dataset has, and takes that step.
    void epilogue(ObjectCall& call) {
        const Index step = *static_cast<const uint64_t*>(call.arguments[1]);
        if (step >= STEPS) throw Failure{"the step is outside the dataset"};
        const auto log_std = rlt::matrix_view(device_, actor_.log_std.parameters);
        rlt::sample_actions(device_, dataset_, log_std, buffer_.actions, step, noise_);
        require_finite_actions();
        rlt::epilogue(device_, dataset_, runner_, buffer_, environments_.batch, random_, step);
    }

    Allocator allocator_, state_allocator_;
    Device<> device_;
    Random random_;
    ActionNoise noise_{random_};
    Environments environments_;
    Runner runner_;
    Dataset dataset_;
    collecting::Buffer<Spec> buffer_;
    Actor<T, Network, COUNT * AGENTS, Batch::Observation::DIM / AGENTS, Batch::ACTION_DIM / AGENTS,
          Branches...>
        actor_;
    typename Network::template Buffer<> actor_buffer_;
    double step_work_ = 1000.0 * COUNT;
};

}  // namespace rltools_py::components::objects
