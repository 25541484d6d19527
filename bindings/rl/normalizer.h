// Running column statistics, by either rule.
#pragma once

#include <optional>

#include "core/dtype.h"
#include "core/memory.h"
#include "rl/averaging_rule.h"
#include "rl/kernels/moments.h"

namespace rltools_py::rl {

class Normalizer {
public:
    // A `batch_size` of 0 selects the exact rule, any other rl-tools' average over batches. `rule`
    // is rl-tools' own code for that and this `dim`, or null.
    Normalizer(Dtype dtype, size_t dim, double epsilon, double clip, size_t batch_size,
               const AveragingRule* rule);

    // These return false, and change nothing, if the statistics would not be finite.
    bool update(const Moments& batch);
    bool merge(Normalizer& other);
    const ColumnMap& map();

    // The float64 means and then the deviations.
    const std::vector<double>& exact();
    void restore(const double* exact);
    // Their memory, which stays where it is. Call `forget_map` after a write to it.
    double* memory() { return statistics_.data(); }
    void forget_map() { map_.reset(); }

    const Dtype dtype;
    const size_t dim, batch_size;
    // The same in `dtype`, for users. A number that they write here replaces the float64 one.
    const Buffer<char> shown;
    double count = 0, batches = 0;  // side by side, as CUDA code takes them

private:
    void adopt_writes();
    void combine(double rows, double more_batches, const std::vector<double>& other);
    bool accept(double rows, double more_batches);

    double epsilon_, clip_;
    const AveragingRule* rule_;
    std::vector<double> statistics_, incoming_, combined_;  // each as `exact` gives them
    std::optional<ColumnMap> map_;
};

}  // namespace rltools_py::rl
