// A Gaussian pushed through tanh. A row of `outputs` holds `dim` means, then `dim` log deviations.
#pragma once

#include <cstddef>

namespace rltools_py::kernels {

template <class T>
struct Squashed {
    static constexpr T LOWEST_LOG_STD = -20, HIGHEST_LOG_STD = 2;

    static void mode(size_t rows, size_t dim, const T* outputs, T* actions);
    // `scratch` holds 2 * rows * dim numbers.
    static void sample(size_t rows, size_t dim, const T* outputs, const T* noise, T* actions,
                       T* log_probs, T* scratch);
    static void backward(size_t rows, size_t dim, const T* outputs, const T* noise,
                         const T* d_actions, const T* d_log_probs, T* d_outputs, T* scratch);
};

}  // namespace rltools_py::kernels
