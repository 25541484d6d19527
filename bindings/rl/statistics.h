// The normalizer's two rules for one column, written once for the host and for CUDA.
#pragma once

#include <cmath>

#include "core/everywhere.h"

namespace rltools_py::rl {

struct Statistics {
    double mean, deviation;

    // Of a batch. `squares` is the sum of its squared distances from the mean.
    RLTOOLS_PY_EVERYWHERE static Statistics of(double mean, double squares, double count,
                                               bool averages) {
        // rl-tools takes the sample deviation, and calls a very small one 0.
        if (averages) return {mean, squares < 1e-6 ? 0 : std::sqrt(squares / (count - 1))};
        return {mean, std::sqrt(squares / count)};
    }

    // With another's, which have that share of all rows, or if it `averages` of all batches.
    RLTOOLS_PY_EVERYWHERE Statistics with(Statistics other, double share, bool averages) const {
        const double distance = other.mean - mean, ours = deviation, theirs = other.deviation;
        return {mean + share * distance,
                averages ? ours + share * (theirs - ours)
                         : std::sqrt((1 - share) * (ours * ours + share * distance * distance) +
                                     share * theirs * theirs)};
    }
};

}  // namespace rltools_py::rl
