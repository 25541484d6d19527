// The compiler's vector types, as wide as the instruction set allows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

namespace rltools_py::simd {

#if defined(__AVX512F__)
inline constexpr size_t BYTES = 64;
#elif defined(__AVX__)
inline constexpr size_t BYTES = 32;
#else
inline constexpr size_t BYTES = 16;
#endif

#if defined(__aarch64__)
inline constexpr bool IS_NEON = true;
#else
inline constexpr bool IS_NEON = false;
#endif

inline constexpr size_t REGISTERS = BYTES == 64 || IS_NEON ? 32 : 16;

template <class T>
struct VectorOf {
    typedef T type __attribute__((vector_size(BYTES)));
};
template <class T>
using Vector = typename VectorOf<T>::type;
template <class T>
inline constexpr size_t LANES = BYTES / sizeof(T);

// A vector's element type, and the unsigned integer of the same size.
template <class V>
using Element = std::decay_t<decltype(std::declval<V>()[0])>;
template <class T>
using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

template <class To, class From>
inline To bit_cast(From from) {
    To to;
    std::memcpy(&to, &from, sizeof(To));
    return to;
}

template <class T>
inline Vector<T> broadcast(T value) {
    return value - Vector<T>{};
}

template <class T>
inline Vector<T> load(const T* from) {
    Vector<T> vector;
    std::memcpy(&vector, from, BYTES);
    return vector;
}

template <class T>
inline void store(T* to, Vector<T> vector) {
    std::memcpy(to, &vector, BYTES);
}

// The first `count` lanes; the others are zero. A copy of a run-time length would be a call, and
// would stall the load after it.
template <class T>
inline Vector<T> load(const T* from, size_t count) {
    if (count == LANES<T>) return load(from);
    [[maybe_unused]] const size_t words = count * sizeof(T) / 4;
#if defined(__AVX512F__)
    return bit_cast<Vector<T>>(_mm512_maskz_loadu_epi32(__mmask16((1u << words) - 1), from));
#elif defined(__AVX2__)
    const __m256i mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(int(words)),
                                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    return bit_cast<Vector<T>>(_mm256_maskload_epi32(reinterpret_cast<const int*>(from), mask));
#else
    Vector<T> vector{};
    for (size_t i = 0; i < LANES<T>; i++) {
        if (i < count) vector[i] = from[i];
    }
    return vector;
#endif
}

template <class T>
inline void store(T* to, Vector<T> vector, size_t count) {
    if (count == LANES<T>) return store(to, vector);
#if defined(__AVX512F__)
    const size_t words = count * sizeof(T) / 4;
    _mm512_mask_storeu_epi32(to, __mmask16((1u << words) - 1), bit_cast<__m512i>(vector));
#else
    // AVX2's masked store is slow on AMD's cores.
    const char* bytes = reinterpret_cast<const char*>(&vector);
#pragma GCC unroll 4
    for (size_t piece = LANES<T> / 2; piece > 0; piece /= 2) {
        if (!(count & piece)) continue;
        std::memcpy(to, bytes, piece * sizeof(T));
        to += piece;
        bytes += piece * sizeof(T);
    }
#endif
}

// Lane i is from[i * stride]. Lanes from `count` on repeat the last.
template <class T>
inline Vector<T> load_strided(const T* from, size_t stride, size_t count) {
    Vector<T> vector{};
#pragma GCC unroll 16
    for (size_t i = 0; i < LANES<T>; i++) {
        vector[i] = *from;
        from += i + 1 < count ? stride : 0;
    }
    return vector;
}

// out[i] = function(inputs[i]...), a vector at a time.
template <class T, class Function, class... Inputs>
inline void map(size_t count, T* out, Function function, const Inputs*... inputs) {
    size_t i = 0;
    for (; i + LANES<T> <= count; i += LANES<T>) store(out + i, function(load(inputs + i)...));
    if (i < count) store(out + i, function(load(inputs + i, count - i)...), count - i);
}

namespace detail {
// Those lanes of a and b, which are numbered on from a's.
template <size_t... LANE, class V>
inline V shuffle(V a, V b) {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, LANE...);
#else
    return __builtin_shuffle(a, b, Vector<Bits<Element<V>>>{LANE...});
#endif
}

template <size_t STEP, bool HIGH, class V, size_t... I>
inline V butterfly(V a, V b, std::index_sequence<I...>) {
    constexpr size_t N = sizeof...(I);
    constexpr size_t SHIFT = HIGH ? STEP : 0;
    return shuffle<((I & STEP ? N + I - STEP : I) + SHIFT)...>(a, b);
}

template <size_t STEP, class V, size_t... I>
inline V shift(V a, V b, std::index_sequence<I...>) {
    return shuffle<(I + STEP)...>(a, b);
}

template <size_t FIRST, class V, size_t... I>
inline V every_other(V a, V b, std::index_sequence<I...>) {
    return shuffle<(FIRST + 2 * I)...>(a, b);
}

}  // namespace detail

// Every other lane of a, and then of b, from lane FIRST on.
template <size_t FIRST, class V>
inline V every_other(V a, V b) {
    return detail::every_other<FIRST>(a, b, std::make_index_sequence<LANES<Element<V>>>{});
}

// One column of that many rows. Narrow rows are read whole, and shuffled.
template <class T>
inline Vector<T> load_column(const T* rows, size_t width, size_t column, size_t count) {
    constexpr size_t W = LANES<T>;
    const auto half = [](size_t odd, Vector<T> a, Vector<T> b) {
        return odd ? every_other<1>(a, b) : every_other<0>(a, b);
    };
    if (count == W && width == 2) return half(column, load(rows), load(rows + W));
    if (count == W && width == 4) {
        return half(column / 2, half(column % 2, load(rows), load(rows + W)),
                    half(column % 2, load(rows + 2 * W), load(rows + 3 * W)));
    }
    return load_strided(rows + column, width, count);
}

// 0, 1, 2, ...
template <class T>
inline Vector<T> lane_numbers() {
    Vector<T> numbers{};
    for (size_t i = 0; i < LANES<T>; i++) numbers[i] = T(i);
    return numbers;
}

// The lanes of a from STEP on, and then the first of b.
template <size_t STEP, class V>
inline V shift(V a, V b) {
    return detail::shift<STEP>(a, b, std::make_index_sequence<LANES<Element<V>>>{});
}

// The even (or, if HIGH, the odd) runs of STEP lanes of a and b, interleaved.
template <size_t STEP, bool HIGH, class V>
inline V butterfly(V a, V b) {
    return detail::butterfly<STEP, HIGH>(a, b, std::make_index_sequence<LANES<Element<V>>>{});
}

// Transposes the square that LANES vectors form.
template <class T, size_t STEP = LANES<T> / 2>
[[gnu::always_inline]] inline void transpose(Vector<T>* rows) {
#pragma GCC unroll 16
    for (size_t i = 0; i < LANES<T>; i++) {
        if (i & STEP) continue;
        const Vector<T> a = rows[i], b = rows[i + STEP];
        rows[i] = butterfly<STEP, false>(a, b);
        rows[i + STEP] = butterfly<STEP, true>(a, b);
    }
    if constexpr (STEP > 1) transpose<T, STEP / 2>(rows);
}

// Lane i of the result is the sum of rows[i]. Overwrites the LANES rows.
template <class T, size_t STEP = LANES<T> / 2>
[[gnu::always_inline]] inline Vector<T> sum_each(Vector<T>* rows) {
#pragma GCC unroll 16
    for (size_t i = 0; i < STEP; i++) {
        const Vector<T> a = rows[i], b = rows[i + STEP];
        rows[i] = butterfly<STEP, false>(a, b) + butterfly<STEP, true>(a, b);
    }
    if constexpr (STEP > 1) return sum_each<T, STEP / 2>(rows);
    return rows[0];
}

// NaN stays NaN. x86 has one instruction for just this.
template <class V>
inline V at_least(V x, V low) {
#if defined(__AVX2__) && !defined(__AVX512F__)
    if constexpr (sizeof(Element<V>) == 4) return _mm256_max_ps(low, x);
#endif
    return x < low ? low : x;
}

template <class V>
inline V at_most(V x, V high) {
#if defined(__AVX2__) && !defined(__AVX512F__)
    if constexpr (sizeof(Element<V>) == 4) return _mm256_min_ps(high, x);
#endif
    return x > high ? high : x;
}

template <class V>
inline V relu_of(V x) {
    return at_least(x, V{});
}

// The sum of a vector's lanes.
template <class T, size_t STEP = LANES<T> / 2>
inline T sum_lanes(Vector<T> vector) {
    vector += butterfly<STEP, true>(vector, vector);
    if constexpr (STEP > 1) return sum_lanes<T, STEP / 2>(vector);
    return vector[0];
}

// Whether a comparison held in any lane.
template <class Mask>
inline bool any(Mask mask) {
    uint64_t words[sizeof(Mask) / 8], all = 0;
    std::memcpy(words, &mask, sizeof(mask));
    for (const uint64_t word : words) all |= word;
    return all != 0;
}

template <class T>
inline T sum_in_one_pass(const T* numbers, size_t count) {
    Vector<T> total = load(numbers, count % LANES<T>);
    for (size_t i = count % LANES<T>; i < count; i += LANES<T>) total += load(numbers + i);
    return sum_lanes<T>(total);
}

// Long arrays are halved, so that rounding errors do not grow with them.
template <class T>
T sum_by_halves(const T* numbers, size_t count) {
    if (count <= 64 * LANES<T>) return sum_in_one_pass(numbers, count);
    const size_t half = count / 2 / LANES<T> * LANES<T>;
    return sum_by_halves(numbers, half) + sum_by_halves(numbers + half, count - half);
}

template <class T>
inline T sum(const T* numbers, size_t count) {
    return count <= 64 * LANES<T> ? sum_in_one_pass(numbers, count) : sum_by_halves(numbers, count);
}

#if defined(__SSE2__)
inline constexpr bool CAN_STREAM = true;
#else
inline constexpr bool CAN_STREAM = false;
#endif

// Copies a vector to an aligned address: past the cache, if CAN_STREAM.
inline void stream(char* to, const char* from) {
    const auto vector = load(reinterpret_cast<const long long*>(from));
#if defined(__AVX512F__)
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to), vector);
#elif defined(__AVX__)
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to), vector);
#elif defined(__SSE2__)
    _mm_stream_si128(reinterpret_cast<__m128i*>(to), vector);
#else
    std::memcpy(to, &vector, BYTES);
#endif
}

inline void finish_streaming() {
#if defined(__SSE2__)
    _mm_sfence();
#endif
}

}  // namespace rltools_py::simd
