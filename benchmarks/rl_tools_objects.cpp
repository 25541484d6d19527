// rl-tools' `add` and `collect`, in plain C++. For each line that it reads, it prints their
// seconds.
#include <chrono>
#include <iostream>
#include <string>

// rl-tools' headers must come in this order.
// clang-format off
#include <rl_tools/operations/cpu.h>
#include <rl_tools/nn/operations_cpu.h>
#include <rl_tools/nn_models/mlp_unconditional_stddev/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
#include <rl_tools/rl/environments/pendulum/operations_generic.h>
#include <rl_tools/rl/environments/batch/operations_generic.h>
#include <rl_tools/rl/components/on_policy_runner/operations_generic.h>
#include <rl_tools/rl/components/replay_buffer/operations_generic.h>
// clang-format on

namespace rlt = rl_tools;
namespace components = rlt::rl::components;
namespace environments = rlt::rl::environments;
using Types = rlt::numeric_types::Policy<float>;
template <size_t WIDTH>
using Row = rlt::Matrix<rlt::matrix::Specification<float, size_t, 1, WIDTH, false>>;

using Pendulum = environments::Pendulum<environments::pendulum::Specification<float, size_t>>;
using Batch = environments::batch::Independent<environments::batch::Specification<Pendulum, 4>>;
using Layers =
    rlt::nn_models::mlp::Configuration<Types, size_t, 1, 3, 32, rlt::nn::activation_functions::RELU,
                                       rlt::nn::activation_functions::IDENTITY>;
using Actor = rlt::nn_models::sequential::Build<
    rlt::nn::capability::Forward<>,
    rlt::nn_models::sequential::Module<
        rlt::nn_models::mlp_unconditional_stddev::BindConfiguration<Layers>>,
    rlt::tensor::Shape<size_t, 1, 4, 3>>;
using Spec = components::on_policy_runner::Specification<Types, Batch, Actor::State<>>;

template <class Function>
double seconds(int calls, Function function) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; call++) {
        function();
        asm volatile("" ::: "memory");  // or the compiler could leave out its stores
    }
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
}

int main() {
    rlt::devices::DefaultCPU device;
    decltype(device)::SPEC::RANDOM::ENGINE<> random;
    components::ReplayBuffer<
        components::replay_buffer::Specification<Types, size_t, 3, 0, false, 1, 10'000>>
        buffer;
    components::OnPolicyRunner<Spec> runner;
    components::on_policy_runner::Buffer<Spec> step;
    components::on_policy_runner::Dataset<
        components::on_policy_runner::DatasetSpecification<Spec, 1024>>
        dataset;
    Batch pendulums;
    Actor actor;
    Actor::Buffer<> activations;
    [&](auto&... each) { (rlt::malloc(device, each), ...); }(random, buffer, runner, step, dataset,
                                                             pendulums, actor, activations);
    rlt::init(device, random, 0);
    rlt::init(device, buffer);
    rlt::init(device, pendulums);
    rlt::init_weights(device, actor, random);
    rlt::init(device, runner, pendulums, random);

    const Row<3> seen{};
    const Row<1> action{};
    const auto add = [&] {
        rlt::add(device, buffer, 0, seen, seen, action, 1.0f, 0, seen, seen, false, false);
    };
    const auto collect = [&] {
        rlt::collect(device, dataset, runner, step, pendulums, actor, activations, random);
    };
    for (std::string line; std::getline(std::cin, line);) {
        const double adding = seconds(100'000, add);
        std::cout << adding << " " << seconds(10, collect) << std::endl;
    }
}
