// Losses with their gradients. Each loss is a mean over the rows.
#pragma once

#include <cstddef>

namespace rltools_py::kernels {

struct PpoStatistics {
    double loss, approx_kl, clip_fraction;
};

template <class T>
struct Losses {
    static double mean(const T* values, size_t count);
    // The clipped surrogate.
    static PpoStatistics ppo(size_t rows, const T* log_probs, const T* old_log_probs,
                             const T* advantages, double clip, bool normalize, T* d_log_probs);
    static double squared_error(size_t count, const T* predictions, const T* targets, double weight,
                                T* d_predictions);
};

}  // namespace rltools_py::kernels
