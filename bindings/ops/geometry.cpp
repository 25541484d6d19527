// Angles, powers and rounding: functions that need the C library for some or all of their range.
#include <cmath>

#include "core/vector_math.h"
#include "ops/elementwise.h"

namespace rltools_py::ops {
namespace {

template <class V, class Scalar, class... More>
V by_lane(Scalar function, V x, More... more) {
    for (size_t i = 0; i < simd::LANES<simd::Element<V>>; i++) x[i] = function(x[i], more[i]...);
    return x;
}

// Out of line, or the compiler would call the library for every lane, needed or not.
template <class V, class Mask, class Scalar, class... More>
[[gnu::noinline, gnu::cold]] V mended(V near, Mask is_far, Scalar function, V x, More... more) {
    return is_far ? by_lane(function, x, more...) : near;
}

template <bool COSINE>
struct Wave : Function<1, 5> {
    template <class V>
    static V value(V x) {
        V sine, cosine;
        simd::sincos(x, sine, cosine);
        const V near = COSINE ? cosine : sine;
        const auto is_far = ~(simd::abs(x) < 100);
        const auto exact = [](auto angle) { return COSINE ? std::cos(angle) : std::sin(angle); };
        return simd::any(is_far) ? mended(near, is_far, exact, x) : near;
    }
    static void gradient(Backward& b) {
        b.give(0, COSINE ? -b.d() * b.input(0).apply("sin") : b.d() * b.input(0).apply("cos"));
    }
};

struct Arctan2 : Function<2, 30> {
    template <class V>
    static V value(V y, V x) {
        return by_lane([](auto a, auto b) { return std::atan2(a, b); }, y, x);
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
    static V value(V x, V y) {
        return by_lane([](auto a, auto b) { return std::pow(a, b); }, x, y);
    }
    static void gradient(Backward& b) {
        const Term x = b.input(0), y = b.input(1);
        b.give(0, (y == 0).where(0, b.d() * y * x.apply("power", {y - 1})));
        b.give(1, (x == 0).where(0, b.d() * b.output() * x.apply("log")));
    }
};

struct Floor : Function<1> {
    template <class V>
    static V value(V x) {
        return by_lane([](auto a) { return std::floor(a); }, x);
    }
    static void gradient(Backward& b) { b.give(0, b.d().number(0)); }
};

// With the divisor's sign, as in Python.
struct Remainder : Function<2, 3> {
    template <class V>
    static V value(V x, V y) {
        // While the quotient is small, it is right or 1 too high, and this is exact or rounded
        // once.
        const V whole = Floor::value(x / y);
        V rest = by_lane([](auto a, auto n, auto b) { return std::fma(-n, b, a); }, x, whole, y);
        const auto is_far = ~(simd::abs(whole) < 1 << 20) | (rest != rest);
        if (simd::any(is_far))
            rest = mended(rest, is_far, [](auto a, auto b) { return std::fmod(a, b); }, x, y);
        return (rest != 0) & ((rest < 0) != (y < 0)) ? rest + y : rest;
    }
    static void gradient(Backward& b) {
        b.give(0, b.d());
        b.give(1, -b.d() * ((b.input(0) - b.output()) / b.input(1) + 0.5).apply("floor"));
    }
};

const Registration ALL[] = {
    {"sin", elementwise<Wave<false>>}, {"cos", elementwise<Wave<true>>},
    {"arctan2", elementwise<Arctan2>}, {"power", elementwise<Power>},
    {"floor", elementwise<Floor>},     {"remainder", elementwise<Remainder>},
};

}  // namespace
}  // namespace rltools_py::ops
