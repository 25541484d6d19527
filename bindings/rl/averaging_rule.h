// The normalizer's rule "batch_average", for one width.
#pragma once

#include <cstddef>

namespace rltools_py::rl {

class AveragingRule {
public:
    // Takes one more batch's `summary`, its means and then its deviations, into the averages over
    // `batches` earlier ones.
    virtual void update(double* mean, double* deviation, size_t batches,
                        const double* summary) const noexcept = 0;

protected:
    ~AveragingRule() = default;
};

}  // namespace rltools_py::rl
