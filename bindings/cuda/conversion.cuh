// The kernel that copies arrays of any strides and number types.
#pragma once

#include <cmath>

#include "cuda/platform.cuh"

namespace rltools_py::cuda {

template <class T>
__device__ T& item(char* at) {
    return *reinterpret_cast<T*>(at);
}

__device__ inline int64_t read_integer(char* at, const Strided& type) {
    const int spare = 64 - 8 * type.item_bytes;
    const uint64_t bits = type.item_bytes == 8   ? item<uint64_t>(at)
                          : type.item_bytes == 4 ? item<uint32_t>(at)
                          : type.item_bytes == 2 ? item<uint16_t>(at)
                                                 : item<uint8_t>(at);
    return type.kind == 'i' ? int64_t(bits << spare) >> spare : int64_t(bits);
}

__device__ inline double read_number(char* at, const Strided& type) {
    if (type.kind == 'V') return __uint_as_float(unsigned(item<uint16_t>(at)) << 16);
    if (type.kind != 'f') return double(read_integer(at, type));
    if (type.item_bytes > 2) return type.item_bytes == 8 ? item<double>(at) : item<float>(at);
    const int half = item<uint16_t>(at), exponent = half >> 10 & 31, fraction = half & 1023;
    const double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                        : exponent     ? ldexp(1024.0 + fraction, exponent - 25)
                                       : ldexp(double(fraction), -24);
    return half >> 15 ? -size : size;
}

__global__ void __launch_bounds__(THREADS)
    convert(const __grid_constant__ Conversion c, const int64_t count, const Faults faults) {
    for (int64_t i = int64_t(blockIdx.x) * THREADS + threadIdx.x; i < count;
         i += int64_t(gridDim.x) * THREADS) {
        char *from = reinterpret_cast<char*>(c.source.at),
             *to = reinterpret_cast<char*>(c.target.at);
        int64_t rest = i;
        for (int axis = c.axes; axis-- > 0; rest /= c.shape[axis]) {
            const int64_t position = rest % c.shape[axis];
            from +=
                (c.rows && !axis ? reinterpret_cast<const int64_t*>(c.rows)[position] : position) *
                c.source.strides[axis];
            to += position * c.target.strides[axis];
        }
        const int bytes = c.target.item_bytes;
        const bool is_same = c.source.kind == c.target.kind && c.source.item_bytes == bytes;
        if (is_same || c.target.kind == 'i' || c.target.kind == 'u') {
            const bool is_whole = is_same || (c.source.kind != 'f' && c.source.kind != 'V');
            const int64_t bits =
                is_whole ? read_integer(from, c.source) : int64_t(read_number(from, c.source));
            if (bytes == 8) item<int64_t>(to) = bits;
            if (bytes == 4) item<uint32_t>(to) = uint32_t(bits);
            if (bytes == 2) item<uint16_t>(to) = uint16_t(bits);
            if (bytes == 1) item<uint8_t>(to) = uint8_t(bits);
            continue;
        }
        const double number = read_number(from, c.source);
        if (c.target.kind == 'b' && c.fault && number != 0 && number != 1) faults.report(c.fault);
        if (bytes == 8) item<double>(to) = number;
        if (bytes == 4) item<float>(to) = float(number);
        if (bytes == 1) item<uint8_t>(to) = number != 0;
    }
}

}  // namespace rltools_py::cuda
