#pragma once

#include "python/threads.h"
#include "rl/parameters.h"

namespace rltools_py::python {

struct Store : Lock, rl::Parameters {
    using rl::Parameters::Parameters;
};

// Its maker keeps the stores alive.
struct BoundParameterCopy : rl::ParameterCopy {
    std::vector<Claim> claims;
};

}  // namespace rltools_py::python
