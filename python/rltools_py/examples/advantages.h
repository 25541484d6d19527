// rl-tools' own advantage estimator, as a function for `templates.call`.
#pragma once

#include <rl_tools/rl/algorithms/ppo/operations_generic.h>

namespace example {

// rl-tools takes these at compile time.
struct Settings {
    static constexpr float GAMMA = 0.9, LAMBDA = 0.95;
    static constexpr bool BOOTSTRAP_TRUNCATIONS = false, IGNORE_TERMINATION = false;
};

// From the dataset's values and bootstrap values, it writes its advantages and target values.
template <class Device, class Dataset>
void estimate_advantages(Device& device, Dataset& dataset) {
    rl_tools::estimate_generalized_advantages(device, dataset, dataset.bootstrap_values,
                                              Settings{});
}

}  // namespace example
