// activation(x; activation), where it is no part of a product.
#include "ops/activations.h"
#include "ops/backward.h"

namespace rltools_py::ops {
namespace {

struct OnActivation : Op {
    Activation which;

    explicit OnActivation(const Request& request) : which(request.get<Activation>("activation")) {
        request.require(which != Activation::IDENTITY, "an activation");
        outputs = {request.type(0)};
        rows = outputs[0].rows;
        work = MOVE * outputs[0].width;
    }
};

template <class T>
struct Activate final : OnActivation {
    using OnActivation::OnActivation;

    void run(const KernelCall& call) const override {
        with_activation(which, [&](auto function) {
            const auto value = [&](simd::Vector<T> x) { return function.value(x); };
            simd::map(call.rows * outputs[0].width, call.at<T>(1), value, call.at<T>(0));
        });
    }

    void gradient(Backward& b) const override {
        const Term kept = keeps_pre_activations(which) ? b.input(0) : b.output();
        b.give(0, b.d().apply("activation_gradient", {kept}, {{"activation", which}}));
    }
};

// activation_gradient(d, kept; activation)
template <class T>
struct ActivationGradient final : OnActivation {
    explicit ActivationGradient(const Request& request) : OnActivation(request) {
        request.expect(1, outputs[0]);
    }

    void run(const KernelCall& call) const override {
        with_activation(which, [&](auto function) {
            const auto chain = [&](simd::Vector<T> d, simd::Vector<T> kept) {
                return function.chain(d, kept);
            };
            simd::map(call.rows * outputs[0].width, call.at<T>(2), chain, call.at<T>(0),
                      call.at<T>(1));
        });
    }
};

const Registration ALL[] = {{"activation", emit<Activate>},
                            {"activation_gradient", emit<ActivationGradient>}};

}  // namespace
}  // namespace rltools_py::ops
