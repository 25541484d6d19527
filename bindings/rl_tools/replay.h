// The ReplayRow interface on rl-tools' replay buffer. Its capacity is a template argument, so it
// is built for one row, and laid over the row that is written.
#pragma once

#include "rl_tools/device.h"

#include <rl_tools/rl/components/replay_buffer/operations_generic.h>

#include "rl/replay_row.h"

namespace rltools_py::components {

template <class T, Index OBSERVED, Index ACTED, Index PRIVILEGED>
class Replay final : public rl::ReplayRow {
    using Spec =
        rlt::rl::components::replay_buffer::Specification<Types<T>, Index, OBSERVED, PRIVILEGED,
                                                          (PRIVILEGED > 0), ACTED, 1>;

    template <Index WIDTH>
    static auto row_at(const char* cell) {
        using Row = rlt::Matrix<rlt::matrix::Specification<T, Index, 1, WIDTH>>;
        return Row{{reinterpret_cast<T*>(const_cast<char*>(cell))}};
    }

public:
    using Interface = rl::ReplayRow;

    __attribute__((flatten)) void write(const char* const* cells,
                                        char* row) const noexcept override {
        constexpr Index SEEN = Spec::OBSERVATION_DIM_PRIVILEGED;
        const auto number = [&](int column) { return *reinterpret_cast<const T*>(cells[column]); };
        Device<> device;
        rlt::rl::components::ReplayBuffer<Spec> buffer;
        Index episode_start;
        buffer.data._data = reinterpret_cast<T*>(row);
        buffer.episode_start._data = &episode_start;
        rlt::init(device, buffer);
        const NoContext state;
        rlt::add(device, buffer, state, row_at<OBSERVED>(cells[rl::OBSERVATIONS]),
                 row_at<SEEN>(cells[PRIVILEGED ? rl::PRIVILEGED : rl::OBSERVATIONS]),
                 row_at<ACTED>(cells[rl::ACTIONS]), number(rl::REWARDS), state,
                 row_at<OBSERVED>(cells[rl::NEXT_OBSERVATIONS]),
                 row_at<SEEN>(cells[PRIVILEGED ? rl::NEXT_PRIVILEGED : rl::NEXT_OBSERVATIONS]),
                 number(rl::TERMINATED) != 0, number(rl::TRUNCATED) != 0);
    }
};

}  // namespace rltools_py::components
