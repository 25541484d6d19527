// Updating and reading a running normalizer.
#include "rl/normalizer.h"

#include "rl/effects/effect.h"

namespace rltools_py::rl::effects {
namespace {

// update_normalizer(x; normalizer)
Values update(const Request& request) {
    Normalizer* normalizer = request.target<Normalizer*>("normalizer");
    const Type type = request.type(0);
    const auto batch = std::make_shared<Moments>(normalizer->dim);
    const auto kernel = [=](const KernelCall& call) {
        batch->clear();
        with_float(type.dtype, [&](auto zero) {
            batch->add(call.at<decltype(zero)>(0), type.size() / normalizer->dim, call.progress);
        });
        if (normalizer->update(*batch)) return;
        throw std::invalid_argument(
            "RunningNormalizer.update: x holds NaN, infinity or a number too large, "
            "expected finite numbers.");
    };
    return emit(request, Effect::ORDERED, {}, MOVE * double(type.size()), kernel);
}

// statistics(; normalizer) gives the float64 means, and then the deviations.
Values statistics(const Request& request) {
    Normalizer* normalizer = request.target<Normalizer*>("normalizer");
    const auto kernel = [=](const KernelCall& call) {
        const std::vector<double>& exact = normalizer->exact();
        std::copy(exact.begin(), exact.end(), call.at<double>(0));
    };
    return emit_read(request, {NUMBER.with_width(2 * normalizer->dim)},
                     MOVE * double(normalizer->dim), kernel);
}

const Registration ALL[] = {{"update_normalizer", update}, {"statistics", statistics}};

}  // namespace
}  // namespace rltools_py::rl::effects
