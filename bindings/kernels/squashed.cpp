#include "kernels/squashed.h"

#include <algorithm>

#include "kernels/vector_math.h"

namespace rltools_py::kernels {
namespace {

// One half of each row, made contiguous.
template <class T>
void take_half(size_t rows, size_t dim, const T* half, T* out) {
    for (size_t i = 0; i < dim; i++) {
        for (size_t row = 0; row < rows; row++) out[row * dim + i] = half[2 * row * dim + i];
    }
}

template <class V>
V bounded(V log_std) {
    using Limits = Squashed<simd::Element<V>>;
    return simd::clamp(log_std, Limits::LOWEST_LOG_STD, Limits::HIGHEST_LOG_STD);
}

}  // namespace

template <class T>
void Squashed<T>::mode(size_t rows, size_t dim, const T* outputs, T* actions) {
    take_half(rows, dim, outputs, actions);
    simd::map(rows * dim, actions, [](auto mean) { return simd::tanh(mean); }, actions);
}

template <class T>
void Squashed<T>::sample(size_t rows, size_t dim, const T* outputs, const T* noise, T* actions,
                         T* log_probs, T* scratch) {
    const size_t size = rows * dim;
    T *draws = scratch, *terms = scratch + size;
    take_half(rows, dim, outputs, draws);
    take_half(rows, dim, outputs + dim, terms);
    const auto draw = [](auto mean, auto log_std, auto z) {
        return mean + simd::exp(bounded(log_std)) * z;
    };
    // log(1 - tanh(u)^2) is 2 (log 2 - |u| - log(1 + exp(-2 |u|))), which holds where tanh is flat.
    const auto log_prob = [](auto u, auto log_std, auto z) {
        constexpr T CONSTANT = T(-0.91893853320467274178 - 1.38629436111989061883);
        u = simd::abs(u);
        return CONSTANT - z * z / 2 - bounded(log_std) + 2 * (u + simd::log(1 + simd::exp(-2 * u)));
    };
    simd::map(size, draws, draw, draws, terms, noise);
    simd::map(size, terms, log_prob, draws, terms, noise);
    simd::map(size, actions, [](auto u) { return simd::tanh(u); }, draws);
    std::fill_n(log_probs, rows, T(0));
    for (size_t i = 0; i < dim; i++) {
        for (size_t row = 0; row < rows; row++) log_probs[row] += terms[row * dim + i];
    }
}

template <class T>
void Squashed<T>::backward(size_t rows, size_t dim, const T* outputs, const T* noise,
                           const T* d_actions, const T* d_log_probs, T* d_outputs, T* scratch) {
    const size_t size = rows * dim;
    T *actions = scratch, *offsets = scratch + size;
    take_half(rows, dim, outputs, actions);
    take_half(rows, dim, outputs + dim, offsets);
    const auto offset = [](auto log_std, auto z) { return simd::exp(bounded(log_std)) * z; };
    simd::map(size, offsets, offset, offsets, noise);
    simd::map(
        size, actions, [](auto mean, auto d) { return simd::tanh(mean + d); }, actions, offsets);
    for (size_t i = 0; i < dim; i++) {
        for (size_t row = 0; row < rows; row++) {
            const size_t at = row * dim + i, mean = 2 * row * dim + i, log_std = mean + dim;
            const T a = actions[at];
            const T d_draw = d_actions[at] * (1 - a * a) + 2 * a * d_log_probs[row];
            const bool clamped =
                outputs[log_std] < LOWEST_LOG_STD || outputs[log_std] > HIGHEST_LOG_STD;
            d_outputs[mean] = d_draw;
            d_outputs[log_std] = clamped ? 0 : d_draw * offsets[at] - d_log_probs[row];
        }
    }
}

template struct Squashed<float>;
template struct Squashed<double>;

}  // namespace rltools_py::kernels
