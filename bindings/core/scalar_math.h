// The functions of vector_math.h, for vectors of one number.
#pragma once

#include <cmath>

#include "core/everywhere.h"
#include "core/extremes.h"

namespace rltools_py::simd {

template <class V>
using Element = V;

template <class V>
RLTOOLS_PY_EVERYWHERE V broadcast(V x) {
    return x;
}

RLTOOLS_PY_EVERYWHERE inline bool any(bool mask) {
    return mask;
}

template <class V>
RLTOOLS_PY_EVERYWHERE V clamp(V x, double low, double high) {
    return x < V(low) ? V(low) : x > V(high) ? V(high) : x;
}

template <class V>
RLTOOLS_PY_EVERYWHERE V relu_of(V x) {
    return x < 0 ? V{} : x;
}

template <class V>
RLTOOLS_PY_EVERYWHERE V abs(V x) {
    return std::fabs(x);
}

template <class V>
RLTOOLS_PY_EVERYWHERE V sqrt(V x) {
    return std::sqrt(x);
}

template <class V>
RLTOOLS_PY_EVERYWHERE V exp(V x) {
    return std::exp(x);
}

template <class V>
RLTOOLS_PY_EVERYWHERE V log(V x) {
    return std::log(x);
}

template <class V>
RLTOOLS_PY_EVERYWHERE V tanh(V x) {
    return std::tanh(x);
}

template <class V>
RLTOOLS_PY_EVERYWHERE V exp_minus(V x, double offset) {
    return std::expm1(x) + V(1 - offset);
}

template <class V>
RLTOOLS_PY_EVERYWHERE V normal_cdf(V x) {
    return std::erfc(x * V(-0.70710678118654752440)) / 2;
}

template <class V>
RLTOOLS_PY_EVERYWHERE void sincos(V x, V& sine, V& cosine) {
    sine = std::sin(x), cosine = std::cos(x);
}

template <class V, class Scalar, class... More>
RLTOOLS_PY_EVERYWHERE V by_lane(Scalar function, V x, More... more) {
    return function(x, more...);
}

template <class V, class Scalar, class... More>
RLTOOLS_PY_EVERYWHERE V mended(V, bool, Scalar function, V x, More... more) {
    return function(x, more...);
}

}  // namespace rltools_py::simd
