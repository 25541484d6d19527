// The Transitions interface on rl-tools' replay buffer. Its capacity is a template argument, so it
// is built for one row, and laid over the row that is written.
#pragma once

#include "components/device.h"

#include <rl_tools/rl/components/replay_buffer/operations_generic.h>

#include "interfaces/transitions.h"

namespace rltools_py::components {

template <class T, Index OBSERVED, Index ACTIONS, Index PRIVILEGED>
class Replay final : public Transitions<T> {
    using Spec =
        rlt::rl::components::replay_buffer::Specification<Types<T>, Index, OBSERVED, PRIVILEGED,
                                                          (PRIVILEGED > 0), ACTIONS, 1>;
    using Buffer = rlt::rl::components::ReplayBuffer<Spec>;

    template <Index WIDTH>
    static auto row_at(const T* data) {
        using Row = rlt::Matrix<rlt::matrix::Specification<T, Index, 1, WIDTH>>;
        return Row{{const_cast<T*>(data)}};
    }

public:
    using Interface = Transitions<T>;

    RowLayout layout() const noexcept override {
        static T row[Buffer::DATA_COLS];  // never touched: only its addresses matter
        Device<> device;
        Buffer buffer;
        buffer.data._data = row;
        rlt::update_views(device, buffer);
        const auto at = [](const auto& view) { return size_t(view._data - row); };
        return {at(buffer.observations),
                at(buffer.actions),
                at(buffer.rewards),
                at(buffer.next_observations),
                at(buffer.terminated),
                at(buffer.truncated),
                at(buffer.observations_privileged),
                at(buffer.next_observations_privileged),
                Buffer::DATA_COLS};
    }

    __attribute__((flatten)) void write(const Transition<T>& t, T* row) const noexcept override {
        constexpr Index SEEN = Spec::OBSERVATION_DIM_PRIVILEGED;
        Device<> device;
        Buffer buffer;
        Index episode_start;
        buffer.data._data = row;
        buffer.episode_start._data = &episode_start;
        rlt::init(device, buffer);
        const NoContext state;
        rlt::add(device, buffer, state, row_at<OBSERVED>(t.observation),
                 row_at<SEEN>(PRIVILEGED ? t.privileged : t.observation), row_at<ACTIONS>(t.action),
                 t.reward, state, row_at<OBSERVED>(t.next_observation),
                 row_at<SEEN>(PRIVILEGED ? t.next_privileged : t.next_observation), t.terminated,
                 t.truncated);
    }
};

}  // namespace rltools_py::components
