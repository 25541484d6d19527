#pragma once

#include "core/random.h"
#include "python/threads.h"

namespace rltools_py::python {

struct Generator : Lock {
    Random random;
    Noise noise;

    explicit Generator(uint64_t seed)
        : random(Random::seeded(seed)), noise(Noise::seeded(random)) {}
};

}  // namespace rltools_py::python
