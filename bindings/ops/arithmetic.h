// Arithmetic, comparisons and choices, as in NumPy. Ties and kinks have torch's gradients.
#pragma once

#include "ops/function.h"

namespace rltools_py::ops::functions {

struct StopGradient : ConstantFunction<1> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        return x;
    }
};

struct Negative : Function<1> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        return -x;
    }
    static void gradient(Backward& b) { b.give(0, -b.d()); }
};

struct Absolute : Function<1> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        return simd::abs(x);
    }
    static void gradient(Backward& b) { b.give(0, b.d() * b.input(0).apply("sign")); }
};

struct Sign : Function<1> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        return x == x ? truth<V>(x > 0) - truth<V>(x < 0) : x;
    }
    static void gradient(Backward& b) { b.give(0, b.d().number(0)); }
};

struct Square : Function<1> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        return x * x;
    }
    static void gradient(Backward& b) {
        const Node* last = b.builder.producer(b.d().value);
        const bool is_halved =  // as in `0.5 * x**2`
            last && last->name == "multiply" && b.builder.is_number(last->inputs[1], 0.5);
        b.give(0, (is_halved ? Term{&b.builder, last->inputs[0]} : b.d() * 2) * b.input(0));
    }
};

struct Add : Function<2> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x, V y) {
        return x + y;
    }
    static void gradient(Backward& b) {
        b.give(0, b.d());
        b.give(1, b.d());
    }
};

struct Subtract : Function<2> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x, V y) {
        return x - y;
    }
    static void gradient(Backward& b) {
        b.give(0, b.d());
        b.give(1, -b.d());
    }
};

struct Multiply : Function<2> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x, V y) {
        return x * y;
    }
    static void gradient(Backward& b) {
        b.give(0, b.d() * b.input(1));
        b.give(1, b.d() * b.input(0));
    }
};

struct Divide : Function<2, 2> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x, V y) {
        return x / y;
    }
    static void gradient(Backward& b) {
        const Term scaled = b.d() / b.input(1);
        b.give(0, scaled);
        b.give(1, -scaled * b.output());
    }
};

// The input that lost gets nothing, and a tie is split.
inline void share_between(Backward& b, const Term& first_lost, const Term& second_lost) {
    const Term d = (b.input(0) == b.input(1)).where(b.d() * 0.5, b.d());
    b.give(0, first_lost.where(0.0, d));
    b.give(1, second_lost.where(0.0, d));
}

struct Minimum : Function<2> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x, V y) {
        return simd::min(x, y);
    }
    static void gradient(Backward& b) {
        share_between(b, b.input(1) < b.input(0), b.input(0) < b.input(1));
    }
};

struct Maximum : Function<2> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x, V y) {
        return simd::max(x, y);
    }
    static void gradient(Backward& b) {
        share_between(b, b.input(0) < b.input(1), b.input(1) < b.input(0));
    }
};

struct Clip : Function<3> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x, V low, V high) {
        return simd::min(simd::max(x, low), high);
    }
    static void gradient(Backward& b) {
        const Term x = b.input(0), low = b.input(1), high = b.input(2);
        b.give(0, x.apply("within", {low, high}).where(b.d(), 0.0));
        b.give(1, ((x < low) * (low < high)).where(b.d(), 0.0));
        b.give(2, (high < x.apply("maximum", {low})).where(b.d(), 0.0));
    }
};

// within(x, low, high), which is never true if the bounds cross.
struct Within : ConstantFunction<3> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x, V low, V high) {
        return low <= x ? truth<V>(x <= high) : V{};
    }
};

struct Where : Function<3> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V condition, V yes, V no) {
        return condition != 0 ? yes : no;
    }
    static void gradient(Backward& b) {
        b.give(1, b.input(0).where(b.d(), 0.0));
        b.give(2, b.input(0).where(0.0, b.d()));
    }
};

struct Less : ConstantFunction<2> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x, V y) {
        return truth<V>(x < y);
    }
};

struct LessEqual : ConstantFunction<2> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x, V y) {
        return truth<V>(x <= y);
    }
};

struct Equal : ConstantFunction<2> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x, V y) {
        return truth<V>(x == y);
    }
};

struct NotEqual : ConstantFunction<2> {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x, V y) {
        return truth<V>(x != y);
    }
};

}  // namespace rltools_py::ops::functions
