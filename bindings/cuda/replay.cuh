// A replay buffer's instructions, on the memory of rl/rings.h.
#pragma once

#include "cuda/instruction.cuh"

#include "core/random.h"

namespace rltools_py::cuda::instructions {

// Whatever a loaded cursor holds, the row lies in its ring.
__device__ inline int64_t row_at(int64_t ring, int64_t serial, int64_t length) {
    return ring * length + int64_t(uint64_t(serial) % length);
}

enum { OLDEST, NEXT };  // a ring's cursor

// (terminated, truncated, cursors, ends, rows; a ring's length, steps). The instruction's rows are
// the rings. It gives each new step its storage row, or -1 if it is not to be stored.
template <class T>
__device__ void place_rows(const Execution& run) {
    const auto terminated = run.view<T>(0), truncated = run.view<T>(1);
    const auto cursors = run.view<int64_t>(2), rows = run.view<int64_t>(4);
    auto* ends = run.view<unsigned long long>(3).row(0);
    const int64_t length = run.attribute(0), steps = run.faults.any() ? 0 : run.attribute(1);
    run.for_each(1, [&](int ring, int) {
        const int64_t next = cursors(ring, NEXT);
        for (int64_t t = 0; t < run.attribute(1); t++) {
            const int64_t from = t * run.rows + ring, row = row_at(ring, next + t, length);
            rows(from) = t < steps && t + length >= steps ? row : -1;
            if (rows(from) < 0) continue;
            const unsigned long long bit = 1ull << row % 64;  // rings may share a word
            terminated(from) != 0 || truncated(from) != 0 ? atomicOr(ends + row / 64, bit)
                                                          : atomicAnd(ends + row / 64, ~bit);
        }
        cursors(ring, NEXT) = next + steps;
        if (next + steps - cursors(ring, OLDEST) > length)
            cursors(ring, OLDEST) = next + steps - length;
    });
}

// (source, rows, target) takes those rows of the source or, with the function 1, fills those of
// the target.
template <class>
__device__ void move_rows(const Execution& run) {
    const auto rows = run.view<int64_t>(1);
    const bool fills = run.op->function;
    with_size(run.slot(2).dtype, [&](auto zero) {
        const auto source = run.view<decltype(zero)>(0), target = run.view<decltype(zero)>(2);
        run.for_each(target.width, [&](int r, int i) {
            if (rows(r) >= 0) target(fills ? rows(r) : r, i) = source(fills ? r : rows(r), i);
        });
    });
}

// (cursors, totals; rings) gives the steps that all rings up to each one hold. It fails if there
// are none.
template <class>
__device__ void count_rows(const Execution& run) {
    if (run.thread) return;
    const auto cursors = run.view<int64_t>(0), totals = run.view<int64_t>(1);
    int64_t total = 0;
    for (int ring = 0; ring < run.size(0); ring++)
        totals(ring) = total += cursors(ring, NEXT) - cursors(ring, OLDEST);
    if (!total) run.fail();
}

// Draws rows as rl::Sampler does, and follows each for up to n steps.
template <class T>
__device__ __noinline__ void pick_rows(const Execution run) {
    enum {
        WORDS,
        CURSORS,
        TOTALS,
        ENDS,
        STORED_REWARDS,
        GAMMA,
        ROWS,
        LAST_ROWS,
        REWARDS,
        DISCOUNTS
    };
    const auto cursors = run.view<int64_t>(CURSORS), totals = run.view<int64_t>(TOTALS);
    const uint64_t* ends = run.view<uint64_t>(ENDS).row(0);
    const int64_t rings = run.attribute(0), length = run.attribute(1), n_step = run.attribute(2);
    const double gamma = run.view<double>(GAMMA)(0);
    if (!(gamma >= 0 && gamma <= 1)) run.fail();
    run.for_each(1, [&](int r, int) {
        const int64_t pick = scaled_below(run.view<uint64_t>(WORDS)(r), totals(rings - 1));
        int64_t ring = 0;
        for (int64_t high = rings - 1; ring < high;) {
            const int64_t middle = (ring + high) / 2;
            totals(middle) <= pick ? ring = middle + 1 : high = middle;
        }
        const int64_t first = cursors(ring, NEXT) - (totals(ring) - pick);
        int64_t row = run.view<int64_t>(ROWS)(r) = row_at(ring, first, length);
        double sum = 0, discount = 1;
        for (int64_t serial = first + 1;; row = row_at(ring, serial++, length)) {
            sum += discount * run.view<T>(STORED_REWARDS)(row);
            discount *= gamma;
            if (serial >= first + n_step || serial >= cursors(ring, NEXT) ||
                ends[row / 64] >> row % 64 & 1)
                break;
        }
        run.view<int64_t>(LAST_ROWS)(r) = row;
        run.view<T>(REWARDS)(r) = T(sum), run.view<T>(DISCOUNTS)(r) = T(discount);
    });
}

}  // namespace rltools_py::cuda::instructions
