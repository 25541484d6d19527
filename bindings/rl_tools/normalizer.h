// The AveragingRule interface on rl-tools' running normalizer. A batch's length is a template
// argument there, so it gets a proxy for the batch, whose columns answer with their statistics.
#pragma once

#include "rl_tools/device.h"

#include <rl_tools/rl/components/running_normalizer/operations_generic.h>

#include "rl/averaging_rule.h"

namespace rltools_py::components {

struct Summarized {};
using NormalizerDevice = Device<Summarized>;

// The proxy's two rows are the means and the deviations.
template <class Spec>
double mean(NormalizerDevice&, rlt::Matrix<Spec>& column) {
    return rlt::get(column, 0, 0);
}

template <class Spec>
double std(NormalizerDevice&, rlt::Matrix<Spec>& column) {
    return rlt::get(column, 1, 0);
}

template <Index DIM>
class Normalizer final : public rl::AveragingRule {
public:
    using Interface = rl::AveragingRule;

    void update(double* mean, double* deviation, size_t batches,
                const double* summary) const noexcept override {
        namespace theirs = rlt::rl::components;
        NormalizerDevice device;
        theirs::RunningNormalizer<
            theirs::running_normalizer::Specification<Types<double>, Index, DIM>>
            normalizer;
        normalizer.mean._data = mean;
        normalizer.std._data = deviation;
        normalizer.age = batches;
        rlt::Matrix<rlt::matrix::Specification<double, Index, 2, DIM>> batch{
            {const_cast<double*>(summary)}};
        rlt::update(device, normalizer, batch);
    }
};

}  // namespace rltools_py::components
