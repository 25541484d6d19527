// The CPU's random numbers, drawn by many threads: each jumps to its own part of the stream.
#pragma once

#include "cuda/instruction.cuh"

#include "core/random.h"

namespace rltools_py::cuda::instructions {

// xoshiro's state is linear in its bits, so n steps are a polynomial in one: x^n, modulo the
// generator's own. _devices/cuda/generators.py works those out.
template <class Word>
__device__ void jump(Word (&state)[4], const Word* polynomial) {
    constexpr int BITS = 8 * sizeof(Word);
    Word sum[4] = {};
    for (int word = 0; word < 4; word++) {
        Word terms = polynomial[word];
        for (int bit = 0; bit < BITS; bit++, terms >>= 1) {
            for (int i = 0; i < 4; i++) sum[i] ^= terms & 1 ? state[i] : 0;
            xoshiro<BITS>(state);
        }
    }
    for (int i = 0; i < 4; i++) state[i] = sum[i];
}

enum Drawn { WORDS, SHARES, BELOW };

// (state, each chunk's jump, perhaps bounds, y, next state; the size of a chunk). y is one row, and
// the instruction's rows are the chunks.
template <class T>
__device__ void draw(const Execution& run) {
    const int each = run.size(0), result = run.op->slots - 2;
    const auto y = run.view<T>(result);
    run.for_each(1, [&](int chunk, int) {
        Random random = run.view<Random>(0)(0);
        if (chunk) jump(random.state, run.view<uint64_t>(1).row(chunk));
        const int first = chunk * each, end = min(first + each, y.width);
        if (run.op->function == WORDS) {
            for (int i = first; i < end; i++) reinterpret_cast<uint64_t*>(y.at)[i] = random.next();
        } else if (run.op->function == SHARES) {
            for (int i = first; i < end; i++) y(0, i) = share_of<T>(random.next());
        } else {
            const auto bounds = run.view<T>(2);
            for (int i = first; i < end; i++) y(0, i) = T(random.below(uint64_t(bounds(0, i))));
        }
        if (chunk == run.rows - 1) run.view<Random>(result + 1)(0) = random;
    });
}

// (state, each chunk's jump, y, next state; the blocks in a chunk), as Noise::fill.
template <class T>
__device__ void draw_normal(const Execution& run) {
    constexpr int STREAMS = Noise::STREAMS, BLOCK = Noise::BLOCK;
    const uint32_t* before = run.view<uint32_t>(0).row(0);
    const auto y = run.view<T>(2);
    const int each = run.size(0), blocks = (y.width + BLOCK - 1) / BLOCK;
    run.for_each(STREAMS, [&](int chunk, int stream) {
        uint32_t state[4];
        for (int i = 0; i < 4; i++) state[i] = before[i * STREAMS + stream];
        if (chunk) jump(state, run.view<uint32_t>(1).row(chunk));
        const auto share = [&] { return float(int32_t(xoshiro<32>(state) >> 1 | 1)) * 0x1p-31f; };
        for (int block = chunk * each; block < min((chunk + 1) * each, blocks); block++) {
            const float radius = sqrtf(-2 * logf(share())), angle = 6.2831853f * share();
            const int at = block * BLOCK + stream;
            if (at < y.width) y(0, at) = radius * cosf(angle);
            if (at + STREAMS < y.width) y(0, at + STREAMS) = radius * sinf(angle);
        }
        if (chunk < run.rows - 1) return;
        for (int i = 0; i < 4; i++) run.view<uint32_t>(3).row(0)[i * STREAMS + stream] = state[i];
    });
}

// (positions, heads, links[, y]) gives the order that Generator::shuffle makes, whose step i moves
// the item at positions[i] to i, and puts item i there. A first pass, without y, links the steps
// that name each position into a list. The second follows each place back to the item that reached
// it.
template <class>
__device__ void shuffle(const Execution& run) {
    const auto positions = run.view<double>(0);
    const auto heads = run.global_view<int>(1), links = run.view<int>(2);
    run.for_each(1, [&](int i, int) {
        if (run.op->slots == 3) return void(links(i) = atomicExch(&heads(int(positions(i))), i));
        int item = -1;
        for (int place = i, before = run.rows; item < 0;
             before = place, place = int(positions(place))) {
            for (int step = heads(place); step >= 0; step = links(step))
                item = step < before && step > item ? step : item;
        }
        run.view<double>(3)(i) = item;
    });
}

// (each row's generator, flags, keys). A generator moves on only where its flag is set.
template <class T>
__device__ void keys(const Execution& run) {
    const auto generators = run.view<Random>(0);
    run.for_each(1, [&](int r, int) {
        Random random = generators(r);
        run.view<uint64_t>(2)(r) = random.next();
        if (run.view<T>(1)(r) != 0) generators(r) = random;
    });
}

}  // namespace rltools_py::cuda::instructions
