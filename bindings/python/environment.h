#pragma once

#include "python/threads.h"
#include "rl/environments.h"

namespace rltools_py::python {

struct BoundEnvironments final : Lock, rl::NativeEnvironments {
    using rl::NativeEnvironments::NativeEnvironments;
};

}  // namespace rltools_py::python
