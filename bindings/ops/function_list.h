// Every function that works number by number, for the CPU and for CUDA: X(its op's name, its type).
#pragma once

#include "ops/arithmetic.h"
#include "ops/functions.h"
#include "ops/geometry.h"

#define RLTOOLS_PY_FUNCTIONS(X)      \
    X(stop_gradient, StopGradient)   \
    X(negative, Negative)            \
    X(absolute, Absolute)            \
    X(sign, Sign)                    \
    X(square, Square)                \
    X(add, Add)                      \
    X(subtract, Subtract)            \
    X(multiply, Multiply)            \
    X(divide, Divide)                \
    X(minimum, Minimum)              \
    X(maximum, Maximum)              \
    X(clip, Clip)                    \
    X(where, Where)                  \
    X(less, Less)                    \
    X(less_equal, LessEqual)         \
    X(equal, Equal)                  \
    X(not_equal, NotEqual)           \
    X(huber_gradient, HuberGradient) \
    X(huber, Huber)                  \
    X(exp, Exp)                      \
    X(expm1, Expm1)                  \
    X(log, Log)                      \
    X(log1p, Log1p)                  \
    X(sqrt, Sqrt)                    \
    X(tanh, TanhFunction)            \
    X(sigmoid, SigmoidFunction)      \
    X(softplus, Softplus)            \
    X(sin, Wave<false>)              \
    X(cos, Wave<true>)               \
    X(arctan2, Arctan2)              \
    X(power, Power)                  \
    X(floor, Floor)                  \
    X(remainder, Remainder)
