// What the functions that work number by number are written with.
#pragma once

#include "core/math.h"
#include "ops/backward.h"

namespace rltools_py::ops {

// A function is a struct with `value`, on vectors, and a `gradient` rule. Its base says how many
// inputs it has, and its work for a number. Without a rule, a gradient that reaches it is an error.
template <size_t COUNT, int COST = 1>
struct Function {
    static constexpr size_t INPUTS = COUNT;
    static constexpr double WORK = COST * MOVE / 2;
    static constexpr bool IS_CONSTANT = false;
    static constexpr void (*gradient)(Backward&) = nullptr;
};

// The base of one through which no gradient flows.
template <size_t COUNT>
struct ConstantFunction : Function<COUNT> {
    static constexpr bool IS_CONSTANT = true;
};

// A condition is 1 or 0.
template <class V, class Mask>
RLTOOLS_PY_EVERYWHERE V truth(Mask mask) {
    return mask ? simd::broadcast(simd::Element<V>(1)) : V{};
}

}  // namespace rltools_py::ops
