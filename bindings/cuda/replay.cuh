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
    auto* ends = run.global_view<unsigned long long>(3).row(0);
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
// the target. A row of -1 is left out.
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

// (cursors, totals; a window's length), by one block. A window may start at all but a ring's newest
// steps. It gives the starts that all rings up to each one hold, and fails if there are none.
template <class>
__device__ void count_rows(const Execution& run) {
    const auto cursors = run.view<int64_t>(0), totals = run.view<int64_t>(1);
    const int each = (run.rows + THREADS - 1) / THREADS, first = threadIdx.x * each;
    const int end = min(first + each, run.rows);
    const auto starts = [&](int ring) {
        return fmax(double(cursors(ring, NEXT) - cursors(ring, OLDEST) - run.attribute(0) + 1),
                    0.0);
    };
    double own = 0, total;
    for (int ring = first; ring < end; ring++) own += starts(ring);
    if (block_sum(own, &total) == 0) run.fail();
    for (int ring = first; ring < end; ring++) totals(ring) = int64_t(total += starts(ring));
}

// Those starts, numbered through all rings. It is the first three slots and the first three
// attributes of an instruction: (cursors, totals, ends; rings, a ring's length, a window's).
struct Starts {
    const Execution& run;

    struct Step {
        int64_t ring, serial;
    };

    __device__ int64_t cursor(int64_t ring, int which) const {
        return run.view<int64_t>(0)(ring, which);
    }
    __device__ int64_t count() const { return run.view<int64_t>(1)(run.attribute(0) - 1); }
    __device__ int64_t row(Step step) const {
        return row_at(step.ring, step.serial, run.attribute(1));
    }
    __device__ bool ends(Step step) const {
        return run.view<uint64_t>(2).row(0)[row(step) / 64] >> row(step) % 64 & 1;
    }

    __device__ Step find(int64_t start) const {
        const auto totals = run.view<int64_t>(1);
        int64_t ring = 0;
        for (int64_t high = run.attribute(0) - 1; ring < high;) {
            const int64_t middle = (ring + high) / 2;
            totals(middle) <= start ? ring = middle + 1 : high = middle;
        }
        return {ring, cursor(ring, NEXT) - (run.attribute(2) - 1) - (totals(ring) - start)};
    }

    __device__ bool is_within_an_episode(int64_t start) const {
        Step step = find(start);
        for (int64_t k = 1; k < run.attribute(2); k++, step.serial++) {
            if (ends(step)) return false;
        }
        return true;
    }
};

// (those of Starts, the random stream, chosen starts), by one block. As rl::Sampler does, it
// rejects what is no window, and lists them all where they are rare. It fails if there is none.
template <class>
__device__ __noinline__ void pick_windows(const Execution run) {
    const Starts starts{run};
    Random& random = run.view<Random>(3)(0);
    const auto chosen = run.view<int64_t>(4);
    const int64_t count = starts.count();
    int found = 0;
    double rank;
    for (int64_t rejected = 0; count && found < run.rows && rejected <= count / 4;) {
        const int end = min(found + THREADS, run.rows), own = found + threadIdx.x;
        for (int i = found; !threadIdx.x && i < end; i++) chosen(i) = random.below(count);
        __syncthreads();
        const int64_t start = own < end ? chosen(own) : 0;
        const bool is_kept = own < end && starts.is_within_an_episode(start);
        const int kept = int(block_sum(is_kept, &rank));
        if (is_kept) chosen(found + int(rank)) = start;
        found += kept, rejected += end - found;
    }
    if (found == run.rows) return;

    const int64_t each = (count + THREADS - 1) / THREADS, first = threadIdx.x * each;
    double own = 0;
    for (int64_t start = first; start < first + each && start < count; start++)
        own += starts.is_within_an_episode(start);
    const double windows = block_sum(own, &rank);
    for (int i = found; i < run.rows; i++) {
        const double wanted = floor(block_sum(threadIdx.x ? 0 : random.uniform()) * windows);
        if (!windows && !threadIdx.x) chosen(i) = 0, run.fail();
        if (wanted < rank || wanted >= rank + own) continue;
        int64_t start = first;
        for (double next = rank; (next += starts.is_within_an_episode(start)) <= wanted;) start++;
        chosen(i) = start;
    }
}

// Gives each step of some windows its row, and follows it for up to n steps. It takes the windows'
// starts or, with the function 1, random words to draw those by.
template <class T>
__device__ __noinline__ void pick_rows(const Execution run) {
    enum {
        CHOSEN = 3,
        STORED_REWARDS,
        GAMMA,
        INDICES,
        ROWS,
        LAST_ROWS,
        IS_FIRST,
        REWARDS,
        DISCOUNTS
    };
    enum { LENGTH = 2, N_STEP, TIME_FIRST };
    const Starts starts{run};
    const double gamma = run.view<double>(GAMMA)(0);
    if (!(gamma >= 0 && gamma <= 1)) run.fail();
    const int length = run.size(LENGTH), windows = run.rows / length;
    run.for_each(1, [&](int r, int) {
        const int window = run.size(TIME_FIRST) ? r % windows : r / length;
        const int offset = run.size(TIME_FIRST) ? r / windows : r % length;
        const uint64_t chosen = run.view<uint64_t>(CHOSEN)(window);
        Starts::Step step =
            starts.find(run.op->function ? scaled_below(chosen, starts.count()) : chosen);
        if (!offset) run.view<int64_t>(INDICES)(window) = starts.row(step);
        step.serial += offset;
        run.view<int64_t>(ROWS)(r) = starts.row(step);
        run.view<uint8_t>(IS_FIRST)(r) = step.serial == starts.cursor(step.ring, OLDEST) ||
                                         starts.ends({step.ring, step.serial - 1});
        double sum = 0, discount = 1;
        for (int64_t taken = 1;; taken++, step.serial++) {
            sum += discount * run.view<T>(STORED_REWARDS)(starts.row(step));
            discount *= gamma;
            if (taken >= run.attribute(N_STEP) ||
                step.serial + 1 >= starts.cursor(step.ring, NEXT) || starts.ends(step))
                break;
        }
        run.view<int64_t>(LAST_ROWS)(r) = starts.row(step);
        run.view<T>(REWARDS)(r) = T(sum), run.view<T>(DISCOUNTS)(r) = T(discount);
    });
}

}  // namespace rltools_py::cuda::instructions
