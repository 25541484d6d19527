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

// The derivative of an activation's slope by `kept`, which is as in activations.h.
Term curvature(Activation which, const Term& kept) {
    const Term one = kept.number(1), x = kept.apply("clip", {FLAT, -FLAT});
    switch (which) {
        case Activation::TANH:
            return kept * -2;
        case Activation::SIGMOID:
            return one - kept * 2;
        case Activation::ELU:
            return kept <= 0;
        case Activation::FAST_TANH: {
            const Term near = kept.apply("clip", {-3, 3}), below = near * near * 3 + 9;
            return (near * near - 9) * near * 144 / (below * below * below);
        }
        case Activation::SILU: {
            const Term gate = x.apply("sigmoid");
            return gate * (one - gate) * (x * (one - gate * 2) + 2);
        }
        case Activation::GELU:
            return (x * x * -0.5).apply("exp") * (x * x - 2) * -0.39894228040143267794;
        case Activation::RL_TOOLS_GELU: {
            constexpr double SCALE = RlToolsGelu::SCALE, CUBIC = RlToolsGelu::CUBIC;
            const Term t = ((x * x * CUBIC + 1) * x * SCALE).apply("tanh");
            const Term inner = (x * x * (3 * CUBIC) + 1) * SCALE;
            return (one - t * t) * (inner + x * (x * (3 * SCALE * CUBIC) - t * inner * inner));
        }
        case Activation::MISH: {
            const Term t = x.apply("softplus").apply("tanh"), gate = x.apply("sigmoid");
            return (one - t * t) * gate * (x * (one - gate - t * gate * 2) + 2);
        }
        default:
            throw std::logic_error("an activation is piecewise linear");
    }
}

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

    void gradient(Backward& b) const override {
        b.give(0, b.d().apply("activation_gradient", {b.input(1)}, {{"activation", which}}));
        if (which != Activation::RELU && which != Activation::LEAKY_RELU)
            b.give(1, b.d() * b.input(0) * curvature(which, b.input(1)));
    }
};

const Registration ALL[] = {{"activation", emit<Activate>},
                            {"activation_gradient", emit<ActivationGradient>}};

}  // namespace
}  // namespace rltools_py::ops
