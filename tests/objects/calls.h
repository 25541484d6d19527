// A user's functions, for `templates.call`.
#pragma once

#include <rl_tools/rl/algorithms/ppo/operations_generic.h>

#include <stdexcept>

namespace lab {

struct Settings {
    static constexpr double GAMMA = 0.9, LAMBDA = 0.8;
    static constexpr bool BOOTSTRAP_TRUNCATIONS = true, IGNORE_TERMINATION = false;
};

template <class Device, class Dataset>
void advantages(Device& device, Dataset& dataset) {
    rl_tools::estimate_generalized_advantages(device, dataset, dataset.bootstrap_values,
                                              Settings{});
}

// It changes each object, and fails in the way that `fault` says.
template <class Device, class Buffer, class Normalizer, class Model, class Runner>
double touch(Device& device, Buffer& buffer, Normalizer& normalizer, Model& model, Runner& runner,
             double scale, int fault, bool negate) {
    rl_tools::utils::assert_exit(device, fault != 1, "an assertion of rl-tools'");
    if (fault == 2) throw std::runtime_error("the user's own, 100%s");
    if (fault == 3) throw 3;
    if (fault == 4) throw std::bad_alloc();
    for (size_t row = 0; row < buffer.position; row++)
        rl_tools::get(buffer.rewards, row, 0) *= scale;
    rl_tools::set_all(device, normalizer.mean, scale);
    rl_tools::set_all(device, rl_tools::get_last_layer(model).biases.parameters, scale);
    const double steps = rl_tools::get(device, runner.episode_step, 0);
    return negate ? -steps : steps;
}

template <class Device>
int64_t twice(Device&, int64_t number) {
    return 2 * number;
}

template <class Device, class Runner>
bool is_running(Device& device, Runner& runner) {
    return rl_tools::get(device, runner.episode_step, 0) > 0;
}

}  // namespace lab
