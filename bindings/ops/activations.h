// The activations and their derivatives, on vectors.
#pragma once

#include "core/activation.h"
#include "core/math.h"

namespace rltools_py::ops {

// Each has value(x), and chain(d, kept): d times the derivative. `kept` is x where
// keeps_pre_activations says so, and else value(x).
struct Relu {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        return simd::relu_of(x);
    }
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V chain(V d, V y) {
        return y <= 0 ? V{} : d;
    }
};

struct Tanh {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        return simd::tanh(x);
    }
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V chain(V d, V y) {
        return d * (1 - y * y);
    }
};

struct Sigmoid {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        return 1 / (1 + simd::exp(-x));
    }
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V chain(V d, V y) {
        return d * y * (1 - y);
    }
};

struct FastTanh {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        x = simd::clamp(x, -3, 3);
        return x * (27 + x * x) / (27 + 9 * x * x);
    }
    // rl-tools uses tanh's derivative here, 1 - y^2. This one is the function's own.
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V chain(V d, V x) {
        x = simd::clamp(x, -3, 3);
        const V root = (9 - x * x) / (9 + 3 * x * x);
        return d * root * root;
    }
};

// rl-tools halves the argument of the usual GELU's tanh.
struct RlToolsGelu {
    static constexpr double SCALE = 0.39894228040143267794, CUBIC = 0.044715;

    template <class V>
    RLTOOLS_PY_EVERYWHERE static V gate(V x) {
        using T = simd::Element<V>;
        return simd::tanh(T(SCALE) * (x + T(CUBIC) * x * x * x));
    }
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        return x / 2 * (1 + gate(x));
    }
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V chain(V d, V x) {
        using T = simd::Element<V>;
        x = simd::clamp(x, -20, 20);  // the gate is flat out there, and x^2 must not overflow
        const V t = gate(x);
        return d * (1 + t + x * (1 - t * t) * T(SCALE) * (1 + T(3 * CUBIC) * x * x)) / 2;
    }
};

// Below this, the smooth ones are within 1e-32 of 0, and exp would soon saturate.
inline constexpr double FLAT = -80;

template <class V>
RLTOOLS_PY_EVERYWHERE V above_flat(V x) {
    return x < simd::Element<V>(FLAT) ? simd::broadcast(simd::Element<V>(FLAT)) : x;
}

struct Silu {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        x = above_flat(x);
        return x * Sigmoid::value(x);
    }
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V chain(V d, V x) {
        x = simd::clamp(x, FLAT, -FLAT);
        const V gate = Sigmoid::value(x);
        return d * gate * (1 + x * (1 - gate));
    }
};

struct Elu {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        return x > 0 ? x : simd::exp_minus(x, 1);
    }
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V chain(V d, V y) {
        return y > 0 ? d : d * (y + 1);
    }
};

struct LeakyRelu {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        return chain(x, x);
    }
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V chain(V d, V y) {
        return y > 0 ? d : d * simd::Element<V>(0.01);
    }
};

struct Mish {
    // tanh(softplus(x)), from e = exp(x). It is 1 long before the square overflows.
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V gate(V e) {
        return e * (e + 2) / (e * (e + 2) + 2);
    }
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        return above_flat(x) * gate(simd::exp(simd::clamp(x, FLAT, 20)));
    }
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V chain(V d, V x) {
        x = simd::clamp(x, FLAT, 20);
        const V e = simd::exp(x), t = gate(e), rest = 2 / (e * (e + 2) + 2);  // which is 1 - t
        return d * (t + x * rest * (1 + t) * e / (1 + e));
    }
};

struct Gelu {
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V value(V x) {
        return above_flat(x) * simd::normal_cdf(x);
    }
    template <class V>
    RLTOOLS_PY_EVERYWHERE static V chain(V d, V x) {
        using T = simd::Element<V>;
        constexpr T PEAK = T(0.39894228040143267794);  // of the normal density
        const V near = simd::clamp(x, -12, 12);
        return d * (simd::normal_cdf(x) + near * PEAK * simd::exp(-near * near / 2));
    }
};

// Calls `function` with the activation's struct, unless it is the identity.
template <class Function>
RLTOOLS_PY_EVERYWHERE void with_activation(Activation activation, Function function) {
    switch (activation) {
        case Activation::IDENTITY:
            return;
        case Activation::RELU:
            return function(Relu{});
        case Activation::TANH:
            return function(Tanh{});
        case Activation::FAST_TANH:
            return function(FastTanh{});
        case Activation::SIGMOID:
            return function(Sigmoid{});
        case Activation::RL_TOOLS_GELU:
            return function(RlToolsGelu{});
        case Activation::SILU:
            return function(Silu{});
        case Activation::ELU:
            return function(Elu{});
        case Activation::LEAKY_RELU:
            return function(LeakyRelu{});
        case Activation::MISH:
            return function(Mish{});
        case Activation::GELU:
            return function(Gelu{});
    }
}

}  // namespace rltools_py::ops
