// What other ops use of `view`.
#pragma once

#include "core/simd.h"
#include "ops/backward.h"

namespace rltools_py::ops {

inline Attributes view_of(size_t offset, const std::vector<size_t>& sizes,
                          const std::vector<size_t>& strides) {
    return {{"offset", offset},
            {"sizes", Integers(sizes.begin(), sizes.end())},
            {"strides", Integers(strides.begin(), strides.end())}};
}

// Terms with the same sum, in which the gradients of like slices of one array are one op. A loop
// over `x[t]` would otherwise fill a whole array with zeros for each step.
Values join_unviews(Builder& builder, const Values& terms);

// Calls function(offset) on vectors that cover a run, of which the last may overlap.
template <class T, class Function>
void cover(size_t length, Function function) {
#pragma GCC unroll 4
    for (size_t i = 0; i + simd::LANES<T> < length; i += simd::LANES<T>) function(i);
    function(length - simd::LANES<T>);
}

}  // namespace rltools_py::ops
