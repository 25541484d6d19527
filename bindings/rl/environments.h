// Environments as the collector sees them, and the native ones.
#pragma once

#include <new>
#include <stdexcept>
#include <string>

#include "core/arrays.h"
#include "core/pool.h"
#include "core/progress.h"
#include "rl/environment.h"

namespace rltools_py::rl {

// A number that is not finite, or a simulation that failed. Its text says where.
struct StepError : std::invalid_argument {
    using std::invalid_argument::invalid_argument;
};

// Unlike Instances, which may lie in another library, these may throw.
class Environments {
public:
    virtual void reset(const Observed& observed) = 0;
    // The arrays are those of all the environments. `valid` comes in set, and is cleared for one
    // that the step only resets.
    virtual void step(const Lane& lane, const void* actions, const Step& step, uint8_t* valid) = 0;
    // Readies as many lanes as that much work is worth; returns their number.
    virtual size_t open_lanes(double /* work */) { return 1; }
    // Of a step of all.
    virtual double work() const { return 0; }

protected:
    ~Environments() = default;
};

class NativeEnvironments : public Environments {
public:
    NativeEnvironments(const EnvironmentType& type, size_t count, size_t step_limit, size_t choices,
                       bool is_thread_safe)
        : info(type.info()),
          count(count),
          instances(type.create(count, step_limit, choices)),
          is_thread_safe_(is_thread_safe) {
        if (!instances) throw std::bad_alloc();
    }
    NativeEnvironments(const NativeEnvironments&) = delete;
    virtual ~NativeEnvironments() { instances->destroy(); }

    void reset(const Observed& observed) override { check(instances->reset(observed)); }

    void step(const Lane& lane, const void* actions, const Step& step, uint8_t*) override {
        const size_t lanes = lane.count < count ? 1 : open_lanes(work());
        if (lanes == 1) return check(instances->step(lane, actions, step));
        const char* errors[pool::MAX_THREADS];
        std::fill_n(errors, lanes, nullptr);
        pool::spread(lanes, Lane::tiles(count), [&](size_t index, size_t first, size_t end) {
            errors[index] = instances->step(Lane::of(count, index, first, end), actions, step);
        });
        for (size_t i = 0; i < lanes; i++) check(errors[i]);
    }

    size_t open_lanes(double work) override {
        const size_t wanted = is_thread_safe_ ? pool::parts_for(Lane::tiles(count), work) : 1;
        return wanted == 1 ? 1 : instances->open_lanes(wanted);
    }

    // A step of all, for their owner. After an error about a user's numbers, they need a reset.
    void step_all(const char* call, const void* actions, const Step& results) {
        if (!has_started)
            throw std::invalid_argument(std::string(call) +
                                        ": no episode has started: call reset first.");
        with_float(info.dtype, [&](auto zero) {
            const auto* numbers = static_cast<const decltype(zero)*>(actions);
            const size_t size = count * info.action_dim;
            const size_t bad = Arrays<decltype(zero)>::find_beyond(numbers, size);
            if (bad == size) return;
            throw std::invalid_argument(std::string(call) + ": actions holds " +
                                        std::to_string(numbers[bad]) + " for environment " +
                                        std::to_string(bad / info.action_dim) +
                                        ", expected finite numbers.");
        });
        try {
            step({0, 0, count}, actions, results, nullptr);
        } catch (const StepError&) {
            has_started = false;
            throw;
        }
    }

    double work() const override { return double(count) * info.step_work; }

    const EnvironmentInfo info;
    const size_t count;
    Instances* const instances;
    bool has_started = false;  // whether its owner may step it: a runner keeps track by itself

private:
    void check(const char* error) const {
        if (error && info.is_traced) throw StepError(error);
        if (error) throw std::runtime_error(std::string("The environment failed: ") + error);
    }

    bool is_thread_safe_;
};

}  // namespace rltools_py::rl
