// Native environments that step together, and start a new episode in the step that ends one.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/dtype.h"

namespace rltools_py::rl {

struct EnvironmentInfo {
    Dtype dtype;
    size_t observation_dim;
    size_t privileged_dim;  // 0 if the critic sees the observations
    size_t action_dim;
    size_t agents;  // they split the observation and the action evenly
    size_t step_limit;
    size_t instance_bytes;
    double step_work = 1024;
    bool is_traced = false;  // so that its errors are about a user's numbers
    Dtype observation_dtype = dtype;
    size_t mask_dim = 0, info_dim = 0;
    // So many adjoining rows are the agents of one environment. The widths are then one agent's.
    size_t columns = 1;
};

inline constexpr size_t TILE_ENVIRONMENTS = 16;

// One thread's share of the rows.
struct Lane {
    size_t index, first, count;
};

// Cuts rows into lanes: whole tiles, and for the last lane the rest too.
struct Tiles {
    size_t rows, tile_rows;

    size_t count() const { return std::max<size_t>(rows / tile_rows, 1); }
    Lane lane(size_t index, size_t first_tile, size_t end_tile) const {
        const size_t first = first_tile * tile_rows;
        return {index, first, (end_tile == count() ? rows : end_tile * tile_rows) - first};
    }
};

// Here and in Step, each array has one row for each environment, in the dtypes of their info.
struct Observed {
    void *observations, *privileged;
    uint8_t* masks = nullptr;  // of the legal actions, if the environments have those
};

struct Step {
    Observed next;
    Observed final;  // written only where an episode ends
    void *rewards, *terminated, *truncated;
    double* infos = nullptr;  // written only where an episode ends
};

// All that an environment's future depends on. Each part is an array with one item an environment.
enum class Part { STATES, PARAMETERS, INSTANCES, EPISODE_STEPS, GENERATORS };

struct PartMemory {
    void* data;
    size_t item_bytes;  // 0 if it holds nothing
    bool is_plain;      // whether its type can be copied as bytes
};

// `reset` and `step` return null, or what went wrong.
class Instances {
public:
    virtual void seed(uint64_t seed) noexcept = 0;
    virtual const char* reset(const Observed& observed) noexcept = 0;
    // Readies up to that many lanes, which may step at the same time; returns how many there are.
    virtual size_t open_lanes(size_t count) noexcept = 0;
    // The arrays are those of all the environments. Actions are clipped to their bounds.
    virtual const char* step(const Lane& lane, const void* actions, const Step& step) noexcept = 0;
    virtual PartMemory memory(Part part) noexcept = 0;
    virtual void destroy() noexcept = 0;

protected:
    ~Instances() = default;
};

class EnvironmentType {
public:
    virtual EnvironmentInfo info() const noexcept = 0;
    // Null if that fails. A `step_limit` of 0 means none. With `choices`, an action is one of that
    // many whole numbers from 0.
    virtual Instances* create(size_t count, size_t step_limit, size_t choices) const noexcept = 0;

protected:
    ~EnvironmentType() = default;
};

}  // namespace rltools_py::rl
