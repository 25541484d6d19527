// Generalized advantage estimation on the CPU.
#pragma once

#include "core/memory.h"
#include "core/progress.h"
#include "rl/kernels/recurrences.h"

namespace rltools_py::rl {

template <class T>
struct Advantages {
    static void solve(const Gae<T>& gae, Layout layout, Progress& progress) {
        if (layout == Layout::TIME_FIRST) {
            const Buffer<T> carry(2 * gae.rows);
            progress.in_runs(gae.steps, gae.rows * MOVE, [&](size_t done, size_t count) {
                time_first(gae, gae.steps - done - count, count, carry.data());
            });
            return;
        }
        const double steps = double(gae.steps) / (layout == Layout::PACKED ? double(gae.rows) : 1);
        progress.in_runs(gae.rows, MOVE * steps,
                         [&](size_t first, size_t count) { by_rows(gae, layout, first, count); });
    }

private:
    // Call it on adjoining ranges of steps, from the last back to the first. `carry` holds 2 * rows
    // numbers.
    static void time_first(const Gae<T>& gae, size_t first, size_t count, T* carry);
    // The other layouts, for a range of rows.
    static void by_rows(const Gae<T>& gae, Layout layout, size_t first, size_t count);
};

}  // namespace rltools_py::rl
