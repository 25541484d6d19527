// rl-tools' row of a replay buffer, for one set of widths.
#pragma once

#include <cstddef>

namespace rltools_py::rl {

// A ReplayBuffer's columns, in the order of its Batch. All but the last two lie in the row.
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
