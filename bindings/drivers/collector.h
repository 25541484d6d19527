// The collection loop: observe, act, step, for any environments and any policy.
#pragma once

#include <cstdint>
#include <vector>

#include "drivers/buffer.h"
#include "drivers/progress.h"
#include "interfaces/environment.h"
#include "kernels/moments.h"

namespace rltools_py::drivers {

// The two sides of the loop. Unlike the interfaces of shapes, these may throw.
template <class T>
class Actor {
public:
    // `actions` comes in holding noise.
    virtual void act(size_t rows, const T* observations, const uint8_t* reset, T* means,
                     T* actions) = 0;

protected:
    ~Actor() = default;
};

template <class T>
class World {
public:
    virtual void reset(const Observed<T>& observed) = 0;
    virtual void step(const T* actions, const Step<T>& step) = 0;

protected:
    ~World() = default;
};

// Each is [steps, environments, ...]; the first three have one step more.
template <class T>
struct RolloutMemory {
    T* raw_observations;  // the same memory as `observations` if nothing normalizes them
    T *observations, *privileged;
    T *final_observations, *final_privileged;
    T *action_means, *actions, *rewards, *terminated, *truncated, *reset;
};

struct Episode {
    double total_reward = 0;
    int64_t length = 0;
};

template <class T>
class Collector {
public:
    Collector(size_t environments, size_t observation_dim, size_t privileged_dim,
              size_t action_dim);

    // Returns the episodes that ended. If it throws, the next call starts new episodes.
    std::vector<Episode> collect(size_t steps, const RolloutMemory<T>& rollout, World<T>& world,
                                 Actor<T>& actor, const kernels::ColumnMap* normalizer,
                                 double work_per_step, Progress& progress);
    void restart() { running_ = false; }

    const size_t environments, observation_dim, privileged_dim, action_dim;

private:
    void require_finite(const char* what, const T* rows, size_t width, size_t step) const;
    void observe(const RolloutMemory<T>& rollout, const kernels::ColumnMap* normalizer,
                 size_t row) const;
    void close_step(const Step<T>& step, const kernels::ColumnMap* normalizer, size_t index,
                    std::vector<Episode>& ended);

    bool running_ = false;
    Buffer<T> observations_, privileged_;  // where the last call stopped
    std::vector<Episode> episodes_;
    std::vector<uint8_t> starting_;
};

}  // namespace rltools_py::drivers
