// Our own generators: the standard library's draw differently from one vendor to the next.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/everywhere.h"
#include "core/progress.h"

namespace rltools_py {

// One draw of Blackman and Vigna's xoshiro++, on words of that many bits, or on vectors of them.
template <int BITS, class Word>
RLTOOLS_PY_EVERYWHERE inline Word xoshiro(Word (&state)[4]) {
    constexpr int TURN = BITS == 64 ? 23 : 7, SHIFT = BITS == 64 ? 17 : 9,
                  LAST_TURN = BITS == 64 ? 45 : 11;
    const Word sum = state[0] + state[3];
    const Word result = (sum << TURN | sum >> (BITS - TURN)) + state[0];
    const Word shifted = state[1] << SHIFT;
    state[2] ^= state[0];
    state[3] ^= state[1];
    state[1] ^= state[2];
    state[0] ^= state[3];
    state[2] ^= shifted;
    state[3] = state[3] << LAST_TURN | state[3] >> (BITS - LAST_TURN);
    return result;
}

// A draw as a number in [0, 1), with float32's resolution.
template <class T>
RLTOOLS_PY_EVERYWHERE T share_of(uint64_t bits) {
    return T(int32_t(bits >> 40)) * T(0x1p-24);
}

// A draw as a number in [0, bound), with a bias of bound / 2^64 at most.
RLTOOLS_PY_EVERYWHERE inline uint64_t scaled_below(uint64_t bits, uint64_t bound) {
    return uint64_t(__uint128_t(bits) * bound >> 64);
}

// xoshiro256++, for single draws.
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

    RLTOOLS_PY_EVERYWHERE uint64_t next() { return xoshiro<64>(state); }

    // In [0, 1).
    RLTOOLS_PY_EVERYWHERE double uniform() { return double(next() >> 11) * 0x1p-53; }
    RLTOOLS_PY_EVERYWHERE uint64_t below(uint64_t bound) { return scaled_below(next(), bound); }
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
