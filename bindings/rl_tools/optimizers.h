// The UpdateRule interface on rl-tools' optimizers.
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

// Calls function(size as a type, offset) on blocks that cover `size` numbers.
template <class Function>
void for_each_block(Index size, Function function) {
    Index at = 0;
    for (; at + rl::UPDATE_BLOCK <= size; at += rl::UPDATE_BLOCK) {
        function(std::integral_constant<Index, rl::UPDATE_BLOCK>{}, at);
    }
    for (; at < size; at++) function(std::integral_constant<Index, 1>{}, at);
}

template <class T>
class Adam final : public rl::UpdateRule<T> {
    struct Options : rlt::nn::optimizers::adam::DEFAULT_PARAMETERS_PYTORCH<Types<T>> {
        static constexpr bool ENABLE_WEIGHT_DECAY = true;
    };
    using Optimizer = rlt::nn::optimizers::Adam<
        rlt::nn::optimizers::adam::Specification<Types<T>, Index, Options, false>>;

public:
    using Interface = rl::UpdateRule<T>;

    __attribute__((flatten)) void step(const rl::Hyperparameters& settings, uint64_t age,
                                       const rl::ParameterUpdate<T>* parameters,
                                       size_t count) const noexcept override {
        Device<> device;
        Optimizer optimizer{};
        auto& rule = optimizer.parameters._data[0];
        rule.beta_1 = T(settings.beta1);
        rule.beta_2 = T(settings.beta2);
        rule.epsilon = T(settings.epsilon);
        // rl-tools floors the second moment, which shrinks steps for gradients under 1e-4.
        rule.epsilon_sqrt = 0;
        optimizer.age._data[0] = age;
        rlt::_step(device, optimizer);
        for (size_t i = 0; i < count; i++) {
            const rl::ParameterUpdate<T> parameter = parameters[i];
            rule.alpha = T(settings.lr * parameter.lr_factor);
            // rl-tools halves the decay and does not scale it by the learning rate; AdamW does.
            rule.weight_decay = T(2 * settings.lr * parameter.weight_decay);
            for_each_block(parameter.size, [&](auto size, Index at) {
                Block<rlt::nn::parameters::Adam, T, size> block;
                block.parameters._data = parameter.values + at;
                block.gradient._data = parameter.gradients + at;
                block.gradient_first_order_moment._data = parameter.first_moment + at;
                block.gradient_second_order_moment._data = parameter.second_moment + at;
                rlt::update(device, block, optimizer);
            });
        }
    }
};

template <class T>
class SGD final : public rl::UpdateRule<T> {
    struct Options : rlt::nn::optimizers::sgd::DefaultParameters<Types<T>> {
        static constexpr bool ENABLE_WEIGHT_DECAY = true;
    };
    using Optimizer = rlt::nn::optimizers::SGD<
        rlt::nn::optimizers::sgd::Specification<Types<T>, Index, Options, false>>;

public:
    using Interface = rl::UpdateRule<T>;

    __attribute__((flatten)) void step(const rl::Hyperparameters& settings, uint64_t,
                                       const rl::ParameterUpdate<T>* parameters,
                                       size_t count) const noexcept override {
        Device<> device;
        Optimizer optimizer{};
        for (size_t i = 0; i < count; i++) {
            const rl::ParameterUpdate<T> parameter = parameters[i];
            optimizer.parameters._data[0] = {T(settings.lr * parameter.lr_factor),
                                             T(settings.beta1), T(parameter.weight_decay), false};
            for_each_block(parameter.size, [&](auto size, Index at) {
                Block<rlt::nn::parameters::SGD, T, size> block;
                block.parameters._data = parameter.values + at;
                block.gradient._data = parameter.gradients + at;
                block.velocity._data = parameter.first_moment + at;
                rlt::update(device, block, optimizer);
            });
        }
    }
};

// rl-tools' rule, written out: its trust ratio spans a whole parameter, so blocks cannot feed it.
template <class T>
class Lamb final : public rl::UpdateRule<T> {
    using Limits = rlt::nn::optimizers::lamb::DEFAULT_PARAMETERS<Types<T>>;

public:
    using Interface = rl::UpdateRule<T>;

    bool is_elementwise() const noexcept override { return false; }

    void step(const rl::Hyperparameters& settings, uint64_t age,
              const rl::ParameterUpdate<T>* parameters, size_t count) const noexcept override {
        const T beta1 = T(settings.beta1), beta2 = T(settings.beta2), epsilon = T(settings.epsilon);
        const T first_scale = 1 / (1 - std::pow(beta1, T(age))),
                second_scale = 1 / (1 - std::pow(beta2, T(age)));
        for (size_t index = 0; index < count; index++) {
            const rl::ParameterUpdate<T> p = parameters[index];
            const T decay = T(p.weight_decay / 2);
            const auto direction = [&](Index i) {
                const T deviation = std::sqrt(p.second_moment[i] * second_scale);
                return first_scale * p.first_moment[i] / (deviation + epsilon) +
                       decay * p.values[i];
            };
            for (Index i = 0; i < p.size; i++) {
                const T gradient = p.gradients[i];
                p.first_moment[i] = beta1 * p.first_moment[i] + (1 - beta1) * gradient;
                p.second_moment[i] = beta2 * p.second_moment[i] + (1 - beta2) * gradient * gradient;
            }
            double weights = 0, directions = 0;
            for (Index i = 0; i < p.size; i++) {
                weights += double(p.values[i]) * p.values[i];
                directions += double(direction(i)) * direction(i);
            }
            const double trust = weights > 0 && directions > 0
                                     ? std::clamp<double>(std::sqrt(weights / directions),
                                                          Limits::LOWER_BOUND_TRUST_RATIO,
                                                          Limits::UPPER_BOUND_TRUST_RATIO)
                                     : 1;
            const T rate = T(settings.lr * p.lr_factor * trust);
            for (Index i = 0; i < p.size; i++) p.values[i] -= rate * direction(i);
        }
    }
};

}  // namespace rltools_py::components
