// Elementary functions, over their whole range.
#pragma once

#include <limits>

#include "ops/activations.h"
#include "ops/function.h"

namespace rltools_py::ops::functions {

using simd::broadcast;
using simd::Element;

template <class V>
using Limits = std::numeric_limits<Element<V>>;

struct Exp : Function<1, 4> {
    // Where simd::exp saturates, the square of the half's is infinite, tiny or 0, as it should be.
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        const auto far = simd::abs(x) > 80;
        const V near = simd::exp(far ? x / 2 : x);
        return far ? near * near : near;
    }
    static void gradient(Backward& b) { b.give(0, b.d() * b.output()); }
};

struct Expm1 : Function<1, 4> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        const V near = simd::exp_minus(x > 80 ? x / 2 : x, 1);
        return x > 80 ? near * near : near;
    }
    static void gradient(Backward& b) { b.give(0, b.d() * (b.output() + 1)); }
};

struct Log : Function<1, 4> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        using T = Element<V>;
        constexpr T LIFT = 0x1p60, LOG_LIFT = T(41.58883083359671856503);  // for denormal numbers
        const auto denormal = x < Limits<V>::min();
        V y = simd::log(denormal ? x * LIFT : x) - (denormal ? broadcast(LOG_LIFT) : V{});
        y = x == 0 ? broadcast(-Limits<V>::infinity()) : y;
        y = x <= Limits<V>::max() ? y : x;
        return x < 0 ? broadcast(Limits<V>::quiet_NaN()) : y;
    }
    static void gradient(Backward& b) { b.give(0, b.d() / b.input(0)); }
};

struct Log1p : Function<1, 5> {
    // The quotient undoes the rounding of 1 + x.
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        const V sum = 1 + x, y = Log::value(sum);
        return sum == 1 ? x : sum == x ? y : y * (x / (sum - 1));
    }
    static void gradient(Backward& b) { b.give(0, b.d() / (b.input(0) + 1)); }
};

struct Sqrt : Function<1, 2> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        return simd::sqrt(x);
    }
    static void gradient(Backward& b) { b.give(0, b.d() * 0.5 / b.output()); }
};

struct TanhFunction : Function<1, 4> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        return Tanh::value(x);
    }
    static void gradient(Backward& b) {
        b.give(0, b.d() * (b.d().number(1) - b.output().apply("square")));
    }
};

struct SigmoidFunction : Function<1, 4> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        return 1 / (1 + Exp::value(-x));
    }
    static void gradient(Backward& b) {
        b.give(0, b.d() * b.output() * (b.d().number(1) - b.output()));
    }
};

struct Softplus : Function<1, 8> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        return simd::max(x, V{}) + Log1p::value(Exp::value(-simd::abs(x)));
    }
    static void gradient(Backward& b) { b.give(0, b.d() * b.input(0).apply("sigmoid")); }
};

// huber(x, delta)
struct Huber : Function<2, 2> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x, V delta) {
        const V size = simd::abs(x), near = size > delta ? delta : size;
        return near * (size - near / 2);
    }
    static void gradient(Backward& b) {
        const Term x = b.input(0), delta = b.input(1);
        b.give(0, b.d().apply("huber_gradient", {x, delta}));
        b.give(1, b.d() * (x.apply("absolute") - delta).apply("maximum", {0}));
    }
};

// huber_gradient(d, x, delta) saves a pass, since this loss is often on all pairs of quantiles.
struct HuberGradient : Function<3> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V d, V x, V delta) {
        const V above = -delta > x ? -delta : x;
        return d * (delta < above ? delta : above);
    }
    static void gradient(Backward& b) {
        const Term x = b.input(1), delta = b.input(2), both = b.d() * b.input(0);
        const Term is_near = x.apply("absolute") <= delta;
        b.give(0, b.d().apply("huber_gradient", {x, delta}));
        b.give(1, is_near.where(both, 0.0));
        b.give(2, is_near.where(0.0, both * x.apply("sign")));
    }
};

}  // namespace rltools_py::ops::functions
