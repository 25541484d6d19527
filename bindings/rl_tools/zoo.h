// rl-tools' other environments, as they come.
#pragma once

#include <iterator>

#include "rl_tools/environment.h"

#include <rl_tools/rl/environments/acrobot/operations_generic.h>
#include <rl_tools/rl/environments/flag/operations_generic.h>
#include <rl_tools/rl/environments/l2f/operations_generic.h>
#include <rl_tools/rl/environments/memory/operations_generic.h>
#include <rl_tools/rl/environments/multi_agent/bottleneck/operations_generic.h>
#include <rl_tools/rl/environments/reacher/operations_generic.h>

namespace rltools_py::components {

namespace zoo = rlt::rl::environments;

template <class T>
using Acrobot = zoo::Acrobot<zoo::acrobot::Specification<T, Index>>;
template <class T>
using Reacher = zoo::Reacher<zoo::reacher::Specification<T, Index>>;
template <class T>
using Flag = zoo::Flag<zoo::flag::Specification<T, Index>>;
template <class T>
using Memory = zoo::Memory<zoo::memory::Specification<T, Index>>;
template <class T>
using Bottleneck =
    zoo::multi_agent::Bottleneck<zoo::multi_agent::bottleneck::Specification<Types<T>, Index>>;

// The critic also sees the motors' positions and thrust curves, the mass and the inertia.
template <class T, class Defaults = typename zoo::l2f::parameters::DEFAULT_PARAMETERS_FACTORY<
                       T, Index>::STATIC_PARAMETERS>
struct QuadrotorSettings : Defaults {
    using OBSERVATION_TYPE_PRIVILEGED = typename Defaults::OBSERVATION_TYPE_MARKOVIAN;
};
template <class T>
using Quadrotor = zoo::Multirotor<zoo::l2f::Specification<T, Index, QuadrotorSettings<T>>>;

template <class T>
struct Repair<Quadrotor<T>> {
    RLTOOLS_PY_EVERYWHERE static void state(typename Quadrotor<T>::State& state) {
        state.rotor_history_step %= std::size(state.action_history);
    }
};

template <class T>
struct Repair<Flag<T>> {
    // From any other stage, rl-tools' step ends the process.
    static void state(typename Flag<T>::State& state) {
        using Stage = decltype(state.state_machine);
        if (state.state_machine != Stage::FLAG_1_VISITED) state.state_machine = Stage::INITIAL;
    }
};

template <class T>
struct Repair<Bottleneck<T>> {
    // Its rays are copied from the stack with their padding, which must not get into a checkpoint.
    static void state(typename Bottleneck<T>::State& state) {
        for (auto& agent : state.agent_states) {
            *reinterpret_cast<unsigned char*>(&agent.dead) &= 1;
            for (auto& ray : agent.lidar)
                std::fill(reinterpret_cast<char*>(&ray.intersects + 1),
                          reinterpret_cast<char*>(ray.point), 0);
        }
    }
};

}  // namespace rltools_py::components
