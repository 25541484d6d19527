// The collection loop: observe, act, step. Training and evaluation differ in the sink alone.
#pragma once

#include <deque>
#include <exception>
#include <vector>

#include "core/random.h"
#include "rl/actor.h"
#include "rl/environments.h"
#include "rl/kernels/moments.h"

namespace rltools_py::rl {

// Each width is that of one environment, with all its agents.
struct Sizes {
    Dtype dtype, observation_dtype;  // the second is the first, or UINT8
    size_t steps, environments, agents, observation, privileged, output, action, state, mask, infos;

    size_t observation_bytes() const { return observation * item_bytes(observation_dtype); }
};

// In the dtypes of Sizes, where no other is given.
struct RolloutMemory {
    // [steps, environments, ...]; the first three have one step more.
    char* raw_observations;  // the same memory as `observations` if nothing normalizes them
    char *observations, *privileged;
    char *final_observations, *final_privileged;
    char *outputs, *actions, *rewards, *terminated, *truncated, *reset;
    uint8_t* valid;
    uint8_t *masks, *final_masks;  // of the legal actions; the first have one step more

    // [environments, ...]: where the last rollout stopped.
    char *next_observations, *next_privileged, *state;
    uint8_t* next_masks;
    double* running_returns;
    int64_t* running_lengths;
};

struct Episode {
    double total_reward;
    int64_t length;
    size_t environment, last_step;
    std::vector<double> infos = {};
};

// The newest episodes that nobody has asked for yet.
struct EpisodeLog {
    static constexpr size_t MOST = 1'000'000;

    std::deque<Episode> entries;
    int64_t total = 0;  // that were ever added

    void add(const Episode& episode) {
        if (entries.size() == MOST) entries.pop_front();
        entries.push_back(episode);
        total++;
    }
};

class Sink {
public:
    // Gets each rollout, with the episodes that ended in it, in order. Returns whether to go on.
    virtual bool take(const Sizes& sizes, const RolloutMemory& rollout,
                      const std::vector<Episode>& ended) = 0;

    // Whether its final observations are as the environments gave them, despite a normalizer.
    virtual bool takes_raw_observations() const { return false; }

protected:
    ~Sink() = default;
};

// A policy's model on another device. While it works on one half of the environments, the threads
// step the other.
class Remote {
public:
    char *observations, *outputs;  // of all environments, where the device reads and writes them
    size_t first_half;             // in whole tiles; 0 if all go at once, as the second

    // Starts the model, and returns at once.
    virtual void send(size_t half) = 0;
    virtual void wait(size_t half) = 0;

protected:
    ~Remote() = default;
};

class Collector {
public:
    struct Task {
        const char* call;  // for errors
        Environments& environments;
        Actor& actor;
        Sink& sink;
        const ColumnMap* normalizer;
        Noise* noise;    // null if the actor takes none
        Remote* remote;  // null if the actor has the model
    };

    Collector(const Sizes& sizes, const RolloutMemory& memory);

    // Unless it may `resume`, it starts new episodes.
    void collect(const Task& task, bool resume, Progress& progress);
    // Of one step of all environments.
    double work(const Task& task) const;

    const Sizes sizes;
    const RolloutMemory memory;
    size_t steps_taken = 0;  // by the last call, up to its error if it threw
    EpisodeLog log;

private:
    // How far a lane has come.
    struct alignas(64) LaneProgress : Lane {
        size_t step = 0;
        std::vector<Episode> ended = {};
        std::exception_ptr error = nullptr;
    };
    template <class T>
    class Loop;

    Buffer<char> noise_;
    std::vector<double> infos_;  // of one step
    std::vector<uint8_t> starting_;
    std::vector<LaneProgress> runs_;
    std::vector<Episode> ended_;
};

}  // namespace rltools_py::rl
