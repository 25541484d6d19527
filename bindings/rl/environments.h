// Environments as the collector sees them, and the native ones.
#pragma once

#include <new>
#include <stdexcept>
#include <string>
#include <vector>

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
    // A lane has a multiple of this many rows.
    virtual size_t tile_rows() const { return TILE_ENVIRONMENTS; }

protected:
    ~Environments() = default;
};

class NativeEnvironments : public Environments {
public:
    // With `choices`, each number of an action is one of that many whole ones.
    NativeEnvironments(const EnvironmentType& type, size_t count, size_t step_limit,
                       std::vector<size_t> choices, bool is_thread_safe)
        : info(type.info()),
          count(count),
          instances(type.create(count, step_limit, choices.empty() ? 0 : choices[0])),
          choices_(std::move(choices)),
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
        pool::spread(lanes, tiles().count(), [&](size_t index, size_t first, size_t end) {
            errors[index] = instances->step(tiles().lane(index, first, end), actions, step);
        });
        for (size_t i = 0; i < lanes; i++) check(errors[i]);
    }

    size_t open_lanes(double work) override {
        const size_t wanted = is_thread_safe_ ? pool::parts_for(tiles().count(), work) : 1;
        return wanted == 1 ? 1 : instances->open_lanes(wanted);
    }

    // A step of all, for their owner. After an error about a user's numbers, they need a reset.
    void step_all(const char* call, const void* actions, const Step& results) {
        if (!has_started)
            throw std::invalid_argument(std::string(call) +
                                        ": no episode has started: call reset first.");
        with_float(info.dtype, [&](auto zero) {
            check_actions(call, static_cast<const decltype(zero)*>(actions));
        });
        try {
            step({0, 0, count}, actions, results, nullptr);
        } catch (const StepError&) {
            has_started = false;
            throw;
        }
    }

    double work() const override { return double(count) * info.step_work; }
    size_t tile_rows() const override { return TILE_ENVIRONMENTS * info.columns; }

    const EnvironmentInfo info;
    const size_t count;
    Instances* const instances;
    bool has_started = false;  // whether its owner may step it: a runner keeps track by itself

private:
    Tiles tiles() const { return {count, tile_rows()}; }

    template <class T>
    void check_actions(const char* call, const T* actions) const {
        const size_t width = info.action_dim, size = count * width;
        const auto refuse = [&](size_t at, const std::string& expected) {
            throw std::invalid_argument(std::string(call) + ": actions holds " +
                                        std::to_string(actions[at]) + " for environment " +
                                        std::to_string(at / width / info.columns) + ", expected " +
                                        expected + ".");
        };
        if (const size_t bad = Arrays<T>::find_beyond(actions, size); bad != size)
            refuse(bad, "finite numbers");
        for (size_t k = 0; k < choices_.size(); k++) {
            const T last = T(choices_[k] - 1);
            for (size_t at = k; at < size; at += width) {
                if (actions[at] < 0 || actions[at] > last || actions[at] != T(int64_t(actions[at])))
                    refuse(at, "whole numbers from 0 to " + std::to_string(choices_[k] - 1));
            }
        }
    }

    void check(const char* error) const {
        if (error && info.is_traced) throw StepError(error);
        if (error) throw std::runtime_error(std::string("The environment failed: ") + error);
    }

    std::vector<size_t> choices_;
    bool is_thread_safe_;
};

}  // namespace rltools_py::rl
