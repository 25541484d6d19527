// The UpdateRule interface on rl-tools' optimizers.
#pragma once

#include "components/device.h"

#include <rl_tools/nn/optimizers/adam/instance/operations_generic.h>
#include <rl_tools/nn/optimizers/adam/operations_generic.h>

#include "interfaces/update_rule.h"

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
    for (; at + 64 <= size; at += 64) function(std::integral_constant<Index, 64>{}, at);
    for (; at < size; at++) function(std::integral_constant<Index, 1>{}, at);
}

template <class T>
class Adam final : public UpdateRule<T> {
    struct Options : rlt::nn::optimizers::adam::DEFAULT_PARAMETERS_PYTORCH<Types<T>> {
        static constexpr bool ENABLE_WEIGHT_DECAY = true;
    };
    using Optimizer = rlt::nn::optimizers::Adam<
        rlt::nn::optimizers::adam::Specification<Types<T>, Index, Options, false>>;

public:
    using Interface = UpdateRule<T>;

    __attribute__((flatten)) void step(const Hyperparameters& settings, uint64_t age,
                                       const ParameterUpdate<T>* parameters,
                                       size_t count) const noexcept override {
        Device<> device;
        Optimizer optimizer{};
        auto& rule = optimizer.parameters._data[0];
        rule.alpha = T(settings.lr);
        rule.beta_1 = T(settings.beta1);
        rule.beta_2 = T(settings.beta2);
        rule.epsilon = T(settings.epsilon);
        // rl-tools floors the second moment, which shrinks steps for gradients under 1e-4.
        rule.epsilon_sqrt = 0;
        optimizer.age._data[0] = age;
        rlt::_step(device, optimizer);
        for (size_t i = 0; i < count; i++) {
            const ParameterUpdate<T> parameter = parameters[i];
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

}  // namespace rltools_py::components
