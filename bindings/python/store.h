#pragma once

#include "python/threads.h"
#include "rl/parameters.h"

namespace rltools_py::python {

struct Store : Lock, rl::Parameters {
    using rl::Parameters::Parameters;
};

}  // namespace rltools_py::python
