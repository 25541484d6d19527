// Exact 64-bit integers, which wrap around as NumPy's do. Their bits lie in a float64 value, so
// that the ops that only move numbers serve them too. A comparison gives an ordinary 1 or 0.
#pragma once

#include <cstdint>
#include <cstring>

#include "ops/function.h"

namespace rltools_py::ops::functions {

template <class To, class From>
RLTOOLS_PY_EVERYWHERE To bit_cast(From x) {
    To y;
    memcpy(&y, &x, sizeof(y));
    return y;
}

// Calls F::of on each lane's uint64_t. It gives another, or a double.
template <class F, size_t COUNT = 2>
struct OnIntegers : ConstantFunction<COUNT> {
    template <class V, class... Others>
    RLTOOLS_PY_EVERYWHERE static V value(V x, [[maybe_unused]] Others... others) {
        if constexpr (std::is_same_v<simd::Element<V>, double>) {
            const auto on_lane = [](auto... lanes) {
                return bit_cast<double>(F::of(bit_cast<uint64_t>(lanes)...));
            };
            return simd::by_lane(on_lane, x, others...);
        } else {
            return x;  // never emitted
        }
    }
};

#define RLTOOLS_PY_ON_INTEGERS(Name, result)                                              \
    struct Name : OnIntegers<Name> {                                                      \
        RLTOOLS_PY_EVERYWHERE static auto of(uint64_t a, uint64_t b) { return (result); } \
    }

RLTOOLS_PY_ON_INTEGERS(IntegerAdd, a + b);
RLTOOLS_PY_ON_INTEGERS(IntegerSubtract, a - b);
RLTOOLS_PY_ON_INTEGERS(IntegerMultiply, a* b);
RLTOOLS_PY_ON_INTEGERS(BitwiseAnd, a& b);
RLTOOLS_PY_ON_INTEGERS(BitwiseOr, a | b);
RLTOOLS_PY_ON_INTEGERS(BitwiseXor, a ^ b);
RLTOOLS_PY_ON_INTEGERS(LeftShift, b < 64 ? a << b : 0);
RLTOOLS_PY_ON_INTEGERS(UnsignedRightShift, b < 64 ? a >> b : 0);
RLTOOLS_PY_ON_INTEGERS(RightShift, int64_t(a) >> (b < 64 ? b : 63));
RLTOOLS_PY_ON_INTEGERS(UnsignedDivide, b ? a / b : 0);
RLTOOLS_PY_ON_INTEGERS(IntegerEqual, double(a == b));
RLTOOLS_PY_ON_INTEGERS(UnsignedLess, double(a < b));
RLTOOLS_PY_ON_INTEGERS(IntegerLess, double(int64_t(a) < int64_t(b)));
#undef RLTOOLS_PY_ON_INTEGERS

// Rounds down. The processor would trap on a divisor of 0, and on the lowest number over -1.
struct IntegerDivide : OnIntegers<IntegerDivide> {
    RLTOOLS_PY_EVERYWHERE static uint64_t of(uint64_t a, uint64_t b) {
        const int64_t x = int64_t(a), y = int64_t(b);
        if (y == 0 || y == -1) return a * b;
        return uint64_t(x / y - (x % y != 0 && (x < 0) != (y < 0)));
    }
};

struct IntegerToFloat : OnIntegers<IntegerToFloat, 1> {
    RLTOOLS_PY_EVERYWHERE static double of(uint64_t a) { return double(int64_t(a)); }
};

struct UnsignedToFloat : OnIntegers<UnsignedToFloat, 1> {
    RLTOOLS_PY_EVERYWHERE static double of(uint64_t a) { return double(a); }
};

}  // namespace rltools_py::ops::functions
