// An optimizer's rule. It sees parameters as flat arrays, so one build serves every model.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rltools_py::rl {

inline constexpr size_t UPDATE_BLOCK = 64;

struct Hyperparameters {
    double lr, beta1, beta2, epsilon;  // SGD's momentum is beta1
};

template <class T>
struct ParameterUpdate {
    size_t size;
    T *values, *gradients, *first_moment, *second_moment;
    double weight_decay, lr_factor;
};

template <class T>
class UpdateRule {
public:
    // If so, a parameter may be stepped in pieces, cut at multiples of UPDATE_BLOCK.
    virtual bool is_elementwise() const noexcept { return true; }
    // `age` is 1 at the first step.
    virtual void step(const Hyperparameters& settings, uint64_t age,
                      const ParameterUpdate<T>* parameters, size_t count) const noexcept = 0;

protected:
    ~UpdateRule() = default;
};

}  // namespace rltools_py::rl
