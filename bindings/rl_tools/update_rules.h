// rl-tools' update rules on a few numbers at a time, for the CPU's optimizers and for CUDA's.
#pragma once

#include "rl_tools/device.h"

#include <rl_tools/nn/optimizers/adam/instance/operations_generic.h>
#include <rl_tools/nn/optimizers/adam/operations_generic.h>
#include <rl_tools/nn/optimizers/lamb/lamb.h>
#include <rl_tools/nn/optimizers/sgd/instance/operations_generic.h>

#include "rl/update_rule.h"

namespace rltools_py::components {

// rl-tools updates tensors of a fixed size, so a parameter is fed to it in blocks. Every block
// counts as weights; what must not decay gets a decay of 0.
template <class Kind, class T, Index SIZE>
using Block = typename Kind::template Instance<typename Kind::template Specification<
    Types<T>, Index, rlt::tensor::Shape<Index, SIZE>, rlt::nn::parameters::groups::Normal,
    rlt::nn::parameters::categories::Weights, true>>;

// This and SgdStep are one step: `choose` each parameter, and then `update` its blocks.
template <class T, class Device>
class AdamStep {
    struct Options : rlt::nn::optimizers::adam::DEFAULT_PARAMETERS_PYTORCH<Types<T>> {
        static constexpr bool ENABLE_WEIGHT_DECAY = true;
    };

public:
    RLTOOLS_PY_EVERYWHERE AdamStep(const rl::Hyperparameters& settings, uint64_t age)
        : lr_(settings.lr) {
        auto& rule = optimizer_.parameters._data[0];
        rule.beta_1 = T(settings.beta1);
        rule.beta_2 = T(settings.beta2);
        rule.epsilon = T(settings.epsilon);
        // rl-tools floors the second moment, which shrinks steps for gradients under 1e-4.
        rule.epsilon_sqrt = 0;
        optimizer_.age._data[0] = age;
        rlt::_step(device_, optimizer_);
    }

    RLTOOLS_PY_EVERYWHERE void choose(const rl::ParameterUpdate<T>& parameter) {
        auto& rule = optimizer_.parameters._data[0];
        rule.alpha = T(lr_ * parameter.lr_factor);
        // rl-tools halves the decay and does not scale it by the learning rate; AdamW does.
        rule.weight_decay = T(2 * lr_ * parameter.weight_decay);
    }

    template <Index SIZE>
    RLTOOLS_PY_EVERYWHERE void update(const rl::ParameterUpdate<T>& parameter, Index at) {
        Block<rlt::nn::parameters::Adam, T, SIZE> block;
        block.parameters._data = parameter.values + at;
        block.gradient._data = parameter.gradients + at;
        block.gradient_first_order_moment._data = parameter.first_moment + at;
        block.gradient_second_order_moment._data = parameter.second_moment + at;
        rlt::update(device_, block, optimizer_);
    }

private:
    double lr_;
    Device device_;
    rlt::nn::optimizers::Adam<
        rlt::nn::optimizers::adam::Specification<Types<T>, Index, Options, false>>
        optimizer_{};
};

template <class T, class Device>
class SgdStep {
    struct Options : rlt::nn::optimizers::sgd::DefaultParameters<Types<T>> {
        static constexpr bool ENABLE_WEIGHT_DECAY = true;
    };

public:
    RLTOOLS_PY_EVERYWHERE SgdStep(const rl::Hyperparameters& settings, uint64_t)
        : settings_(settings) {}

    RLTOOLS_PY_EVERYWHERE void choose(const rl::ParameterUpdate<T>& parameter) {
        optimizer_.parameters._data[0] = {T(settings_.lr * parameter.lr_factor), T(settings_.beta1),
                                          T(parameter.weight_decay), false};
    }

    template <Index SIZE>
    RLTOOLS_PY_EVERYWHERE void update(const rl::ParameterUpdate<T>& parameter, Index at) {
        Block<rlt::nn::parameters::SGD, T, SIZE> block;
        block.parameters._data = parameter.values + at;
        block.gradient._data = parameter.gradients + at;
        block.velocity._data = parameter.first_moment + at;
        rlt::update(device_, block, optimizer_);
    }

private:
    rl::Hyperparameters settings_;
    Device device_;
    rlt::nn::optimizers::SGD<
        rlt::nn::optimizers::sgd::Specification<Types<T>, Index, Options, false>>
        optimizer_{};
};

// rl-tools' rule, written out: its trust ratio spans a whole parameter, so blocks cannot feed it.
template <class T>
class LambStep {
    using Limits = rlt::nn::optimizers::lamb::DEFAULT_PARAMETERS<Types<T>>;
    using Parameter = rl::ParameterUpdate<T>;

public:
    RLTOOLS_PY_EVERYWHERE LambStep(const rl::Hyperparameters& settings, uint64_t age)
        : lr_(settings.lr),
          beta1_(T(settings.beta1)),
          beta2_(T(settings.beta2)),
          epsilon_(T(settings.epsilon)),
          first_scale_(1 / (1 - std::pow(beta1_, T(age)))),
          second_scale_(1 / (1 - std::pow(beta2_, T(age)))) {}

    RLTOOLS_PY_EVERYWHERE void update_moments(const Parameter& p, Index i) const {
        const T gradient = p.gradients[i];
        p.first_moment[i] = beta1_ * p.first_moment[i] + (1 - beta1_) * gradient;
        p.second_moment[i] = beta2_ * p.second_moment[i] + (1 - beta2_) * gradient * gradient;
    }

    RLTOOLS_PY_EVERYWHERE T direction(const Parameter& p, Index i) const {
        const T deviation = std::sqrt(p.second_moment[i] * second_scale_);
        return first_scale_ * p.first_moment[i] / (deviation + epsilon_) +
               T(p.weight_decay / 2) * p.values[i];
    }

    // From the summed squares of the values and of the directions.
    RLTOOLS_PY_EVERYWHERE T rate(const Parameter& p, double values, double directions) const {
        constexpr double LEAST = Limits::LOWER_BOUND_TRUST_RATIO,
                         MOST = Limits::UPPER_BOUND_TRUST_RATIO;
        const double trust = values > 0 && directions > 0
                                 ? std::fmin(std::fmax(std::sqrt(values / directions), LEAST), MOST)
                                 : 1;
        return T(lr_ * p.lr_factor * trust);
    }

private:
    double lr_;
    T beta1_, beta2_, epsilon_, first_scale_, second_scale_;
};

}  // namespace rltools_py::components
