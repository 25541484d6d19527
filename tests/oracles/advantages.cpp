// rl-tools' own estimator on 12 steps x 3 environments, with gamma 0.9 and lambda 0.8.
#include "numbers.h"

// clang-format off
#include <rl_tools/nn/optimizers/adam/instance/operations_generic.h>
#include <rl_tools/nn/operations_cpu.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
#include <rl_tools/rl/environments/pendulum/operations_generic.h>
#include <rl_tools/rl/environments/batch/operations_generic.h>
#include <rl_tools/rl/components/on_policy_runner/operations_generic.h>
#include <rl_tools/rl/algorithms/ppo/operations_generic.h>
// clang-format on

struct Settings {
    static constexpr double GAMMA = 0.9, LAMBDA = 0.8;
    static constexpr bool BOOTSTRAP_TRUNCATIONS = true, IGNORE_TERMINATION = false;
};

int main() {
    namespace environments = rlt::rl::environments;
    namespace runner = rlt::rl::components::on_policy_runner;
    using Env = environments::Pendulum<environments::pendulum::Specification<double, Index>>;
    using Batch = environments::batch::Independent<environments::batch::Specification<Env, 3>>;
    Device device;
    runner::Dataset<runner::DatasetSpecification<runner::Specification<Types, Batch, int>, 12>>
        data;
    rlt::malloc(device, data);
    for (auto* column :
         {&data.rewards, &data.values, &data.bootstrap_values, &data.terminated, &data.truncated}) {
        for (Index row = 0; row < 36; row++) std::cin >> rlt::get(*column, row, 0);
    }
    rlt::estimate_generalized_advantages(device, data, data.bootstrap_values, Settings{});
    for (Index row = 0; row < 36; row++) print(rlt::get(data.advantages, row, 0));
}
