// The types of numbers that memory can hold.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rltools_py {

// Arithmetic is done in the first two. The others are only converted from and to.
enum class Dtype { FLOAT32, FLOAT64, INT64, BOOL, UINT8 };

constexpr size_t item_bytes(Dtype dtype) {
    return dtype == Dtype::BOOL || dtype == Dtype::UINT8 ? 1 : dtype == Dtype::FLOAT32 ? 4 : 8;
}

constexpr bool is_float(Dtype dtype) {
    return dtype == Dtype::FLOAT32 || dtype == Dtype::FLOAT64;
}

// Calls function(zero), whose argument has the C++ type of a float dtype.
template <class Function>
decltype(auto) with_float(Dtype dtype, Function function) {
    if (dtype == Dtype::FLOAT32) return function(float{});
    return function(double{});
}

// The same for any dtype. A bool is a byte, which may hold anything.
template <class Function>
void with_item(Dtype dtype, Function function) {
    if (dtype == Dtype::INT64) return function(int64_t{});
    if (item_bytes(dtype) == 1) return function(uint8_t{});
    with_float(dtype, function);
}

}  // namespace rltools_py
