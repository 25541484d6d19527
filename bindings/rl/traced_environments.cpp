#include "rl/traced_environments.h"

#include <cstring>

#include "core/arrays.h"
#include "core/pool.h"
#include "core/random.h"
#include "program/executor.h"

namespace rltools_py::rl {
namespace {

using program::Executor;

ops::Type output_type(const program::Plan& plan, size_t index) {
    return plan.graph.type(plan.outputs[index]);
}

// T is the type of all but the states, which may be more precise.
template <class T>
class TracedInstances final : public Instances {
    // What one lane works with.
    struct alignas(64) LaneMemory {
        Executor reset, observe, step;
        Unstoppable unstoppable;
        Buffer<char> states, simulated;
        Buffer<T> actions, observations;
        Buffer<double> controls;
        Buffer<uint64_t> keys;
        std::vector<size_t> starting;
        std::string error;

        explicit LaneMemory(const TracedType& type)
            : reset(type.reset), observe(type.observe), step(type.step) {
            for (Executor* each : {&reset, &observe, &step}) each->prepare({1}, unstoppable);
        }
    };

public:
    TracedInstances(const TracedType& type, size_t count, size_t step_limit)
        : type_(type),
          info_(type.info()),
          state_(output_type(*type.reset, 0)),
          count_(count),
          step_limit_(step_limit),
          states_(checked_product(count, state_.row_bytes())),
          episode_steps_(count),
          generators_(count) {
        for (size_t i = 0; i < count; i++) {
            low_.insert(low_.end(), type.low.begin(), type.low.end());
            high_.insert(high_.end(), type.high.begin(), type.high.end());
        }
        add_lane();
    }

    void seed(uint64_t seed) noexcept override {
        auto seeds = Random::seeded(seed);
        for (Random& generator : generators_) generator = Random::seeded(seeds.next());
    }

    const char* reset(const Observed& observed) noexcept override {
        return attempt(*lanes_[0], [&](LaneMemory& own) {
            fit(own, count_);
            own.starting.resize(count_);
            for (size_t i = 0; i < count_; i++) own.starting[i] = i;
            start_episodes(own, static_cast<T*>(observed.observations));
        });
    }

    size_t open_lanes(size_t count) noexcept override try {
        // The physics has its own split, which few environments can use too.
        while (!type_.physics && lanes_.size() < count) add_lane();
        return std::min(count, lanes_.size());
    } catch (...) {
        return lanes_.size();
    }

    const char* step(const Lane& lane, const void* actions, const Step& step) noexcept override {
        return attempt(*lanes_[lane.index], [&](LaneMemory& own) {
            fit(own, lane.count);
            advance(own, lane, static_cast<const T*>(actions), step);
            end_episodes(own, lane, step);
            if (!own.starting.empty()) start_episodes(own, static_cast<T*>(step.next.observations));
        });
    }

    PartMemory memory(Part part) noexcept override {
        if (part == Part::STATES) return {states_.data(), state_.row_bytes(), true};
        if (part == Part::EPISODE_STEPS) return {episode_steps_.data(), sizeof(uint64_t), true};
        return {generators_.data(), part == Part::GENERATORS ? sizeof(Random) : 0, true};
    }

    void destroy() noexcept override { delete this; }

private:
    void add_lane() { lanes_.push_back(std::make_unique<LaneMemory>(type_)); }

    void fit(LaneMemory& own, size_t rows) const {
        own.states.reserve(rows * state_.row_bytes());
        own.actions.reserve(rows * info_.action_dim);
        own.observations.reserve(rows * info_.observation_dim);
        own.keys.reserve(rows);
    }

    template <class Work>
    static const char* attempt(LaneMemory& own, Work work) noexcept {
        try {
            work(own);
            return nullptr;
        } catch (const std::exception& error) {
            return (own.error = error.what()).c_str();
        }
    }

    char* state(size_t environment) { return states_.data() + environment * state_.row_bytes(); }

    // `environment` gives the one that a row belongs to.
    template <class Environment>
    static void require_finite(const std::string& function, const char* what, ops::Type type,
                               const void* rows, size_t count, Environment environment) {
        with_float(type.dtype, [&](auto zero) {
            const auto* numbers = static_cast<const decltype(zero)*>(rows);
            const size_t size = count * type.width;
            const size_t bad = Arrays<decltype(zero)>::find_beyond(numbers, size);
            if (bad == size) return;
            throw std::invalid_argument(function + " gave " + std::to_string(numbers[bad]) +
                                        " in the " + what + " of environment " +
                                        std::to_string(environment(bad / type.width)) +
                                        ", expected finite numbers.");
        });
    }

    // Calls simulate(slot, row) on all threads. Of several errors it throws the first row's.
    template <class Simulate, class Environment>
    void spread_physics(size_t rows, Simulate simulate, Environment environment) const {
        const Mujoco& physics = *type_.physics;
        const size_t parts =
            std::min(physics.usable_slots(),
                     pool::parts_for(rows, double(rows) * physics.settings.step_work));
        std::vector<std::string> errors(parts);
        pool::spread(parts, rows, [&](size_t slot, size_t first, size_t end) {
            for (size_t row = first; row < end && errors[slot].empty(); row++) {
                if (const std::string error = simulate(slot, row); !error.empty()) {
                    errors[slot] = "MuJoCo failed in environment " +
                                   std::to_string(environment(row)) + ": " + error;
                }
            }
        });
        for (const std::string& error : errors) {
            if (!error.empty()) throw std::invalid_argument(error);
        }
    }

    void advance(LaneMemory& own, const Lane& lane, const T* given, const Step& step) {
        const size_t first = lane.first, rows = lane.count, width = info_.action_dim;
        const auto environment = [&](size_t row) { return first + row; };
        const T *from = given + first * width, *low = low_.data(), *high = high_.data();
        T* __restrict to = own.actions.data();
        for (size_t i = 0; i < rows * width; i++)
            to[i] = std::min(std::max(from[i], low[i]), high[i]);
        for (size_t i = 0; type_.step_draws && i < rows; i++)
            own.keys[i] = generators_[first + i].next();
        if (type_.physics) {
            own.simulated.reserve(rows * state_.row_bytes());
            own.controls.reserve(rows * width);
            std::copy_n(own.actions.data(), rows * width, own.controls.data());
            const auto simulate = [&](size_t slot, size_t row) {
                return type_.physics->step(
                    slot, reinterpret_cast<const double*>(state(first + row)),
                    own.controls.data() + row * width,
                    reinterpret_cast<double*>(own.simulated.data()) + row * state_.width);
            };
            spread_physics(rows, simulate, environment);
        }
        T* rewards = static_cast<T*>(step.rewards) + first;
        T* observations = static_cast<T*>(step.next.observations) + first * info_.observation_dim;
        own.step.run_prepared(
            {state(first), own.actions.data(), own.keys.data(), own.simulated.data()},
            {own.states.data(), rewards, static_cast<T*>(step.terminated) + first, observations},
            {rows}, own.unstoppable);
        const program::Plan& plan = *type_.step;
        require_finite(type_.step_name, "state", state_, own.states.data(), rows, environment);
        require_finite(type_.reward_name, "reward", output_type(plan, 1), rewards, rows,
                       environment);
        require_finite(type_.observe_name, "observation", output_type(plan, 3), observations, rows,
                       environment);
        std::memcpy(state(first), own.states.data(), rows * state_.row_bytes());
    }

    void end_episodes(LaneMemory& own, const Lane& lane, const Step& step) {
        const size_t width = info_.observation_dim;
        const uint64_t limit = step_limit_ ? step_limit_ : UINT64_MAX;
        const T* terminated = static_cast<T*>(step.terminated);
        T* truncated = static_cast<T*>(step.truncated);
        uint64_t* __restrict ages = episode_steps_.data();
        const size_t end = lane.first + lane.count;
        size_t left = 0;
        for (size_t i = lane.first; i < end; i++) {  // with no branch, so that it runs on vectors
            truncated[i] = ++ages[i] >= limit ? 1 - terminated[i] : 0;
            left += terminated[i] + truncated[i] != 0;
        }
        own.starting.resize(left);
        for (size_t i = lane.first, found = 0; found < left; i++) {  // nor is one mispredicted
            own.starting[found] = i;
            found += terminated[i] + truncated[i] != 0;
        }
        for (const size_t i : own.starting) {
            std::copy_n(static_cast<T*>(step.next.observations) + i * width, width,
                        static_cast<T*>(step.final.observations) + i * width);
        }
    }

    // Of those in `starting`, side by side. `observations` are those of all.
    void start_episodes(LaneMemory& own, T* observations) {
        const size_t rows = own.starting.size(), width = info_.observation_dim;
        const auto environment = [&](size_t row) { return own.starting[row]; };
        for (size_t i = 0; i < rows; i++) own.keys[i] = generators_[own.starting[i]].next();
        own.reset.run_prepared({own.keys.data()}, {own.states.data()}, {rows}, own.unstoppable);
        require_finite(type_.reset_name, "state", state_, own.states.data(), rows, environment);
        if (type_.physics) {
            double* states = reinterpret_cast<double*>(own.states.data());
            const auto simulate = [&](size_t slot, size_t row) {
                return type_.physics->start(slot, states + row * state_.width);
            };
            spread_physics(rows, simulate, environment);
        }
        own.observe.run_prepared({own.states.data()}, {own.observations.data()}, {rows},
                                 own.unstoppable);
        require_finite(type_.observe_name, "observation", output_type(*type_.observe, 0),
                       own.observations.data(), rows, environment);
        for (size_t i = 0; i < rows; i++) {
            const size_t to = own.starting[i];
            std::memcpy(state(to), own.states.data() + i * state_.row_bytes(), state_.row_bytes());
            std::copy_n(own.observations.data() + i * width, width, observations + to * width);
            episode_steps_[to] = 0;
        }
    }

    const TracedType type_;
    const EnvironmentInfo info_;
    const ops::Type state_;
    const size_t count_, step_limit_;
    std::vector<T> low_, high_;  // for every environment, so that one loop clips all
    Buffer<char> states_;
    std::vector<uint64_t> episode_steps_;
    std::vector<Random> generators_;
    std::vector<std::unique_ptr<LaneMemory>> lanes_;
};

}  // namespace

EnvironmentInfo TracedType::info() const noexcept {
    const ops::Type observation = output_type(*observe, 0);
    const double work =
        step->work({2}) - step->work({1}) + (physics ? physics->settings.step_work : 0);
    return {observation.dtype,
            observation.width,
            0,
            low.size(),
            1,
            0,
            3 * output_type(*reset, 0).row_bytes() + 64,
            work,
            true};
}

Instances* TracedType::create(size_t count, size_t step_limit, size_t) const noexcept try {
    return with_float(info().dtype, [&](auto zero) -> Instances* {
        return new TracedInstances<decltype(zero)>(*this, count, step_limit);
    });
} catch (...) {
    return nullptr;
}

}  // namespace rltools_py::rl
