// Effects on parameters, their gradients and a layer's running statistics.
#include "rl/effects/effect.h"
#include "rl/optimizer.h"

namespace rltools_py::rl::effects {
namespace {

// The attribute `selected`, a flag for each of the optimizer's parameters. Without it, all are.
class Selected {
public:
    Selected(const Request& request, const Optimizer& optimizer)
        : flags_(optimizer.slots.size(), true) {
        if (!request.has("selected")) return;
        const auto& given = request.get<ops::Integers>("selected");
        request.require(given.size() == flags_.size(), "a flag for each parameter");
        flags_.assign(given.begin(), given.end());
    }

    operator Selection() const { return {flags_.data(), true}; }

private:
    std::vector<char> flags_;
};

// zero_grad(; optimizer) or zero_grad(; store)
Values zero_grad(const Request& request) {
    if (request.has("store")) {
        Parameters* store = request.target<Parameters*>("store");
        return emit(request, Effect::ORDERED, {}, double(store->count),
                    [=](const KernelCall&) { store->zero_grad(); });
    }
    Optimizer* optimizer = request.target<Optimizer*>("optimizer");
    return emit(request, Effect::ORDERED, {}, optimizer->work / 8,
                [=](const KernelCall&) { optimizer->zero_grad(); });
}

// clip_grad_norm(limit; optimizer, selected) gives the norm before the clip. Without a limit it
// only reads, and is dropped if nothing uses the norm.
Values clip_grad_norm(const Request& request) {
    Optimizer* optimizer = request.target<Optimizer*>("optimizer");
    const Selected selected(request, *optimizer);
    if (request.inputs.empty()) {
        return emit_read(request, {NUMBER}, optimizer->work / 8, [=](const KernelCall& call) {
            *call.at<double>(0) = optimizer->clip_grad_norm(HUGE_VAL, selected);
        });
    }
    return emit(request, Effect::ORDERED, {NUMBER}, optimizer->work / 8,
                [=](const KernelCall& call) {
                    const double limit = checked_number(call, "The gradients' limit", 0, HUGE_VAL);
                    *call.at<double>(1) = optimizer->clip_grad_norm(limit, selected);
                });
}

// step(; optimizer, selected)
Values step(const Request& request) {
    Optimizer* optimizer = request.target<Optimizer*>("optimizer");
    const Selected selected(request, *optimizer);
    return emit(request, Effect::WRITES, {}, optimizer->work,
                [=](const KernelCall&) { optimizer->step(selected); });
}

// copy_from(tau; ranges)
Values copy_from(const Request& request) {
    const ParameterCopy* ranges = request.target<ParameterCopy*>("ranges");
    return emit(request, Effect::WRITES, {}, ranges->work / 8, [=](const KernelCall& call) {
        ranges->blend(checked_number(call, "copy_from: tau", 0, 1));
    });
}

// track_moments(count, means, variances; running, momentum, layer) updates a BatchNorm's running
// means and unbiased variances from a batch with `count` numbers in each channel.
Values track_moments(const Request& request) {
    const Type type = request.type(1);
    const auto running = request.target<ops::ArrayView>("running");
    request.require(running.size() * running.item_bytes == 2 * type.row_bytes(),
                    "a mean and a variance for each channel");
    const double momentum = request.get<double>("momentum");
    const std::string layer = request.get<std::string>("layer");
    const auto kernel = [=](const KernelCall& call) {
        with_float(type.dtype, [&](auto zero) {
            using T = decltype(zero);
            const size_t width = type.width;
            const double count = *call.at<double>(0);
            const T *means = call.at<T>(1), *variances = call.at<T>(2);
            if (count < 2)
                throw std::invalid_argument(
                    layer +
                    " got one row in training, expected more. For one, pass training=False.");
            if (Arrays<T>::find_beyond(variances, width) != width)
                throw std::invalid_argument(
                    layer + " got NaN, infinity or a number too large, expected finite numbers.");
            T* kept = reinterpret_cast<T*>(running.data);
            for (size_t i = 0; i < width; i++) {
                kept[i] = T((1 - momentum) * kept[i] + momentum * means[i]);
                kept[width + i] = T((1 - momentum) * kept[width + i] +
                                    momentum * variances[i] * count / (count - 1));
            }
        });
    };
    return emit(request, Effect::WRITES, {}, MOVE * double(type.width), kernel);
}

const Registration ALL[] = {{"zero_grad", zero_grad},
                            {"clip_grad_norm", clip_grad_norm},
                            {"step", step},
                            {"copy_from", copy_from},
                            {"track_moments", track_moments}};

}  // namespace
}  // namespace rltools_py::rl::effects
