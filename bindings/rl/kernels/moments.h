// Column statistics and their use, always computed in float64.
#pragma once

#include <cstddef>
#include <vector>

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
