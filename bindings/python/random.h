#pragma once

#include "kernels/random.h"
#include "python/threads.h"

namespace rltools_py::python {

struct Generator : Lock {
    kernels::Random random;
    kernels::Noise noise;

    explicit Generator(uint64_t seed)
        : random(kernels::Random::seeded(seed)), noise(kernels::Noise::seeded(random)) {}
};

// Fills `out` with standard normal draws. The generator advances only if that completes.
template <class T>
void draw_noise(Generator& generator, T* out, size_t count, drivers::Progress& progress) {
    constexpr size_t BLOCK = kernels::Noise::BLOCK;
    kernels::Noise noise = generator.noise;
    progress.in_runs(
        (count + BLOCK - 1) / BLOCK, BLOCK * 4 * drivers::MOVE, [&](size_t first, size_t blocks) {
            noise.fill(out + first * BLOCK, std::min(blocks * BLOCK, count - first * BLOCK));
        });
    generator.noise = noise;
}

}  // namespace rltools_py::python
