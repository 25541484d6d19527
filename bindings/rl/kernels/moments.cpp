#include "rl/kernels/moments.h"

#include <algorithm>

namespace rltools_py::rl {
namespace {

// How many rows to treat as one long row, so that loops over it run on whole vectors.
size_t rows_to_fold(size_t dim) {
    return dim <= 4 ? 32 : dim <= 64 ? 8 : 1;
}

// Chan's rule for one column.
void merge_column(double& mean, double& squares, double count, double other_mean,
                  double other_squares, double other_count) {
    const double distance = other_mean - mean, share = other_count / (count + other_count);
    mean += distance * share;
    squares += other_squares + distance * count * share * distance;
}

template <class T>
void accumulate(const T* __restrict row, size_t width, const double* __restrict shift,
                double* __restrict sums, double* __restrict squares) {
    for (size_t i = 0; i < width; i++) {
        const double distance = row[i] - shift[i];
        sums[i] += distance;
        squares[i] += distance * distance;
    }
}

}  // namespace

void Moments::merge(const Moments& other) {
    if (other.count == 0) return;
    for (size_t i = 0; i < mean.size(); i++) {
        merge_column(mean[i], squares[i], count, other.mean[i], other.squares[i], other.count);
    }
    count += other.count;
}

template <class T>
void Moments::add(const T* rows, size_t total) {
    // Sums run from a block's first row, and short blocks bound what cancellation can lose.
    constexpr size_t BLOCK = 512;
    const size_t dim = mean.size(), width = dim * std::min(rows_to_fold(dim), total);
    std::vector<double> work(3 * width);
    double *shift = work.data(), *sums = shift + width, *block_squares = sums + width;
    for (size_t first = 0; first < total; first += BLOCK) {
        const size_t taken = std::min(BLOCK, total - first), size = taken * dim;
        const T* block = rows + first * dim;
        for (size_t i = 0; i < width; i += dim) std::copy_n(block, dim, shift + i);
        std::fill_n(sums, 2 * width, 0.0);
        for (size_t i = 0; i < size; i += width) {
            accumulate(block + i, std::min(width, size - i), shift, sums, block_squares);
        }
        for (size_t column = 0; column < dim; column++) {
            double sum = 0, square = 0;
            for (size_t i = column; i < width; i += dim) sum += sums[i], square += block_squares[i];
            const double offset = sum / taken;
            merge_column(mean[column], squares[column], count, shift[column] + offset,
                         std::max(square - sum * offset, 0.0), taken);
        }
        count += taken;
    }
}

ColumnMap::ColumnMap(const double* shift, const std::vector<double>& factor, double clip)
    : dim_(factor.size()), clip_(clip) {
    const size_t fold = rows_to_fold(dim_);
    shift_.resize(fold * dim_);
    factor_.resize(fold * dim_);
    for (size_t i = 0; i < fold; i++) {
        std::copy_n(shift, dim_, &shift_[i * dim_]);
        std::copy_n(factor.data(), dim_, &factor_[i * dim_]);
    }
}

template <class In, class Out>
void ColumnMap::apply(const In* rows, size_t count, Out* out) const {
    const double *shift = shift_.data(), *factor = factor_.data(), clip = clip_;
    for (size_t at = 0, size = count * dim_; at < size; at += shift_.size()) {
        const size_t width = std::min(shift_.size(), size - at);
        for (size_t i = 0; i < width; i++) {
            const double x = (rows[at + i] - shift[i]) * factor[i];
            out[at + i] = Out(std::min(std::max(x, -clip), clip));
        }
    }
}

template <class In, class Out>
void ColumnMap::invert(const In* rows, size_t count, Out* out) const {
    for (size_t at = 0, size = count * dim_; at < size; at += shift_.size()) {
        const size_t width = std::min(shift_.size(), size - at);
        for (size_t i = 0; i < width; i++) out[at + i] = Out(rows[at + i] / factor_[i] + shift_[i]);
    }
}

template void Moments::add(const float*, size_t);
template void Moments::add(const double*, size_t);
template void ColumnMap::apply(const float*, size_t, float*) const;
template void ColumnMap::apply(const double*, size_t, float*) const;
template void ColumnMap::apply(const double*, size_t, double*) const;
template void ColumnMap::invert(const float*, size_t, float*) const;
template void ColumnMap::invert(const double*, size_t, float*) const;
template void ColumnMap::invert(const double*, size_t, double*) const;

}  // namespace rltools_py::rl
