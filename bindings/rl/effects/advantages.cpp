// Generalized advantage estimation as an op.
#include "rl/kernels/advantages.h"

#include "rl/effects/effect.h"

namespace rltools_py::rl::effects {
namespace {

// gae(gamma, lambda, rewards, values, flags[, more_flags][, final_values][, mask]; layout, rows,
// steps, has_more_flags, has_final_values, has_mask) gives the advantages and the returns. The
// tracer has checked the shapes, and the flags are bools.
Values gae(const Request& request) {
    enum { GAMMA, LAMBDA, REWARDS, VALUES, FLAGS };
    const Type type = request.type(REWARDS);
    const auto layout = Layout(request.size("layout"));
    const size_t rows = request.size("rows"), steps = request.size("steps");
    size_t next = FLAGS + 1;
    const auto optional = [&](const char* flag) { return request.get<bool>(flag) ? next++ : 0; };
    const size_t more_flags = optional("has_more_flags"),
                 final_values = optional("has_final_values"), mask = optional("has_mask");
    request.require(next == request.inputs.size() && type.size() == rows * steps &&
                        request.type(VALUES).size() == rows * (steps + 1),
                    "inputs that fit each other");
    const auto kernel = [=](const KernelCall& call) {
        with_float(type.dtype, [&](auto zero) {
            using T = decltype(zero);
            const Gae<T> problem{rows,
                                 steps,
                                 call.at<T>(REWARDS),
                                 call.at<T>(VALUES),
                                 call.at<uint8_t>(FLAGS),
                                 more_flags ? call.at<uint8_t>(more_flags) : nullptr,
                                 final_values ? call.at<T>(final_values) : nullptr,
                                 mask ? call.at<uint8_t>(mask) : nullptr,
                                 nullptr,
                                 T(checked_number(call, "gae: gamma", 0, 1, GAMMA)),
                                 T(checked_number(call, "gae: lam", 0, 1, LAMBDA)),
                                 call.at<T>(next),
                                 call.at<T>(next + 1)};
            Advantages<T>::solve(problem, layout, call.progress);
        });
    };
    return emit(request, Effect::NONE, {type, type}, MOVE * double(type.size()), kernel);
}

const Registration GAE{"gae", gae};

}  // namespace
}  // namespace rltools_py::rl::effects
