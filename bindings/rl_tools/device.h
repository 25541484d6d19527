// Our rl-tools device. Its specification is in our namespace, so argument-dependent lookup finds
// our overloads of rl-tools' operations. Include this before any other rl-tools header.
#pragma once

#include <rl_tools/operations/cpu.h>

#include <cmath>
#include <type_traits>

#include "core/random.h"

namespace rl_tools {
// As a template argument of our device, this lets unqualified calls find rl-tools' own operations,
// even those of an environment whose header comes after ours.
struct SearchHere;
}  // namespace rl_tools

namespace rltools_py::components {

namespace rlt = rl_tools;
using Index = size_t;

template <class T>
using Types = rlt::numeric_types::Policy<T>;
template <class T, Index... SIZES>
using Tensor =
    rlt::Tensor<rlt::tensor::Specification<T, Index, rlt::tensor::Shape<Index, SIZES...>>>;

struct Failure {
    const char* message;
};

// rl-tools logs a failed assertion and then aborts. Throwing from the logger gets in between.
struct Logger : rlt::devices::logging::CPU {};
template <class Device>
[[noreturn]] void log(Device&, Logger&, const char* const& message) {
    throw Failure{message};
}

// `Context` is what our overloads need to know about the call in progress.
template <class Context, class = rlt::SearchHere>
struct DeviceSpecification : rlt::devices::DefaultCPUSpecification {
    using LOGGING = Logger;
    using DEVICE_EXTENSION = Context;
};
struct NoContext {};
template <class Context = NoContext>
using Device = rlt::devices::CPU<DeviceSpecification<Context>>;

// Its normal draws are computed in their own type, as those of rl-tools' engines are.
struct ActionNoise {
    Random& random;
};

}  // namespace rltools_py::components

// rl-tools calls these by qualified name, so they must be declared there, and early.
namespace rl_tools::random {

template <class T>
RLTOOLS_PY_EVERYWHERE T uniform_real_distribution(const devices::random::CPU&, T low, T high,
                                                  rltools_py::Random& random) {
    return T(low + (high - low) * random.uniform());
}

template <class T>
RLTOOLS_PY_EVERYWHERE T uniform_int_distribution(const devices::random::CPU&, T low, T high,
                                                 rltools_py::Random& random) {
    return T(low + T(random.below(uint64_t(high - low) + 1)));
}

namespace normal_distribution {
template <class T>
RLTOOLS_PY_EVERYWHERE T sample(const devices::random::CPU&, T mean, T deviation,
                               rltools_py::Random& random) {
    if (deviation == 0) return mean;
    const double radius = std::sqrt(-2 * std::log(1 - random.uniform()));
    return T(mean + deviation * radius * std::cos(2 * math::PI<double> * random.uniform()));
}

template <class T>
T sample(const devices::random::CPU&, T mean, T deviation,
         rltools_py::components::ActionNoise& noise) {
    rltools_py::Random& random = noise.random;
    const T radius = std::sqrt(-2 * std::log(T(1 - random.uniform())));
    return mean + deviation * radius * std::cos(2 * math::PI<T> * T(random.uniform()));
}
}  // namespace normal_distribution

}  // namespace rl_tools::random
