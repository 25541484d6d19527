// Generalized advantage estimation on the CPU.
#pragma once

#include "rl/kernels/recurrences.h"

namespace rltools_py::rl {

template <class T>
struct Advantages {
    // Call it on adjoining ranges of steps, from the last back to the first. `carry` holds 2 * rows
    // numbers.
    static void time_first(const Gae<T>& gae, size_t first, size_t count, T* carry);
    // The other layouts, for a range of rows.
    static void by_rows(const Gae<T>& gae, Layout layout, size_t first, size_t count);
};

}  // namespace rltools_py::rl
