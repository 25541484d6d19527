#pragma once

#include "python/threads.h"
#include "rl/generator.h"

namespace rltools_py::python {

struct BoundGenerator : Lock, rl::Generator {
    using rl::Generator::Generator;
};

}  // namespace rltools_py::python
