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

    // Fisher and Yates's shuffle of item(0) to item(count - 1). The stream advances only if it
    // ends.
    template <class T, class Item>
    void shuffle(size_t count, Item item, T* out, Progress& progress) {
        Random advanced = random;
        progress.in_runs(count, 8 * MOVE, [&](size_t first, size_t length) {
            // The positions are drawn some way ahead, so that their memory is on its way.
            constexpr size_t AHEAD = 64;
            Random own = advanced;
            size_t positions[AHEAD];
            for (size_t start = first, end = first + length; start < end; start += AHEAD) {
                const size_t taken = std::min(AHEAD, end - start);
                for (size_t k = 0; k < taken; k++) {
                    positions[k] = own.below(start + k + 1);
                    __builtin_prefetch(out + positions[k], 1);
                }
                for (size_t k = 0; k < taken; k++) {
                    out[start + k] = out[positions[k]];
                    out[positions[k]] = T(item(start + k));
                }
            }
            advanced = own;
        });
        random = advanced;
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
