// Elementary functions on vectors, good to a few units in the last place.
#pragma once

#include <cmath>

#include "core/extremes.h"
#include "core/simd.h"

namespace rltools_py::simd {

template <class T>
inline constexpr T PI = T(3.14159265358979323846);

namespace detail {
template <class T>
inline constexpr bool SINGLE = sizeof(T) == 4;
template <class T>
inline constexpr int MANTISSA = SINGLE<T> ? 23 : 52;
template <class T>
inline constexpr Bits<T> BIAS = SINGLE<T> ? 127 : 1023;
// Adding this rounds to an integer, and leaves that integer in the low bits.
template <class T>
inline constexpr T ROUNDER = T(Bits<T>(3) << (MANTISSA<T> - 1));

// Constants in two parts. The first has so few bits that its small multiples are exact.
inline constexpr double LN2_HIGH = 0.693145751953125, LN2_LOW = 1.42860682030941723212e-6;
inline constexpr double HALF_PI_HIGH = 1.57080078125, HALF_PI_LOW = -4.45445510338076867831e-6;

constexpr double factorial(int n) {
    return n < 2 ? 1 : n * factorial(n - 1);
}

// 1/N! + x/(N + STEP)! + x^2/(N + 2 STEP)! + ..., up to 1/LAST!.
template <int N, int STEP, int LAST, class V>
inline V taylor(V x) {
    constexpr auto coefficient = Element<V>(1 / factorial(N));
    if constexpr (N >= LAST) {
        return broadcast(coefficient);
    } else {
        return coefficient + x * taylor<N + STEP, STEP, LAST>(x);
    }
}

// 1/N + x/(N + 2) + x^2/(N + 4) + ..., up to 1/LAST.
template <int N, int LAST, class V>
inline V odd_reciprocals(V x) {
    constexpr auto coefficient = Element<V>(1.0 / N);
    if constexpr (N >= LAST) {
        return broadcast(coefficient);
    } else {
        return coefficient + x * odd_reciprocals<N + 2, LAST>(x);
    }
}
}  // namespace detail

// NaN stays NaN.
template <class V>
inline V clamp(V x, Element<V> low, Element<V> high) {
    return at_most(at_least(x, broadcast(low)), broadcast(high));
}

template <class V>
inline V abs(V x) {
    using B = Bits<Element<V>>;
    return bit_cast<V>(bit_cast<Vector<B>>(x) & B(~B(0) >> 1));
}

// To the nearest integer, for |x| under 2^22.
template <class V>
inline V round(V x) {
    return (x + detail::ROUNDER<Element<V>>)-detail::ROUNDER<Element<V>>;
}

template <class V>
inline V sqrt(V x) {
    for (size_t i = 0; i < LANES<Element<V>>; i++) x[i] = std::sqrt(x[i]);
    return x;
}

// exp(x) - offset. It saturates at the ends of the normal range, so it is never infinite.
template <class V>
inline V exp_minus(V x, Element<V> offset) {
    using namespace detail;
    using T = Element<V>;
    x = SINGLE<T> ? clamp(x, T(-87), T(88)) : clamp(x, T(-708), T(709));
    const V rounded = x * T(1.44269504088896340736) + ROUNDER<T>;
    const V n = rounded - ROUNDER<T>;
    const V r = x - n * T(LN2_HIGH) - n * T(LN2_LOW);
    const V scale = bit_cast<V>((bit_cast<Vector<Bits<T>>>(rounded) + BIAS<T>) << MANTISSA<T>);
    return scale * (r * taylor<1, 1, (SINGLE<T> ? 7 : 13)>(r)) + (scale - offset);
}

template <class V>
inline V exp(V x) {
    return exp_minus(x, 0);
}

template <class V>
inline V tanh(V x) {
    if constexpr (detail::SINGLE<Element<V>>) {
        // A minimax rational function, whose short chains of operations overlap well.
        x = clamp(x, -10, 10);
        const V s = x * x;
        const V p = 1 + s * (1.337098732e-1f +
                             s * (3.483559223e-3f + s * (2.040715671e-5f + s * 1.306786363e-8f)));
        const V q = 1 + s * (4.670430628e-1f +
                             s * (2.583149140e-2f + s * (3.265787773e-4f + s * 7.660631708e-7f)));
        return clamp(x * p / q, -1, 1);
    } else {
        const V e = exp_minus(x + x, 1);
        return e / (e + 2);
    }
}

// The standard normal distribution function. For floats it is Abramowitz and Stegun's 7.1.26, whose
// error is under 1e-7.
template <class V>
inline V normal_cdf(V x) {
    using T = Element<V>;
    const V z = x * T(0.70710678118654752440);
    if constexpr (detail::SINGLE<T>) {
        const V size = clamp(abs(z), 0, 9), t = 1 / (1 + 0.3275911f * size);
        V series{};
        for (const T term :
             {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f})
            series = (series + term) * t;
        const V tail = size < 9 ? series * exp(-size * size) / 2 : 0 * size;
        return x > 0 ? 1 - tail : tail;
    } else {
        for (size_t i = 0; i < LANES<T>; i++) x[i] = std::erfc(-z[i]) / 2;
        return x;
    }
}

// For normal, positive x.
template <class V>
inline V log(V x) {
    using namespace detail;
    using T = Element<V>;
    using B = Vector<Bits<T>>;
    // x = 2^n m, with m between sqrt(1/2) and sqrt(2); log m = 2 atanh((m - 1) / (m + 1)).
    const Bits<T> one = bit_cast<Bits<T>>(T(1));
    const B exponent = (bit_cast<B>(x) + (one - bit_cast<Bits<T>>(T(0.70710678)))) >> MANTISSA<T>;
    const V m = bit_cast<V>(bit_cast<B>(x) - (exponent << MANTISSA<T>)+one);
    const V n = bit_cast<V>(exponent + bit_cast<Bits<T>>(ROUNDER<T>)) - (ROUNDER<T> + BIAS<T>);
    const V s = (m - 1) / (m + 1);
    const V log_m = 2 * s * odd_reciprocals<1, (SINGLE<T> ? 9 : 21)>(s * s);
    return n * T(LN2_HIGH) + (n * T(LN2_LOW) + log_m);
}

// For angles of a few hundred radians at most.
template <class V>
inline void sincos(V x, V& sine, V& cosine) {
    using namespace detail;
    using T = Element<V>;
    const V rounded = x * (2 / PI<T>)+ROUNDER<T>;
    const V n = rounded - ROUNDER<T>;
    const V r = x - n * T(HALF_PI_HIGH) - n * T(HALF_PI_LOW);
    const V s = r * taylor<1, 2, (SINGLE<T> ? 9 : 17)>(-r * r);
    const V c = taylor<0, 2, (SINGLE<T> ? 8 : 16)>(-r * r);
    const auto quadrant = bit_cast<Vector<Bits<T>>>(rounded);
    sine = (quadrant & 1) != 0 ? c : s;
    cosine = (quadrant & 1) != 0 ? s : c;
    sine = (quadrant & 2) != 0 ? -sine : sine;
    cosine = ((quadrant + 1) & 2) != 0 ? -cosine : cosine;
}

template <class V, class Scalar, class... More>
V by_lane(Scalar function, V x, More... more) {
    for (size_t i = 0; i < LANES<Element<V>>; i++) x[i] = function(x[i], more[i]...);
    return x;
}

// Out of line, or the compiler would call the library for every lane, needed or not.
template <class V, class Mask, class Scalar, class... More>
[[gnu::noinline, gnu::cold]] V mended(V near, Mask is_far, Scalar function, V x, More... more) {
    return is_far ? by_lane(function, x, more...) : near;
}

}  // namespace rltools_py::simd
