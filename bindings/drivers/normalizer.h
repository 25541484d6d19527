// Running column statistics, by either rule.
#pragma once

#include <optional>

#include "drivers/buffer.h"
#include "kernels/moments.h"

namespace rltools_py::drivers {

template <class T>
class Normalizer {
public:
    // A `batch_size` of 0 selects the exact rule, any other rl-tools' average over batches.
    Normalizer(size_t dim, double epsilon, double clip, size_t batch_size);

    // These return false, and change nothing, if the statistics would not be finite.
    bool update(const kernels::Moments& batch);
    bool merge(Normalizer& other);

    const kernels::ColumnMap& map();

    // The float64 means and then the deviations.
    std::vector<double> exact();
    void restore(const double* exact);

    const size_t dim, batch_size;
    // What users see. A number that they write here replaces the float64 one behind it.
    const Buffer<T> mean, deviation;
    double count = 0, batches = 0;

private:
    void adopt_writes();
    void publish();
    bool absorb(double rows, double batches, const std::vector<double>& mean,
                const std::vector<double>& deviation);

    double epsilon_, clip_;
    std::vector<double> mean_, deviation_;
    std::optional<kernels::ColumnMap> map_;
};

}  // namespace rltools_py::drivers
