// The UpdateRule interface on rl-tools' optimizers.
#pragma once

#include "rl_tools/update_rules.h"

namespace rltools_py::components {

template <class T, template <class, class> class Step>
class InBlocks final : public rl::UpdateRule<T> {
public:
    using Interface = rl::UpdateRule<T>;

    __attribute__((flatten)) void step(const rl::Hyperparameters& settings, uint64_t age,
                                       const rl::ParameterUpdate<T>* parameters,
                                       size_t count) const noexcept override {
        Step<T, Device<>> step(settings, age);
        for (size_t i = 0; i < count; i++) {
            const rl::ParameterUpdate<T> parameter = parameters[i];
            step.choose(parameter);
            Index at = 0;
            for (; at + rl::UPDATE_BLOCK <= parameter.size; at += rl::UPDATE_BLOCK)
                step.template update<rl::UPDATE_BLOCK>(parameter, at);
            for (; at < parameter.size; at++) step.template update<1>(parameter, at);
        }
    }
};

template <class T>
using Adam = InBlocks<T, AdamStep>;
template <class T>
using SGD = InBlocks<T, SgdStep>;

template <class T>
class Lamb final : public rl::UpdateRule<T> {
public:
    using Interface = rl::UpdateRule<T>;

    bool is_elementwise() const noexcept override { return false; }

    void step(const rl::Hyperparameters& settings, uint64_t age,
              const rl::ParameterUpdate<T>* parameters, size_t count) const noexcept override {
        const LambStep<T> step(settings, age);
        for (size_t index = 0; index < count; index++) {
            const rl::ParameterUpdate<T> p = parameters[index];
            for (Index i = 0; i < p.size; i++) step.update_moments(p, i);
            double values = 0, directions = 0;
            for (Index i = 0; i < p.size; i++) {
                values += double(p.values[i]) * p.values[i];
                directions += double(step.direction(p, i)) * step.direction(p, i);
            }
            const T rate = step.rate(p, values, directions);
            for (Index i = 0; i < p.size; i++) p.values[i] -= rate * step.direction(p, i);
        }
    }
};

}  // namespace rltools_py::components
