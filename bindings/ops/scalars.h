// Arithmetic on single numbers that ops share with their CUDA forms.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "core/random.h"

namespace rltools_py::ops {

// By SplitMix64.
template <class T>
RLTOOLS_PY_EVERYWHERE T uniform_at(uint64_t key, uint64_t place) {
    uint64_t z = key + (place + 1) * 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    return share_of<T>((z ^ (z >> 27)) * 0x94d049bb133111eb);
}

// Wellons' lowbias32, with half of the key before each round.
RLTOOLS_PY_EVERYWHERE inline uint32_t dropout_hash(uint32_t column, uint64_t key) {
    uint32_t x = column * 0x9e3779b9 + uint32_t(key);
    x = (x ^ x >> 16) * 0x7feb352d + uint32_t(key >> 32);
    x = (x ^ x >> 15) * 0x846ca68b;
    return x ^ x >> 16;
}

// Whether a later number replaces the highest so far. The first of equal ones wins, and so does a
// NaN.
template <class T>
RLTOOLS_PY_EVERYWHERE bool beats(T number, T highest) {
    return !(number <= highest) & (highest == highest);
}

// An integer that is ordered as the number is, with NaN last.
template <class T>
RLTOOLS_PY_EVERYWHERE auto sorting_key(T number) {
    using Key = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
    if (number != number) return std::numeric_limits<Key>::max();
    const T size = std::fabs(number);
    Key bits;
    memcpy(&bits, &size, sizeof(T));
    return number < 0 ? -bits : bits;
}

// One choice of a draw, which is the last that has a share when some of the `rest` is left.
template <class V>
RLTOOLS_PY_EVERYWHERE void pass_share(V share, V choice, V& rest, V& chosen) {
    chosen = ((rest >= 0) & (share > 0)) ? choice : chosen;
    rest -= share > 0 ? share : V{};
}

}  // namespace rltools_py::ops
