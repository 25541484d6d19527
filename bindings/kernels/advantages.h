// Generalized advantage estimation.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rltools_py::kernels {

// Time first: [steps, columns], and `values` one step longer.
template <class T>
struct Gae {
    size_t steps, columns;
    const T *rewards, *values;
    const uint8_t* terminated;
    const uint8_t* truncated;  // null, with final_values, if no step is
    const T* final_values;
    const uint8_t* mask;  // may be null
    T gamma, lambda;
    T *advantages, *returns;
    T* carry;  // [2, columns]: the following step's value and advantage

    // Call it on adjoining ranges, from the last step back to the first.
    void run(size_t first, size_t count) const;
};

}  // namespace rltools_py::kernels
