// Angles, powers and rounding: functions that need the C library for some or all of their range.
#pragma once

#include <cmath>

#include "ops/function.h"

namespace rltools_py::ops::functions {

template <bool COSINE>
struct Wave : Function<1, 5> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        V sine, cosine;
        simd::sincos(x, sine, cosine);
        const V near = COSINE ? cosine : sine;
        const auto is_far = (simd::abs(x) < 100) == 0;
        const auto exact = [](auto angle) { return COSINE ? std::cos(angle) : std::sin(angle); };
        return simd::any(is_far) ? simd::mended(near, is_far, exact, x) : near;
    }
    static void gradient(Backward& b) {
        b.give(0, COSINE ? -b.d() * b.input(0).apply("sin") : b.d() * b.input(0).apply("cos"));
    }
};

struct Arctan2 : Function<2, 30> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V y, V x) {
        return simd::by_lane([](auto a, auto b) { return std::atan2(a, b); }, y, x);
    }
    static void gradient(Backward& b) {
        const Term y = b.input(0), x = b.input(1), squares = x * x + y * y;
        const Term scaled = (squares == 0).where(0, b.d() / squares);
        b.give(0, scaled * x);
        b.give(1, -scaled * y);
    }
};

struct Power : Function<2, 30> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x, V y) {
        return simd::by_lane([](auto a, auto b) { return std::pow(a, b); }, x, y);
    }
    static void gradient(Backward& b) {
        const Term x = b.input(0), y = b.input(1);
        b.give(0, (y == 0).where(0, b.d() * y * x.apply("power", {y - 1})));
        b.give(1, (x == 0).where(0, b.d() * b.output() * x.apply("log")));
    }
};

struct Floor : Function<1> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        return simd::by_lane([](auto a) { return std::floor(a); }, x);
    }
    static void gradient(Backward& b) { b.give(0, b.d().number(0)); }
};

// Toward 0, on the way to an integer.
struct Truncate : ConstantFunction<1> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        return x < 0 ? 0 - Floor::value(-x) : Floor::value(x);
    }
};

// With the divisor's sign, as in Python.
struct Remainder : Function<2, 3> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x, V y) {
        // While the quotient is small, it is right or 1 too high, and this is exact or rounded
        // once.
        const V whole = Floor::value(x / y);
        V rest =
            simd::by_lane([](auto a, auto n, auto b) { return std::fma(-n, b, a); }, x, whole, y);
        const auto is_far = ((simd::abs(whole) < 1 << 20) == 0) | (rest != rest);
        if (simd::any(is_far))
            rest = simd::mended(rest, is_far, [](auto a, auto b) { return std::fmod(a, b); }, x, y);
        return ((rest != 0) & ((rest < 0) != (y < 0))) ? rest + y : rest;
    }
    static void gradient(Backward& b) {
        b.give(0, b.d());
        b.give(1, -b.d() * ((b.input(0) - b.output()) / b.input(1) + 0.5).apply("floor"));
    }
};

}  // namespace rltools_py::ops::functions
