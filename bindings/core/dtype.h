// The types of numbers that memory can hold.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rltools_py {

// Arithmetic is done in the first two. The others are moved, and converted from and to.
enum class Dtype { FLOAT32, FLOAT64, INT64, BOOL, UINT8, INT8, INT16, UINT16, INT32, UINT32 };

constexpr size_t item_bytes(Dtype dtype) {
    if (dtype == Dtype::FLOAT64 || dtype == Dtype::INT64) return 8;
    if (dtype == Dtype::FLOAT32 || dtype >= Dtype::INT32) return 4;
    return dtype >= Dtype::INT16 ? 2 : 1;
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
    if (dtype == Dtype::INT32) return function(int32_t{});
    if (dtype == Dtype::UINT32) return function(uint32_t{});
    if (dtype == Dtype::INT16) return function(int16_t{});
    if (dtype == Dtype::UINT16) return function(uint16_t{});
    if (dtype == Dtype::INT8) return function(int8_t{});
    if (item_bytes(dtype) == 1) return function(uint8_t{});
    with_float(dtype, function);
}

// For code that only moves items: one type for each size.
template <class Function>
decltype(auto) with_item_size(Dtype dtype, Function function) {
    if (item_bytes(dtype) == 1) return function(uint8_t{});
    if (item_bytes(dtype) == 2) return function(uint16_t{});
    if (item_bytes(dtype) == 4) return function(float{});
    return function(double{});
}

}  // namespace rltools_py
