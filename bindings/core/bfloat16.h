// bfloat16 factors of a product. Two lie in the place of one float: the CPU's instruction takes
// them so, and the products' packing and tiling then serve as they are.
#pragma once

#include "core/simd.h"

namespace rltools_py {

// What the words of a product's factors are, and for pairs, what multiplies them.
enum class Factors { NUMBERS, PAIRS, PAIRS_BY_INSTRUCTION };

#if defined(__AVX512F__)
inline constexpr Factors BEST_PAIRS = Factors::PAIRS_BY_INSTRUCTION;
#else
inline constexpr Factors BEST_PAIRS = Factors::PAIRS;
#endif

// The kind of pairs for this CPU.
inline Factors pairs_here() {
#if defined(__AVX512F__)
    if (__builtin_cpu_supports("avx512bf16")) return Factors::PAIRS_BY_INSTRUCTION;
#endif
    return Factors::PAIRS;
}

namespace bfloat16 {

using Words = simd::Vector<uint32_t>;
using Floats = simd::Vector<float>;
inline constexpr uint32_t HIGH = 0xffff0000;

// To the nearest, and ties to even, in the high half of each word. NaN stays NaN.
inline Words rounded(Floats x) {
    constexpr uint32_t QUIET = 0x400000;
    const Words bits = simd::bit_cast<Words>(x);
    return (x == x ? bits + 0x7fff + (bits >> 16 & 1) : bits | QUIET) & HIGH;
}

// The same as numbers. Doubles stay as they are.
template <class V>
inline V nearest(V x) {
    if constexpr (std::is_same_v<V, Floats>) return simd::bit_cast<Floats>(rounded(x));
    return x;
}

inline Floats paired(Floats first, Floats second) {
    return simd::bit_cast<Floats>(rounded(first) >> 16 | rounded(second));
}

constexpr size_t pairs_in(size_t count) {
    return (count + 1) / 2;
}

// matrix[rows, width] to [rows, pairs_in(width)]. A missing number is 0.
inline void pair_columns(const float* matrix, size_t rows, size_t width, size_t stride,
                         float* pairs) {
    constexpr size_t W = simd::LANES<float>;
    for (size_t row = 0; row < rows; row++, matrix += stride, pairs += pairs_in(width)) {
        for (size_t i = 0; i < width; i += 2 * W) {
            const size_t count = std::min(2 * W, width - i), low = std::min(count, W);
            const Floats a = simd::load(matrix + i, low);
            const Floats b = simd::load(matrix + i + low, count - low);
            simd::store(pairs + i / 2,
                        paired(simd::every_other<0>(a, b), simd::every_other<1>(a, b)),
                        pairs_in(count));
        }
    }
}

// matrix[rows, width] to [pairs_in(rows), width].
inline void pair_rows(const float* matrix, size_t rows, size_t width, size_t stride, float* pairs) {
    for (size_t row = 0; row < rows; row += 2, matrix += 2 * stride, pairs += width) {
        if (row + 1 < rows) {
            simd::map(width, pairs, paired, matrix, matrix + stride);
        } else {
            simd::map(width, pairs, [](Floats x) { return paired(x, Floats{}); }, matrix);
        }
    }
}

}  // namespace bfloat16

// sum + factor * line; for pairs, both their products, in the instruction's order.
template <Factors FACTORS, class T>
[[gnu::always_inline]] inline simd::Vector<T> multiply_add(simd::Vector<T> sum, T factor,
                                                           simd::Vector<T> line) {
    using namespace bfloat16;
    using simd::bit_cast;
    if constexpr (FACTORS == Factors::NUMBERS) {
        return sum + factor * line;
    } else if constexpr (FACTORS == Factors::PAIRS) {
        const Words a = simd::broadcast(bit_cast<uint32_t>(factor)), b = bit_cast<Words>(line);
        sum += bit_cast<Floats>(a & HIGH) * bit_cast<Floats>(b & HIGH);
        return sum + bit_cast<Floats>(a << 16) * bit_cast<Floats>(b << 16);
    } else {
#if defined(__AVX512F__)
        // As assembly, since the intrinsic would need a flag that other AVX-512 CPUs cannot have.
        const Words a = simd::broadcast(bit_cast<uint32_t>(factor));
        asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(line));
#else
        static_assert(FACTORS != FACTORS, "only AVX-512 has the instruction");
#endif
        return sum;
    }
}

}  // namespace rltools_py
