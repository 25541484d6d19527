#pragma once

#include "python/threads.h"
#include "rl/normalizer.h"

namespace rltools_py::python {

struct BoundNormalizer : Lock, rl::Normalizer {
    using rl::Normalizer::Normalizer;
};

}  // namespace rltools_py::python
