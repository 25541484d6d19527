// Environments whose functions are programs, perhaps around MuJoCo's physics.
#pragma once

#include <memory>

#include "program/plan.h"
#include "rl/environment.h"
#include "rl/mujoco.h"

namespace rltools_py::rl {

// Every value has a row for each environment, and a key is 64 bits from that one's own stream.
struct TracedType final : EnvironmentType {
    using SharedPlan = std::shared_ptr<const program::Plan>;

    SharedPlan reset;    // (keys) to states
    SharedPlan observe;  // (states) to observations
    // (states, actions, keys) to (next states, rewards, terminated, observations). With `physics`,
    // what that made of the states is a fourth input.
    SharedPlan step;
    bool step_draws;
    std::vector<double> low, high;  // of the actions
    // Of the functions that give the first states, the next ones, the rewards and the observations.
    std::string reset_name, step_name, reward_name, observe_name;
    std::shared_ptr<const Mujoco> physics;

    EnvironmentInfo info() const noexcept override;
    Instances* create(size_t count, size_t step_limit, size_t choices) const noexcept override;
};

}  // namespace rltools_py::rl
