#include "kernels/arrays.h"

#include <cmath>

#include "kernels/vector_math.h"

namespace rltools_py::kernels {

template <class T>
size_t Arrays<T>::find_beyond(const T* values, size_t count, T bound) {
    simd::Bits<T> any = 0;
    for (size_t i = 0; i < count; i++) any |= !(std::abs(values[i]) <= bound);
    if (!any) return count;
    size_t i = 0;
    while (i < count && std::abs(values[i]) <= bound) i++;
    return i;
}

template <class T>
double Arrays<T>::sum_of_squares(const T* values, size_t count) {
    constexpr size_t CHAINS = 32;
    double sums[CHAINS] = {}, total = 0;
    size_t i = 0;
    for (; i + CHAINS <= count; i += CHAINS) {
        for (size_t j = 0; j < CHAINS; j++) sums[j] += double(values[i + j]) * values[i + j];
    }
    for (; i < count; i++) total += double(values[i]) * values[i];
    for (double sum : sums) total += sum;
    return total;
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

}  // namespace rltools_py::kernels
