#include "rl/normalizer.h"

#include <cmath>

#include "rl/statistics.h"

namespace rltools_py::rl {

Normalizer::Normalizer(Dtype dtype, size_t dim, double epsilon, double clip, size_t batch_size,
                       const AveragingRule* rule)
    : dtype(dtype),
      dim(dim),
      batch_size(batch_size),
      shown(2 * dim * item_bytes(dtype)),
      epsilon_(epsilon),
      clip_(clip),
      rule_(rule),
      statistics_(2 * dim),
      incoming_(2 * dim),
      combined_(2 * dim) {
    std::fill_n(combined_.begin() + dim, dim, 1);
    restore(combined_.data());
}

void Normalizer::adopt_writes() {
    with_float(dtype, [&](auto zero) {
        using T = decltype(zero);
        const T* seen = reinterpret_cast<const T*>(shown.data());
        for (size_t i = 0; i < 2 * dim; i++) {
            if (seen[i] == T(statistics_[i])) continue;
            statistics_[i] = seen[i];
            map_.reset();
        }
    });
}

void Normalizer::combine(double rows, double more_batches, const std::vector<double>& other) {
    combined_ = other;
    if (count == 0) return;
    const double share =
        batch_size ? more_batches / (batches + more_batches) : rows / (count + rows);
    for (size_t i = 0; i < dim; i++) {
        const Statistics own{statistics_[i], statistics_[dim + i]};
        const Statistics both = own.with({other[i], other[dim + i]}, share, batch_size);
        combined_[i] = both.mean, combined_[dim + i] = both.deviation;
    }
}

bool Normalizer::accept(double rows, double more_batches) {
    const bool finite = with_float(dtype, [&](auto zero) {
        return std::all_of(combined_.begin(), combined_.end(),
                           [](double number) { return std::isfinite(decltype(zero)(number)); });
    });
    if (!finite) return false;
    count += rows;
    batches += more_batches;
    restore(combined_.data());
    return true;
}

bool Normalizer::update(const Moments& batch) {
    if (batch.count == 0) return true;
    adopt_writes();
    for (size_t i = 0; i < dim; i++) {
        const auto column =
            Statistics::of(batch.mean[i], batch.squares[i], batch.count, batch_size);
        incoming_[i] = column.mean, incoming_[dim + i] = column.deviation;
    }
    if (rule_) {
        combined_ = statistics_;
        rule_->update(&combined_[0], &combined_[dim], size_t(std::min(batches, 0x1p53)),
                      incoming_.data());
    } else {
        combine(batch.count, 1, incoming_);
    }
    return accept(batch.count, 1);
}

bool Normalizer::merge(Normalizer& other) {
    if (other.count == 0) return true;
    adopt_writes();
    combine(other.count, other.batches, other.exact());
    return accept(other.count, other.batches);
}

const ColumnMap& Normalizer::map() {
    adopt_writes();
    if (!map_) {
        std::vector<double> factor(dim);
        for (size_t i = 0; i < dim; i++) {
            // With no epsilon, a constant column is only shifted.
            const double deviation = statistics_[dim + i];
            const double scale = std::sqrt(deviation * deviation + epsilon_);
            factor[i] = scale == 0 ? 1 : 1 / scale;
        }
        map_.emplace(statistics_.data(), factor, clip_);
    }
    return *map_;
}

const std::vector<double>& Normalizer::exact() {
    adopt_writes();
    return statistics_;
}

void Normalizer::restore(const double* exact) {
    std::copy_n(exact, 2 * dim, statistics_.begin());
    with_float(dtype, [&](auto zero) {
        std::copy_n(exact, 2 * dim, reinterpret_cast<decltype(zero)*>(shown.data()));
    });
    map_.reset();
}

}  // namespace rltools_py::rl
