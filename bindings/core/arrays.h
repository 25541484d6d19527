// Plain loops over arrays, built for each instruction set.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

namespace rltools_py {

template <class T>
struct Arrays {
    // The index of the first number that is NaN or larger in size than `bound`; else `count`.
    static size_t find_beyond(const T* values, size_t count,
                              T bound = std::numeric_limits<T>::max());
    static double sum(const T* values, size_t count);
    static double sum_of_squares(const T* values, size_t count);
    static void convert(const double* values, size_t count, T* out);
    static void add(T* target, const T* source, size_t count);
    static void scale(T* values, size_t count, T factor);
    // target += weight * (source - target)
    static void blend(T* target, const T* source, size_t count, T weight);
    // In place, for positive values.
    static void power(T* values, size_t count, T exponent);
    // Whether each number was 0 or 1.
    static bool to_flags(const T* values, size_t count, uint8_t* flags);
};

}  // namespace rltools_py
