// Column statistics and their use, always computed in float64.
#pragma once

#include <cstddef>
#include <vector>

#include "core/progress.h"

namespace rltools_py::rl {

struct Moments {
    double count = 0;
    std::vector<double> mean, squares;  // squares: summed squared distances from the mean

    explicit Moments(size_t dim) : mean(dim), squares(dim) {}

    void merge(const Moments& other);
    void clear() {
        count = 0;
        mean.assign(mean.size(), 0);
        squares.assign(squares.size(), 0);
    }

    template <class T>
    void add(const T* rows, size_t count);

    // The same, with pauses in which it can be stopped.
    template <class T>
    void add(const T* rows, size_t count, Progress& progress) {
        progress.in_runs(count, double(mean.size()) * MOVE, [&](size_t first, size_t length) {
            add(rows + first * mean.size(), length);
        });
    }
};

// x -> clip((x - shift) * factor), column by column.
class ColumnMap {
public:
    ColumnMap(const double* shift, const std::vector<double>& factor, double clip);

    template <class In, class Out>
    void apply(const In* rows, size_t count, Out* out) const;
    // Without the clip.
    template <class In, class Out>
    void invert(const In* rows, size_t count, Out* out) const;

private:
    size_t dim_;
    std::vector<double> shift_, factor_;  // repeated, so that narrow rows fill vectors
    double clip_;
};

}  // namespace rltools_py::rl
