// Our own generators: the standard library's draw differently from one vendor to the next.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/progress.h"

namespace rltools_py {

// Blackman and Vigna's xoshiro256++, for single draws.
struct Random {
    uint64_t state[4];

    // Fills the state by SplitMix64, so that neighbouring seeds start far apart.
    static Random seeded(uint64_t seed) {
        Random random;
        for (uint64_t& word : random.state) {
            uint64_t z = seed += 0x9e3779b97f4a7c15;
            z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
            z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
            word = z ^ (z >> 31);
        }
        return random;
    }

    uint64_t next() {
        const uint64_t sum = state[0] + state[3];
        const uint64_t result = (sum << 23 | sum >> 41) + state[0];
        const uint64_t shifted = state[1] << 17;
        state[2] ^= state[0];
        state[3] ^= state[1];
        state[1] ^= state[2];
        state[0] ^= state[3];
        state[2] ^= shifted;
        state[3] = state[3] << 45 | state[3] >> 19;
        return result;
    }

    // In [0, 1).
    double uniform() { return double(next() >> 11) * 0x1p-53; }

    // In [0, bound), with a bias of bound / 2^64 at most.
    uint64_t below(uint64_t bound) { return uint64_t(__uint128_t(next()) * bound >> 64); }
};

// Sixteen xoshiro128++ streams, for standard normal draws in bulk. Their number does not follow
// the vector width, so every instruction set draws the same noise, up to rounding.
struct Noise {
    static constexpr size_t STREAMS = 16;
    static constexpr size_t BLOCK = 2 * STREAMS;  // drawn at a time; the surplus is dropped
    uint32_t state[4][STREAMS];

    static Noise seeded(Random& random);

    // The draws have float32's resolution in either type.
    template <class T>
    void fill(T* out, size_t count);

    // The same, but it can be stopped, and then has not advanced.
    template <class T>
    void draw(T* out, size_t count, Progress& progress) {
        Noise draft = *this;
        progress.in_runs(
            (count + BLOCK - 1) / BLOCK, BLOCK * 4 * MOVE, [&](size_t first, size_t blocks) {
                draft.fill(out + first * BLOCK, std::min(blocks * BLOCK, count - first * BLOCK));
            });
        *this = draft;
    }
};

}  // namespace rltools_py
