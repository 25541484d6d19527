#include "kernels/gaussian.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace rltools_py::kernels {

constexpr double HALF_LOG_TWO_PI = 0.91893853320467274178;

// Columns are the outer loops: there are few of them, and many rows.
template <class T>
Gaussian<T>::Gaussian(const T* log_std, size_t dim) : dim_(dim), deviations_(dim) {
    for (size_t i = 0; i < dim; i++) {
        deviations_[i] = std::exp(log_std[i]);
        log_peak_ -= log_std[i] + HALF_LOG_TWO_PI;
    }
}

template <class T>
T Gaussian<T>::entropy() const {
    return T(dim_ / 2.0 - log_peak_);
}

template <class T>
void Gaussian<T>::shift_noise(size_t rows, const T* means, T* actions) const {
    for (size_t i = 0; i < dim_; i++) {
        const T deviation = deviations_[i];
        for (size_t at = i; at < rows * dim_; at += dim_) {
            actions[at] = means[at] + deviation * actions[at];
        }
    }
}

template <class T>
void Gaussian<T>::log_probs(size_t rows, const T* means, const T* actions, T* log_probs,
                            T* scores) const {
    std::fill_n(log_probs, rows, T(log_peak_));
    for (size_t i = 0; i < dim_; i++) {
        // A deviation that underflowed leaves the action at the mean, and 0 / 0 would be NaN.
        const T inverse = 1 / std::max(deviations_[i], std::numeric_limits<T>::min());
        for (size_t row = 0; row < rows; row++) {
            const size_t at = row * dim_ + i;
            const T score = (actions[at] - means[at]) * inverse;
            log_probs[row] -= score * score / 2;
            if (scores) scores[at] = score;
        }
    }
}

template <class T>
void Gaussian<T>::backward(size_t rows, const T* scores, const T* d_log_probs, const T* d_entropies,
                           T* d_means, T* d_log_std) const {
    double through_entropy = 0;
    for (size_t row = 0; d_entropies && row < rows; row++) through_entropy += d_entropies[row];
    for (size_t i = 0; i < dim_; i++) {
        const T inverse = 1 / deviations_[i];
        double sum = through_entropy;
        for (size_t row = 0; row < rows; row++) {
            const T score = scores[row * dim_ + i];
            d_means[row * dim_ + i] = d_log_probs[row] * score * inverse;
            sum += d_log_probs[row] * (score * score - 1);
        }
        d_log_std[i] += T(sum);
    }
}

template class Gaussian<float>;
template class Gaussian<double>;

}  // namespace rltools_py::kernels
