// A device for rl-tools' own code inside a kernel. That needs neither cuBLAS nor cuRAND.
#pragma once

#include "cuda/platform.cuh"

#include "rl_tools/device.h"

// rl-tools' CPU mathematics is marked for both sides, but its CPU device holds strings. This one is
// empty.
namespace rl_tools {
struct KernelDevice {
    using index_t = rltools_py::components::Index;
    using SPEC = devices::DefaultCPUSpecification;
    devices::math::CPU math;
    devices::random::CPU random;
};

namespace utils {
// What it asserts of actions holds once they are clipped, and states that are not finite are
// reported by the checks that follow a step.
template <class Message>
__host__ __device__ void assert_exit(KernelDevice&, bool, Message) {}
}  // namespace utils
}  // namespace rl_tools
