#include "core/arrays.h"

#include <cmath>

#include "core/vector_math.h"

namespace rltools_py {
namespace {

// In independent chains, which the compiler vectorizes.
template <class Term>
double sum_terms(size_t count, Term term) {
    constexpr size_t CHAINS = 32;
    double total = 0;
    size_t i = 0;
    if (count >= CHAINS) {
        double sums[CHAINS] = {};
        for (; i + CHAINS <= count; i += CHAINS) {
            for (size_t j = 0; j < CHAINS; j++) sums[j] += term(i + j);
        }
        total = simd::sum(sums, CHAINS);
    }
    for (; i < count; i++) total += term(i);
    return total;
}

}  // namespace

template <class T>
size_t Arrays<T>::find_beyond(const T* values, size_t count, T bound) {
    using namespace simd;
    if (count >= LANES<T>) {
        const auto beyond = [=](size_t i) { return ~(simd::abs(load(values + i)) <= bound); };
        auto found = beyond(count - LANES<T>);
        for (size_t i = 0; i + LANES<T> < count; i += LANES<T>) found |= beyond(i);
        if (!any(found)) return count;
    }
    size_t i = 0;
    while (i < count && std::abs(values[i]) <= bound) i++;
    return i;
}

template <class T>
double Arrays<T>::sum(const T* values, size_t count) {
    return sum_terms(count, [=](size_t i) { return double(values[i]); });
}

template <class T>
double Arrays<T>::sum_of_squares(const T* values, size_t count) {
    return sum_terms(count, [=](size_t i) { return double(values[i]) * values[i]; });
}

template <class T>
void Arrays<T>::convert(const double* __restrict values, size_t count, T* __restrict out) {
    for (size_t i = 0; i < count; i++) out[i] = T(values[i]);
}

template <class T>
void Arrays<T>::add(T* target, const T* source, size_t count) {
    for (size_t i = 0; i < count; i++) target[i] += source[i];
}

template <class T>
void Arrays<T>::scale(T* values, size_t count, T factor) {
    for (size_t i = 0; i < count; i++) values[i] *= factor;
}

template <class T>
void Arrays<T>::blend(T* target, const T* source, size_t count, T weight) {
    for (size_t i = 0; i < count; i++) target[i] += weight * (source[i] - target[i]);
}

template <class T>
void Arrays<T>::power(T* values, size_t count, T exponent) {
    simd::map(count, values, [=](auto x) { return simd::exp(exponent * simd::log(x)); }, values);
}

template <class T>
bool Arrays<T>::to_flags(const T* values, size_t count, uint8_t* flags) {
    simd::Bits<T> other = 0;
    for (size_t i = 0; i < count; i++) {
        other |= (values[i] != 0) & (values[i] != 1);
        flags[i] = values[i] != 0;
    }
    return !other;
}

template struct Arrays<float>;
template struct Arrays<double>;

}  // namespace rltools_py
