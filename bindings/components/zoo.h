// rl-tools' other environments, as they come.
#pragma once

#include "components/environment.h"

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

}  // namespace rltools_py::components
