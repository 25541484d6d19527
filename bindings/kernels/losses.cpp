#include "kernels/losses.h"

#include <algorithm>

#include "kernels/arrays.h"
#include "kernels/vector_math.h"

namespace rltools_py::kernels {
namespace {

constexpr size_t CHAINS = 16;

// The sum of term(i), in float64 and in independent chains, which the compiler vectorizes.
template <class Term>
double sum(size_t count, Term term) {
    double sums[CHAINS] = {}, total = 0;
    size_t i = 0;
    for (; i + CHAINS <= count; i += CHAINS) {
        for (size_t j = 0; j < CHAINS; j++) sums[j] += term(i + j);
    }
    for (; i < count; i++) total += term(i);
    for (double part : sums) total += part;
    return total;
}

}  // namespace

template <class T>
double Losses<T>::mean(const T* values, size_t count) {
    return sum(count, [&](size_t i) { return values[i]; }) / count;
}

template <class T>
PpoStatistics Losses<T>::ppo(size_t rows, const T* log_probs, const T* old_log_probs,
                             const T* advantages, double clip, bool normalize, T* d_log_probs) {
    double shift = 0, factor = 1;
    if (normalize && rows > 1) {
        shift = mean(advantages, rows);
        const double squares =
            sum(rows, [&](size_t i) { return (advantages[i] - shift) * (advantages[i] - shift); });
        factor = 1 / (std::sqrt(squares / (rows - 1)) + 1e-8);
    }
    // The output first holds ratio - 1, which keeps small KL estimates exact.
    T* excess = d_log_probs;
    const auto excess_of = [](auto now, auto old) { return simd::exp_minus(now - old, 1); };
    simd::map(rows, excess, excess_of, log_probs, old_log_probs);
    const double kl =
        sum(rows, [&](size_t i) { return excess[i] - (log_probs[i] - old_log_probs[i]); });
    const double clipped =
        sum(rows, [&](size_t i) { return std::abs(excess[i]) > clip ? 1. : 0.; });

    T* ratios = d_log_probs;
    const auto ratio_of = [](auto now, auto old) { return simd::exp(now - old); };
    simd::map(rows, ratios, ratio_of, log_probs, old_log_probs);
    const auto plain = [&](size_t i) { return (advantages[i] - shift) * factor * ratios[i]; };
    const auto bounded = [&](size_t i) {
        const double ratio = std::min(std::max(double(ratios[i]), 1 - clip), 1 + clip);
        return (advantages[i] - shift) * factor * ratio;
    };
    const double gain = sum(rows, [&](size_t i) { return std::min(plain(i), bounded(i)); });
    const double weight = -1.0 / rows;
    for (size_t i = 0; i < rows; i++) {
        d_log_probs[i] = T(bounded(i) < plain(i) ? 0 : weight * plain(i));
    }
    return {weight * gain, kl / rows, clipped / rows};
}

template <class T>
double Losses<T>::squared_error(size_t count, const T* predictions, const T* targets, double weight,
                                T* d_predictions) {
    for (size_t i = 0; i < count; i++) d_predictions[i] = predictions[i] - targets[i];
    const double squares = Arrays<T>::sum_of_squares(d_predictions, count);
    Arrays<T>::scale(d_predictions, count, T(2 * weight / count));
    return weight * squares / count;
}

template struct Losses<float>;
template struct Losses<double>;

}  // namespace rltools_py::kernels
