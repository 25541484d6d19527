#include "drivers/normalizer.h"

#include <cmath>

namespace rltools_py::drivers {

template <class T>
Normalizer<T>::Normalizer(size_t dim, double epsilon, double clip, size_t batch_size)
    : dim(dim),
      batch_size(batch_size),
      mean(dim),
      deviation(dim),
      epsilon_(epsilon),
      clip_(clip),
      mean_(dim, 0),
      deviation_(dim, 1) {
    std::fill_n(deviation.data(), dim, T(1));
}

template <class T>
void Normalizer<T>::adopt_writes() {
    for (size_t i = 0; i < dim; i++) {
        if (mean[i] != T(mean_[i])) mean_[i] = mean[i], map_.reset();
        if (deviation[i] != T(deviation_[i])) deviation_[i] = deviation[i], map_.reset();
    }
}

template <class T>
bool Normalizer<T>::absorb(double rows, double more_batches, const std::vector<double>& other_mean,
                           const std::vector<double>& other_deviation) {
    if (rows == 0) return true;
    adopt_writes();
    const double share =
        batch_size ? more_batches / (batches + more_batches) : rows / (count + rows);
    std::vector<double> new_mean = other_mean, new_deviation = other_deviation;
    for (size_t i = 0; count > 0 && i < dim; i++) {
        const double distance = other_mean[i] - mean_[i];
        const double ours = deviation_[i], theirs = other_deviation[i];
        new_mean[i] = mean_[i] + share * distance;
        new_deviation[i] =
            batch_size ? ours + share * (theirs - ours)
                       : std::sqrt((1 - share) * (ours * ours + share * distance * distance) +
                                   share * theirs * theirs);
    }
    for (size_t i = 0; i < dim; i++) {
        if (!std::isfinite(T(new_mean[i])) || !std::isfinite(T(new_deviation[i]))) return false;
    }
    mean_ = std::move(new_mean);
    deviation_ = std::move(new_deviation);
    count += rows;
    batches += more_batches;
    publish();
    return true;
}

template <class T>
bool Normalizer<T>::update(const kernels::Moments& batch) {
    std::vector<double> spread(dim);
    for (size_t i = 0; i < dim; i++) {
        const double squares = batch.squares[i];
        // rl-tools takes the sample deviation, and calls a very small one 0.
        spread[i] = !batch_size      ? std::sqrt(squares / batch.count)
                    : squares < 1e-6 ? 0
                                     : std::sqrt(squares / (batch.count - 1));
    }
    return absorb(batch.count, 1, batch.mean, spread);
}

template <class T>
bool Normalizer<T>::merge(Normalizer& other) {
    other.adopt_writes();
    return absorb(other.count, other.batches, other.mean_, other.deviation_);
}

template <class T>
const kernels::ColumnMap& Normalizer<T>::map() {
    adopt_writes();
    if (!map_) {
        std::vector<double> factor(dim);
        for (size_t i = 0; i < dim; i++) {
            // With no epsilon, a constant column is only shifted.
            const double scale = std::sqrt(deviation_[i] * deviation_[i] + epsilon_);
            factor[i] = scale == 0 ? 1 : 1 / scale;
        }
        map_.emplace(mean_, factor, clip_);
    }
    return *map_;
}

template <class T>
std::vector<double> Normalizer<T>::exact() {
    adopt_writes();
    std::vector<double> both = mean_;
    both.insert(both.end(), deviation_.begin(), deviation_.end());
    return both;
}

template <class T>
void Normalizer<T>::restore(const double* exact) {
    mean_.assign(exact, exact + dim);
    deviation_.assign(exact + dim, exact + 2 * dim);
    publish();
}

template <class T>
void Normalizer<T>::publish() {
    std::copy(mean_.begin(), mean_.end(), mean.data());
    std::copy(deviation_.begin(), deviation_.end(), deviation.data());
    map_.reset();
}

template class Normalizer<float>;
template class Normalizer<double>;

}  // namespace rltools_py::drivers
