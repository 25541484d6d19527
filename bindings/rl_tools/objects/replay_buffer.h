// Holds rl-tools' ReplayBuffer.
#pragma once

#include "rl_tools/objects/object.h"

#include <rl_tools/rl/components/replay_buffer/operations_generic.h>

namespace rltools_py::components::objects {

template <class Buffer>
class ReplayBuffer {
    using T = typename Buffer::T;
    static constexpr Index OBSERVED = Buffer::SPEC::OBSERVATION_DIM,
                           ACTED = Buffer::SPEC::ACTION_DIM;

public:
    explicit ReplayBuffer(uint64_t) {
        malloc(allocator_, buffer_);
        rlt::init(allocator_, buffer_);
    }

    void describe(const Fields& fields) {
        fields.add_object("self", &buffer_);
        fields.add("data", buffer_.data);
        fields.add("observations", buffer_.observations);
        fields.add("actions", buffer_.actions);
        fields.add("rewards", buffer_.rewards);
        fields.add("next_observations", buffer_.next_observations);
        fields.add("terminated", buffer_.terminated);
        fields.add("truncated", buffer_.truncated);
        fields.add("episode_start", buffer_.episode_start);
        fields.add_numbers("current_episode_start", &buffer_.current_episode_start);
        fields.add_numbers("position", &buffer_.position);
        fields.add_numbers("full", &buffer_.full);
    }

    static const ObjectFunction* method(std::string_view name) {
        return name == "add" ? bound<ReplayBuffer, &ReplayBuffer::add>() : nullptr;
    }

private:
    // add(count, observations, actions, rewards, next_observations, terminated, truncated)
    [[gnu::flatten]] void add(ObjectCall& call) {
        if (buffer_.position >= Buffer::CAPACITY)
            throw Failure{"C++ code has put its position beyond its end"};
        Device<> device;
        const NoContext state;
        auto observation = matrix_at<T, 1, OBSERVED>(call, 2),
             next = matrix_at<T, 1, OBSERVED>(call, 5);
        auto action = matrix_at<T, 1, ACTED>(call, 3);
        const auto number = [&](size_t index, size_t step) {
            return static_cast<const T*>(call.arguments[index])[step];
        };
        const size_t count = *static_cast<const uint64_t*>(call.arguments[1]);
        for (size_t step = 0; step < count; step++) {
            rlt::add(device, buffer_, state, observation, observation, action, number(4, step),
                     state, next, next, number(6, step) != 0, number(7, step) != 0);
            observation._data += OBSERVED;
            next._data += OBSERVED;
            action._data += ACTED;
        }
    }

    Allocator allocator_;
    Buffer buffer_;
};

}  // namespace rltools_py::components::objects
