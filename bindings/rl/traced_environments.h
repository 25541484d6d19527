// Environments whose functions are programs.
#pragma once

#include <memory>

#include "program/plan.h"
#include "rl/environment.h"

namespace rltools_py::rl {

// Every value has a row for each environment, and a key is 64 bits from that one's own stream. The
// state is some arrays, its leaves. Their memory lies one after another, and each has all its rows.
// What is observed is the observations, then any privileged ones, then any masks.
//
// An op's source line has the name of the user's function, and then after a newline its place.
struct TracedType final : EnvironmentType {
    using SharedPlan = std::shared_ptr<const program::Plan>;

    struct Layout {
        size_t leaves, agents;
        std::vector<size_t> changed;  // the leaves that a step changes
        // For each of those, the output that has the numbers to check: itself, or its written
        // cells.
        std::vector<size_t> checked;
        bool has_privileged, has_infos;
        std::vector<size_t> masked_choices;  // the sizes of an action's parts, if it has masks
        bool step_draws;
        bool is_live;                   // it reads components, which may change between two steps
        std::vector<double> low, high;  // of an agent's action
        // Of the functions that give the first states, the next ones, the rewards and the
        // observations.
        std::string reset_name, step_name, reward_name, observe_name;
    };

    TracedType(const program::Plan& reset, const program::Plan& step, Layout layout);

    EnvironmentInfo info() const noexcept override;
    // `count` is that of the agents in all the environments.
    Instances* create(size_t count, size_t step_limit, size_t choices) const noexcept override;

    Layout layout;
    SharedPlan reset;  // (keys) to (the leaves, what is observed)
    // (the leaves, actions, keys) to (the changed leaves, rewards, terminated, what is observed,
    // any infos, any written cells)
    SharedPlan step;
};

}  // namespace rltools_py::rl
