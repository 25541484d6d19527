// rl-tools' own PPO loop on Pendulum, or with -DSAC its SAC loop, with our examples' settings.
// It trains the seed that it is given, and prints the seconds.
#include <chrono>
#include <cstdio>
#include <cstdlib>

// rl-tools' headers must come in this order.
// clang-format off
#include <rl_tools/operations/cpu_mux.h>
#include <rl_tools/nn/optimizers/adam/instance/operations_generic.h>
#include <rl_tools/nn/operations_cpu_mux.h>
#include <rl_tools/nn/layers/sample_and_squash/operations_generic.h>
#include <rl_tools/nn/layers/standardize/operations_generic.h>
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
#include <rl_tools/nn_models/mlp/operations_generic.h>
#include <rl_tools/nn_models/mlp_unconditional_stddev/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
#include <rl_tools/nn_models/random_uniform/operations_generic.h>
#include <rl_tools/nn/optimizers/adam/operations_generic.h>
#ifdef SAC
#include <rl_tools/rl/algorithms/sac/loop/core/config.h>
#include <rl_tools/rl/algorithms/sac/loop/core/operations_generic.h>
#else
#include <rl_tools/rl/algorithms/ppo/loop/core/config.h>
#include <rl_tools/rl/algorithms/ppo/loop/core/operations_generic.h>
#endif
// clang-format on

namespace rlt = rl_tools;
using Device = rlt::devices::DEVICE_FACTORY<>;
using Index = Device::index_t;
using Types = rlt::numeric_types::Policy<float>;
using Random = Device::SPEC::RANDOM::ENGINE<>;
using Env =
    rlt::rl::environments::Pendulum<rlt::rl::environments::pendulum::Specification<float, Index>>;

#ifdef SAC
namespace algorithm = rlt::rl::algorithms::sac;
struct Settings : algorithm::loop::core::DefaultParameters<Types, Index, Env> {
    struct SAC_PARAMETERS : algorithm::DefaultParameters<Types, Index, 1> {
        static constexpr Index ACTOR_BATCH_SIZE = 100, CRITIC_BATCH_SIZE = 100;
    };
    static constexpr Index STEP_LIMIT = 15000, REPLAY_BUFFER_CAP = STEP_LIMIT;
    static constexpr Index ACTOR_HIDDEN_DIM = 64, CRITIC_HIDDEN_DIM = 64;
};
#else
namespace algorithm = rlt::rl::algorithms::ppo;
struct Settings : algorithm::loop::core::DefaultParameters<Types, Index, Env> {
    static constexpr Index N_ENVIRONMENTS = 4, ON_POLICY_RUNNER_STEPS_PER_ENV = 1024,
                           BATCH_SIZE = 256, STEP_LIMIT = 74;
    static constexpr Index ACTOR_HIDDEN_DIM = 64, CRITIC_HIDDEN_DIM = 64;
    struct PPO_PARAMETERS : algorithm::DefaultParameters<Types, Index, BATCH_SIZE> {
        static constexpr float GAMMA = 0.9, INITIAL_ACTION_STD = 2, ACTION_ENTROPY_COEFFICIENT = 0;
        static constexpr Index N_EPOCHS = 2;
    };
};
#endif
using Config = algorithm::loop::core::Config<Types, Index, Random, Env, Settings>;

int main(int, char** arguments) {
    Device device;
    auto& state = *new Config::State<Config>;
    const auto start = std::chrono::steady_clock::now();
    rlt::malloc(device, state);
    rlt::init(device, state, Index(std::atoi(arguments[1])));
    while (!rlt::step(device, state)) {
    }
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    std::printf("%f\n", spent.count());
}
