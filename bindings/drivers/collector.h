// The collection loop: observe, act, step, for any environments and any policy on any device.
#pragma once

#include <cstdint>
#include <vector>

#include "drivers/progress.h"
#include "interfaces/environment.h"
#include "kernels/moments.h"

namespace rltools_py::drivers {

// The two sides of the loop. Unlike the interfaces of shapes, these may throw.
template <class T>
class Actor {
public:
    // One row for each agent. `actions` comes in holding noise.
    virtual void act(size_t rows, const T* observations, const uint8_t* reset, T* outputs,
                     T* actions) = 0;

protected:
    ~Actor() = default;
};

template <class T>
class World {
public:
    virtual void reset(const Observed<T>& observed) = 0;
    // `valid` comes in set, and is cleared for an environment that the step only resets.
    virtual void step(const T* actions, const Step<T>& step, uint8_t* valid) = 0;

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
};

template <class T>
class Collector {
public:
    Collector(const Sizes& sizes, const RolloutMemory<T>& memory)
        : sizes(sizes), memory(memory), starting_(sizes.environments * sizes.agents) {}

    // Returns the episodes that ended. Unless it may `resume`, it starts new ones.
    std::vector<Episode> collect(bool resume, World<T>& world, Actor<T>& actor,
                                 const kernels::ColumnMap* normalizer, double work_per_step,
                                 Progress& progress);

    const Sizes sizes;
    const RolloutMemory<T> memory;
    size_t step_index = 0;  // of the step in progress

private:
    void require_finite(const char* what, const T* rows, size_t width) const;
    void observe(const kernels::ColumnMap* normalizer, size_t row) const;
    void close_step(const Step<T>& step, const kernels::ColumnMap* normalizer,
                    std::vector<Episode>& ended);

    std::vector<uint8_t> starting_;
};

}  // namespace rltools_py::drivers
