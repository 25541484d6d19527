// Every function that works number by number, for the CPU and for CUDA: X(its op's name, its type).
#pragma once

#include "ops/arithmetic.h"
#include "ops/functions.h"
#include "ops/geometry.h"
#include "ops/integers.h"

#define RLTOOLS_PY_FUNCTIONS(X)                 \
    X(stop_gradient, StopGradient)              \
    X(negative, Negative)                       \
    X(absolute, Absolute)                       \
    X(sign, Sign)                               \
    X(square, Square)                           \
    X(add, Add)                                 \
    X(subtract, Subtract)                       \
    X(multiply, Multiply)                       \
    X(divide, Divide)                           \
    X(minimum, Minimum)                         \
    X(maximum, Maximum)                         \
    X(clip, Clip)                               \
    X(within, Within)                           \
    X(where, Where)                             \
    X(less, Less)                               \
    X(less_equal, LessEqual)                    \
    X(equal, Equal)                             \
    X(not_equal, NotEqual)                      \
    X(huber_gradient, HuberGradient)            \
    X(huber, Huber)                             \
    X(exp, Exp)                                 \
    X(expm1, Expm1)                             \
    X(log, Log)                                 \
    X(log1p, Log1p)                             \
    X(sqrt, Sqrt)                               \
    X(tanh, TanhFunction)                       \
    X(sigmoid, SigmoidFunction)                 \
    X(softplus, Softplus)                       \
    X(sin, Wave<false>)                         \
    X(cos, Wave<true>)                          \
    X(arctan2, Arctan2)                         \
    X(power, Power)                             \
    X(floor, Floor)                             \
    X(truncate, Truncate)                       \
    X(remainder, Remainder)                     \
    X(integer_add, IntegerAdd)                  \
    X(integer_subtract, IntegerSubtract)        \
    X(integer_multiply, IntegerMultiply)        \
    X(integer_divide, IntegerDivide)            \
    X(unsigned_divide, UnsignedDivide)          \
    X(bitwise_and, BitwiseAnd)                  \
    X(bitwise_or, BitwiseOr)                    \
    X(bitwise_xor, BitwiseXor)                  \
    X(left_shift, LeftShift)                    \
    X(right_shift, RightShift)                  \
    X(unsigned_right_shift, UnsignedRightShift) \
    X(integer_equal, IntegerEqual)              \
    X(integer_less, IntegerLess)                \
    X(unsigned_less, UnsignedLess)              \
    X(integer_to_float, IntegerToFloat)         \
    X(unsigned_to_float, UnsignedToFloat)
