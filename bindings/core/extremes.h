// The lesser and the greater of two numbers, or of two vectors lane by lane.
#pragma once

#include "core/everywhere.h"

namespace rltools_py::simd {

// As in NumPy, a NaN on either side wins.
template <class V>
RLTOOLS_PY_EVERYWHERE inline V min(V x, V y) {
    return x == x ? (x < y ? x : y) : x;
}

template <class V>
RLTOOLS_PY_EVERYWHERE inline V max(V x, V y) {
    return x == x ? (x > y ? x : y) : x;
}

}  // namespace rltools_py::simd
