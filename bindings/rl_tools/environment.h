// The Instances interface on rl-tools' on-policy runner. The runner's sizes are template
// arguments, so it is built for one step of one tile, and moved over the environments.
#pragma once

#include <algorithm>
#include <cstdio>
#include <exception>
#include <memory>
#include <vector>

#include "rl_tools/environment_tile.h"

namespace rltools_py::components {

// A loaded state may be any bytes. An environment that cannot step from those specializes this.
template <class Env>
struct Repair {
    RLTOOLS_PY_EVERYWHERE static void state(typename Env::State&) {}
};

template <class Env>
class RlToolsEnvironments final : public rl::Instances {
    using T = typename Env::T;
    using Spec = rlt::rl::components::on_policy_runner::Specification<
        Types<T>, Tile<Env>, NoContext, typename Env::Observation,
        typename Env::ObservationPrivileged, T, T, 0, false, true, false>;
    using Runner = rlt::rl::components::OnPolicyRunner<Spec>;
    using Dataset = rlt::rl::components::on_policy_runner::Dataset<
        rlt::rl::components::on_policy_runner::DatasetSpecification<Spec, 1, false>>;

    static constexpr Index TILE = TILE_ENVIRONMENTS;
    static constexpr Index OBSERVED = Env::Observation::DIM;
    static constexpr Index PRIVILEGED = Tile<Env>::ASYMMETRIC ? Env::ObservationPrivileged::DIM : 0;

    // One tile's step, before it is copied out. Each lane has its own.
    struct alignas(64) Staging {
        TileDevice device;
        char error[256];
        Dataset dataset;
        typename Env::State next_states[TILE];
        T actions[TILE * Env::ACTION_DIM], rewards[TILE];
        bool terminated[TILE], ended[TILE];
    };

public:
    static constexpr rl::EnvironmentInfo INFO{
        std::is_same_v<T, float> ? Dtype::FLOAT32 : Dtype::FLOAT64,
        OBSERVED,
        PRIVILEGED,
        Env::ACTION_DIM,
        Env::N_AGENTS,
        Env::EPISODE_STEP_LIMIT,
        sizeof(Env) + sizeof(typename Env::Parameters) + sizeof(typename Env::State) + 40};

    RlToolsEnvironments(Index count, Index step_limit, Index choices)
        : count_(count), low_(choices ? 0 : -1), high_(choices ? T(choices - 1) : 1) {
        device_.step_limit = step_limit;
        add_lane();
        for (Index i = 0; i < count; i++) {
            malloc(device_, instances_[i]);
            init(device_, instances_[i]);
        }
    }

    void seed(uint64_t seed) noexcept override {
        auto seeds = Random::seeded(seed);
        for (Index i = 0; i < count_; i++) generators_[i] = Random::seeded(seeds.next());
    }

    const char* reset(const rl::Observed& observed) noexcept override {
        Staging& staging = *lanes_[0];
        return for_each_tile({0, 0, count_}, [&](Index first, Tile<Env>& tile, Runner& runner) {
            NoContext rng;
            rlt::init(staging.device, runner, tile, rng);
            rlt::prologue(staging.device, staging.dataset, runner, tile, rng);
            copy_observed(staging.dataset, 0, tile.count, from(observed, first));
        });
    }

    size_t open_lanes(size_t count) noexcept override try {
        while (lanes_.size() < count) add_lane();
        return count;
    } catch (...) {
        return lanes_.size();
    }

    const char* step(const rl::Lane& lane, const void* given,
                     const rl::Step& step) noexcept override {
        const T* actions = static_cast<const T*>(given);
        Staging& staging = *lanes_[lane.index];
        return for_each_tile(lane, [&](Index first, Tile<Env>& tile, Runner& runner) {
            for (Index i = 0; i < tile.count * Env::ACTION_DIM; i++) {
                const T action = actions[first * Env::ACTION_DIM + i];
                staging.actions[i] = std::min(std::max(action, low_), high_);
            }
            for (Index i = 0; i < tile.count; i++) Repair<Env>::state(states_[first + i]);
            rlt::rl::components::on_policy_runner::Buffer<Spec> buffer;
            buffer.next_states._data = staging.next_states;
            buffer.actions._data = staging.actions;
            buffer.rewards._data = staging.rewards;
            buffer.terminated._data = staging.terminated;
            tile.final = from(step.final, first);
            NoContext rng;
            rlt::epilogue(staging.device, staging.dataset, runner, buffer, tile, rng, 0);
            copy_observed(staging.dataset, 1, tile.count, from(step.next, first));
            for (Index i = 0; i < tile.count; i++) {
                const bool terminated = rlt::get(staging.dataset.terminated, i, 0);
                static_cast<T*>(step.rewards)[first + i] = rlt::get(staging.dataset.rewards, i, 0);
                static_cast<T*>(step.terminated)[first + i] = terminated;
                // rl-tools' `truncated` is any end; Gymnasium's is one without termination.
                static_cast<T*>(step.truncated)[first + i] = staging.ended[i] & !terminated;
            }
        });
    }

    rl::PartMemory memory(rl::Part part) noexcept override {
        const auto of = [](auto& items) {
            using Item = std::decay_t<decltype(items[0])>;
            return rl::PartMemory{items.get(), std::is_empty_v<Item> ? 0 : sizeof(Item),
                                  std::is_trivially_copyable_v<Item>};
        };
        const rl::PartMemory parts[] = {of(states_), of(parameters_), of(instances_),
                                        of(episode_steps_), of(generators_)};
        return parts[static_cast<int>(part)];
    }

    void destroy() noexcept override {
        for (Index i = 0; i < count_; i++) free(device_, instances_[i]);
        delete this;
    }

private:
    void add_lane() {
        auto staging = std::make_unique<Staging>();
        staging->device.step_limit = device_.step_limit;
        malloc(device_, staging->dataset);
        lanes_.push_back(std::move(staging));
    }

    template <class Function>
    const char* for_each_tile(const rl::Lane& lane, Function function) noexcept {
        Staging& staging = *lanes_[lane.index];
        try {
            for (Index first = lane.first; first < lane.first + lane.count; first += TILE) {
                staging.device.count = std::min(TILE, count_ - first);
                Tile<Env> tile{staging.device.count, &instances_[first], &generators_[first], {}};
                Runner runner;
                runner.env_parameters._data = &parameters_[first];
                runner.states._data = &states_[first];
                runner.episode_step._data = &episode_steps_[first];
                runner.reset._data = staging.ended;
                function(first, tile, runner);
                for (Index i = 0; i < tile.count; i++) Repair<Env>::state(states_[first + i]);
            }
            return nullptr;
        } catch (const Failure& failure) {
            return failure.message;
        } catch (const std::exception& error) {
            std::snprintf(staging.error, sizeof(staging.error), "%s", error.what());
            return staging.error;
        } catch (...) {
            return "it threw a C++ exception";
        }
    }

    static Observed<T> from(const rl::Observed& all, Index first) {
        return {static_cast<T*>(all.observations) + first * OBSERVED,
                PRIVILEGED ? static_cast<T*>(all.privileged) + first * PRIVILEGED : nullptr};
    }

    static void copy_observed(const Dataset& dataset, Index row, Index count,
                              const Observed<T>& to) {
        std::copy_n(dataset.all_observations._data + row * TILE * OBSERVED, count * OBSERVED,
                    to.observations);
        std::copy_n(dataset.all_observations_privileged._data + row * TILE * PRIVILEGED,
                    count * PRIVILEGED, to.privileged);
    }

    // Whole tiles, since rl-tools copies whole tiles.
    template <class Item>
    std::unique_ptr<Item[]> allocate() const {
        return std::make_unique<Item[]>((count_ + TILE - 1) / TILE * TILE);
    }

    Index count_;
    T low_, high_;  // of the actions
    TileDevice device_;
    std::vector<std::unique_ptr<Staging>> lanes_;
    std::unique_ptr<Env[]> instances_ = allocate<Env>();
    std::unique_ptr<typename Env::Parameters[]> parameters_ = allocate<typename Env::Parameters>();
    std::unique_ptr<typename Env::State[]> states_ = allocate<typename Env::State>();
    std::unique_ptr<Index[]> episode_steps_ = allocate<Index>();
    std::unique_ptr<Random[]> generators_ = allocate<Random>();
};

template <class Env>
class Environment final : public rl::EnvironmentType {
public:
    using Interface = rl::EnvironmentType;

    rl::EnvironmentInfo info() const noexcept override { return RlToolsEnvironments<Env>::INFO; }

    rl::Instances* create(size_t count, size_t step_limit, size_t choices) const noexcept override {
        try {
            return new RlToolsEnvironments<Env>(count, step_limit, choices);
        } catch (...) {
            return nullptr;
        }
    }
};

}  // namespace rltools_py::components
