// The collection loop: observe, act, step, for any environments and any policy on any device.
#pragma once

#include <cstdint>
#include <exception>
#include <vector>

#include "drivers/progress.h"
#include "interfaces/environment.h"
#include "kernels/moments.h"

namespace rltools_py::drivers {

// The two sides of the loop. Unlike the interfaces of shapes, these may throw.
template <class T>
class Actor {
public:
    // The arrays are the lane's own, with a row for each agent. `actions` comes in holding noise.
    virtual void act(const Lane& lane, const T* observations, const uint8_t* reset, T* outputs,
                     T* actions) = 0;

protected:
    ~Actor() = default;
};

template <class T>
class World {
public:
    virtual void reset(const Observed<T>& observed) = 0;
    // The arrays are those of all the environments. `valid` comes in set, and is cleared for one
    // that the step only resets.
    virtual void step(const Lane& lane, const T* actions, const Step<T>& step, uint8_t* valid) = 0;

protected:
    ~World() = default;
};

// Each width is that of one environment, with all its agents.
struct Sizes {
    size_t steps, environments, agents, observation, privileged, output, action;
};

template <class T>
struct RolloutMemory {
    // [steps, environments, ...]; the first three have one step more.
    T* raw_observations;  // the same memory as `observations` if nothing normalizes them
    T *observations, *privileged;
    T *final_observations, *final_privileged;
    T *outputs, *actions, *rewards, *terminated, *truncated, *reset;
    uint8_t* valid;
    // [environments, ...]: where the last call stopped.
    T *next_observations, *next_privileged;
    double* running_returns;
    int64_t* running_lengths;
};

struct Episode {
    double total_reward;
    int64_t length;
    size_t last_step;
};

template <class T>
class Collector {
public:
    struct Task {
        World<T>& world;
        Actor<T>& actor;
        const kernels::ColumnMap* normalizer;
        // Each runs the whole loop on a thread of its own, so world and actor must allow that many.
        size_t lanes;
        double work_per_step;
    };

    Collector(const Sizes& sizes, const RolloutMemory<T>& memory)
        : sizes(sizes), memory(memory), starting_(sizes.environments * sizes.agents) {}

    // Returns the episodes that ended. Unless it may `resume`, it starts new ones.
    std::vector<Episode> collect(const Task& task, bool resume, Progress& progress);

    const Sizes sizes;
    const RolloutMemory<T> memory;
    size_t failed_step = 0;  // if the last call threw

private:
    // How far a lane has come.
    struct alignas(64) Run : Lane {
        size_t step = 0;
        std::vector<Episode> ended = {};
        std::exception_ptr error = nullptr;
    };

    void start(const Task& task, bool resume);
    void take_step(const Task& task, Run& run);
    void close_step(const Task& task, Run& run, const Step<T>& step) const;
    void observe(const Task& task, const Lane& lane, size_t step) const;
    void require_finite(const Run& run, const char* what, const T* rows, size_t width) const;

    std::vector<uint8_t> starting_;
};

}  // namespace rltools_py::drivers
