// Steps a grouped 3-5-4-2 model under rl-tools' compile-time selections; prints values, then
// gradients.
#include "numbers.h"

// clang-format off
#include <rl_tools/nn/optimizers/lamb/instance/operations_generic.h>
#include <rl_tools/nn/optimizers/sgd/instance/operations_generic.h>
#include <rl_tools/nn/layers/dense/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
#include <rl_tools/nn/optimizers/adam/operations_generic.h>
#include <rl_tools/nn/optimizers/lamb/operations_generic.h>
#include <rl_tools/nn/optimizers/sgd/operations_generic.h>
// clang-format on

namespace nn = rlt::nn;
namespace roles = nn::parameters::groups;
using namespace nn::group;
using rlt::nn_models::Group;
using rlt::nn_models::sequential::Module;
struct Encoder;
struct Inner;

template <Index OUTPUTS, class Role>
using Dense = nn::layers::dense::BindConfiguration<
    nn::layers::dense::Configuration<Types, Index, OUTPUTS, nn::activation_functions::TANH,
                                     nn::layers::dense::DefaultInitializer<Types, Index>, Role>>;
using Layers =
    Module<Group<Encoder, Module<Dense<5, roles::Input>, Group<Inner, Dense<4, roles::Normal>>>>,
           Dense<2, roles::Output>>;

struct AdamSettings : nn::optimizers::adam::DEFAULT_PARAMETERS_PYTORCH<Types> {
    static constexpr double ALPHA = 0.1, EPSILON_SQRT = 0, BIAS_LR_FACTOR = 2;
    static constexpr double WEIGHT_DECAY_INPUT = 0.02, WEIGHT_DECAY = 0.04, WEIGHT_DECAY_OUTPUT = 0;
    static constexpr bool ENABLE_WEIGHT_DECAY = true, ENABLE_BIAS_LR_FACTOR = true;
};

template <class Selector>
using Freeze = nn::optimizers::mode::Freeze<rlt::mode::Default<>, Selector>;
template <class Selector>
using Update = nn::optimizers::mode::Update<rlt::mode::Default<>, Selector>;
template <class Base, class Selector>
using Skip = rlt::nn_models::backpropagation::mode::SkipParameterGradients<Base, Selector>;

template <class Kind, class Optimizer>
void run() {
    Device device;
    Optimizer optimizer;
    rlt::nn_models::sequential::Build<nn::capability::Gradient<Kind, false>, Layers,
                                      rlt::tensor::Shape<Index, 1, 6, 3>>
        model{};
    typename decltype(model)::template Buffer<false> buffer;
    const auto for_each_parameter = [&](auto function) {
        const auto both = [&](auto& layer) { function(layer.weights), function(layer.biases); };
        both(rlt::get_layer<0>(model)), both(rlt::get_layer<1>(model)),
            both(rlt::get_layer<2>(model));
    };
    Tensor<1, 6, 3> input;
    Tensor<1, 6, 2> d_output;
    int rng = 0;
    for_each_parameter([](auto& parameter) { read(parameter.parameters); });
    read(input), read(d_output);
    rlt::malloc(device, optimizer);
    rlt::init(device, optimizer);
    rlt::reset_optimizer_state(device, optimizer, model);
    const auto train = [&](auto selection) {
        const rlt::Mode<decltype(selection)> mode;
        rlt::forward(device, model, input, buffer, rng);
        rlt::backward(device, model, input, d_output, buffer, mode);
        rlt::step(device, optimizer, model, mode);
    };
    train(rlt::mode::Default<>{});
    train(Skip<Freeze<Only<Encoder>>, Only<Encoder>>{});
    train(Skip<Update<Every<Only<Encoder>, Category<nn::parameters::categories::Weights>>>,
               Only<Inner>>{});
    train(Skip<Freeze<Any<Only<Default>, ParameterGroup<roles::Input>>>, Not<Only<Inner>>>{});
    train(Freeze<All>{});
    train(Freeze<Only<>>{});
    for_each_parameter([](auto& parameter) { print(parameter.parameters); });
    for_each_parameter([](auto& parameter) { print(parameter.gradient); });
}

int main(int, char** arguments) {
    using namespace nn::optimizers;
    const std::string name = arguments[1];
    if (name == "Adam")
        run<nn::parameters::Adam, Adam<adam::Specification<Types, Index, AdamSettings>>>();
    if (name == "Lamb")
        run<nn::parameters::Adam, Lamb<lamb::Specification<Types, Index, AdamSettings>>>();
    if (name == "SGD") run<nn::parameters::SGD, SGD<sgd::Specification<Types, Index>>>();
}
