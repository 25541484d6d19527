// rl-tools' row of a replay buffer, for one set of widths.
#pragma once

#include <cstddef>

namespace rltools_py::rl {

// A ReplayBuffer's columns, in the order of its Batch. Those before STATES lie in the row. Only a
// buffer with masks has the last two.
enum ReplayColumn {
    OBSERVATIONS,
    ACTIONS,
    REWARDS,
    NEXT_OBSERVATIONS,
    TERMINATED,
    TRUNCATED,
    PRIVILEGED,
    NEXT_PRIVILEGED,
    STATES,
    NEXT_STATES,
    MASKS,
    NEXT_MASKS,
    REPLAY_COLUMNS
};

class ReplayRow {
public:
    // `cells` points at each column's numbers for one step.
    virtual void write(const char* const* cells, char* row) const noexcept = 0;

protected:
    ~ReplayRow() = default;
};

}  // namespace rltools_py::rl
