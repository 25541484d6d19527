// A component's two random streams: one of bits, and one of normal noise.
#pragma once

#include <algorithm>
#include <stdexcept>

#include "core/progress.h"
#include "core/random.h"

namespace rltools_py::rl {

struct Generator {
    Random random;
    Noise noise;

    explicit Generator(uint64_t seed)
        : random(Random::seeded(seed)), noise(Noise::seeded(random)) {}

    // Standard normal, or else uniform in [0, 1). Either has float32's resolution.
    template <class T>
    void draw(bool normal, T* out, size_t count, Progress& progress) {
        if (normal) return noise.draw(out, count, progress);
        for (size_t i = 0; i < count; i++) out[i] = share_of<T>(random.next());
    }

    // A whole number from 0 to below each bound.
    void draw_below(const double* bounds, double* out, size_t count) {
        if (!std::all_of(bounds, bounds + count, [](double x) { return x >= 1 && x < 0x1p53; })) {
            throw std::invalid_argument(
                "Random.integers: high - low is out of range, expected from 1 to below 2**53.");
        }
        for (size_t i = 0; i < count; i++) out[i] = double(random.below(uint64_t(bounds[i])));
    }
};

}  // namespace rltools_py::rl
