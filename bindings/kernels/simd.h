// The compiler's vector types, as wide as the instruction set allows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

namespace rltools_py::simd {

#if defined(__AVX512F__)
inline constexpr size_t BYTES = 64;
#elif defined(__AVX__)
inline constexpr size_t BYTES = 32;
#else
inline constexpr size_t BYTES = 16;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr size_t REGISTERS = 32;
#else
inline constexpr size_t REGISTERS = 16;
#endif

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

// Lanes from `count` on are zero.
template <class T>
inline Vector<T> load(const T* from, size_t count = LANES<T>) {
    Vector<T> vector{};
    std::memcpy(&vector, from, count * sizeof(T));
    return vector;
}

template <class T>
inline void store(T* to, Vector<T> vector, size_t count = LANES<T>) {
    std::memcpy(to, &vector, count * sizeof(T));
}

// out[i] = function(inputs[i]...), a vector at a time.
template <class T, class Function, class... Inputs>
inline void map(size_t count, T* out, Function function, const Inputs*... inputs) {
    size_t i = 0;
    for (; i + LANES<T> <= count; i += LANES<T>) store(out + i, function(load(inputs + i)...));
    if (i < count) store(out + i, function(load(inputs + i, count - i)...), count - i);
}

namespace detail {
template <size_t STEP, bool HIGH, class V, size_t... I>
inline V butterfly(V a, V b, std::index_sequence<I...>) {
    constexpr size_t N = sizeof...(I);
    constexpr size_t SHIFT = HIGH ? STEP : 0;
#if defined(__clang__)
    return __builtin_shufflevector(a, b, ((I & STEP ? N + I - STEP : I) + SHIFT)...);
#else
    using Indices = Vector<Bits<Element<V>>>;
    return __builtin_shuffle(a, b, Indices{((I & STEP ? N + I - STEP : I) + SHIFT)...});
#endif
}

template <size_t STEP, class V, size_t... I>
inline V shift(V a, V b, std::index_sequence<I...>) {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, (I + STEP)...);
#else
    return __builtin_shuffle(a, b, Vector<Bits<Element<V>>>{(I + STEP)...});
#endif
}
}  // namespace detail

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
inline void transpose(Vector<T>* rows) {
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
inline Vector<T> sum_each(Vector<T>* rows) {
#pragma GCC unroll 16
    for (size_t i = 0; i < STEP; i++) {
        const Vector<T> a = rows[i], b = rows[i + STEP];
        rows[i] = butterfly<STEP, false>(a, b) + butterfly<STEP, true>(a, b);
    }
    if constexpr (STEP > 1) return sum_each<T, STEP / 2>(rows);
    return rows[0];
}

}  // namespace rltools_py::simd
