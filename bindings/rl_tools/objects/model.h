// Holds one of rl-tools' models, with its optimizer.
#pragma once

#include "rl_tools/objects/inputs.h"

// clang-format off
#include <rl_tools/nn/optimizers/adam/instance/operations_generic.h>
#include <rl_tools/nn/optimizers/lamb/instance/operations_generic.h>
#include <rl_tools/nn/optimizers/sgd/instance/operations_generic.h>
#include <rl_tools/nn/optimizers/adam/operations_generic.h>
#include <rl_tools/nn/optimizers/lamb/operations_generic.h>
#include <rl_tools/nn/optimizers/sgd/operations_generic.h>
// clang-format on

namespace rltools_py::components::objects {

namespace optimizers = rlt::nn::optimizers;
namespace parameters = rlt::nn::parameters;

// rl-tools' defaults, with the switches on that let these settings take effect.
template <class T>
struct AdamOptions : optimizers::adam::DEFAULT_PARAMETERS_TENSORFLOW<Types<T>> {
    static constexpr bool ENABLE_WEIGHT_DECAY = true, ENABLE_BIAS_LR_FACTOR = true;
};
template <class T>
struct SgdOptions : optimizers::sgd::DefaultParameters<Types<T>> {
    static constexpr bool ENABLE_WEIGHT_DECAY = true;
};

template <class T>
using Adam = optimizers::Adam<optimizers::adam::Specification<Types<T>, Index, AdamOptions<T>>>;
template <class T>
using Lamb = optimizers::Lamb<optimizers::lamb::Specification<Types<T>, Index, AdamOptions<T>>>;
template <class T>
using SGD = optimizers::SGD<optimizers::sgd::Specification<Types<T>, Index, SgdOptions<T>>>;

// Lamb is an Adam.
template <class Spec>
void describe_optimizer(const Fields& fields, optimizers::Adam<Spec>& optimizer) {
    auto* settings = optimizer.parameters._data;
    fields.add_numbers("settings", &settings->alpha, sizeof(*settings) / sizeof(settings->alpha));
    fields.add("age", optimizer.age);
}

template <class Spec>
void describe_optimizer(const Fields& fields, optimizers::SGD<Spec>& optimizer) {
    auto* settings = optimizer.parameters._data;
    fields.add_numbers("settings", &settings->learning_rate, 3);
    fields.add_numbers("nesterov", &settings->nesterov);
}

// A statistic has no gradient.
template <class Spec>
void describe_training(const Fields&, parameters::Plain::Instance<Spec>&) {}

template <class Spec>
void describe_training(const Fields& fields, parameters::Adam::Instance<Spec, false>& parameter) {
    fields.add("grad", parameter.gradient);
    fields.add("first_moment", parameter.gradient_first_order_moment);
    fields.add("second_moment", parameter.gradient_second_order_moment);
}

template <class Spec>
void describe_training(const Fields& fields, parameters::SGD::Instance<Spec, false>& parameter) {
    fields.add("grad", parameter.gradient);
    fields.add("velocity", parameter.velocity);
}

template <class Network, class Optimizer, class InputShape, class... Branches>
class Model {
    using T = typename Optimizer::T;
    using Plain = rlt::mode::Default<>;

public:
    explicit Model(uint64_t seed) : random_(Random::seeded(seed)) {
        malloc(allocator_, network_);
        malloc(allocator_, buffer_);
        malloc(allocator_, optimizer_);
        rlt::init(device_, optimizer_);
        rlt::reset_optimizer_state(device_, optimizer_, network_);
    }

    void describe(const Fields& fields) {
        fields.add_object("self", &network_);
        describe_optimizer(fields, optimizer_);
        for_each_parameter(network_, [&](auto& parameter) {
            fields.add("value", parameter.parameters);
            describe_training(fields, parameter);
        });
    }

    static const ObjectFunction* method(std::string_view name) {
        if (name == "evaluate") return bound<Model, &Model::evaluate>();
        if (name == "forward") return bound<Model, &Model::forward>();
        if (name == "backward") return bound<Model, &Model::backward<Plain>>();
        if (name == "zero_gradient") return bound<Model, &Model::zero_gradient>();
        if (name == "step") return bound<Model, &Model::step<Plain>>();
        return nullptr;
    }

    // backward(x, d_output), which overwrites d_output. A selection makes this and `step` anew.
    template <class Mode>
    void backward(ObjectCall& call) {
        auto x = input(call);
        auto d_output = output(call);
        rlt::backward(device_, network_, x, d_output, buffer_, rlt::Mode<Mode>{});
    }

    template <class Mode>
    void step(ObjectCall&) {
        rlt::step(device_, optimizer_, network_, rlt::Mode<Mode>{});
    }

private:
    auto input(const ObjectCall& call) { return inputs_.from(static_cast<T*>(call.arguments[1])); }
    static auto output(const ObjectCall& call) {
        return tensor_on<typename Network::OUTPUT_SHAPE>(static_cast<T*>(call.arguments[2]));
    }

    // evaluate(x, result)
    void evaluate(ObjectCall& call) {
        auto result = output(call);
        rlt::evaluate(device_, network_, input(call), result, buffer_, random_);
    }

    // forward(x, result)
    void forward(ObjectCall& call) {
        auto x = input(call);
        auto result = output(call);
        rlt::forward(device_, network_, x, result, buffer_, random_);
    }

    void zero_gradient(ObjectCall&) { rlt::zero_gradient(device_, network_); }

    Allocator allocator_;
    Device<> device_;
    Random random_;  // none of these layers draws from it
    Network network_;
    typename Network::template Buffer<> buffer_;
    Optimizer optimizer_;
    Inputs<T, InputShape, Branches...> inputs_;
};

}  // namespace rltools_py::components::objects
