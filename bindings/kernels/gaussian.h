// A Gaussian with one deviation for each of `dim` action components. Arrays are [rows, dim].
#pragma once

#include <cstddef>
#include <vector>

namespace rltools_py::kernels {

template <class T>
class Gaussian {
public:
    Gaussian(const T* log_std, size_t dim);

    T entropy() const;
    // Turns standard normal noise into actions, in place.
    void shift_noise(size_t rows, const T* means, T* actions) const;
    // `scores`, (action - mean) / deviation, may be null.
    void log_probs(size_t rows, const T* means, const T* actions, T* log_probs, T* scores) const;
    // Adds to `d_log_std`. `d_entropies` may be null.
    void backward(size_t rows, const T* scores, const T* d_log_probs, const T* d_entropies,
                  T* d_means, T* d_log_std) const;

private:
    size_t dim_;
    std::vector<T> deviations_;
    double log_peak_ = 0;  // the log-probability of the mean
};

}  // namespace rltools_py::kernels
