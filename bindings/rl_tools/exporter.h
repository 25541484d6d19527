// The Exporter interface on rl-tools' save_code, with rl-tools' own layers.
#pragma once

#include "rl_tools/device.h"

// The order matters: each of these calls the ones before it.
// clang-format off
#include <rl_tools/nn/layers/dense/operations_generic.h>
#include <rl_tools/nn/layers/conv2d/operations_generic.h>
#include <rl_tools/nn/layers/flatten/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
#include <rl_tools/nn/layers/gru/operations_generic.h>
#include <rl_tools/nn/layers/standardize/operations_generic.h>
#include <rl_tools/nn_models/parallel/operations_generic.h>
#include <rl_tools/numeric_types/persist_code.h>
#include <rl_tools/containers/matrix/persist_code.h>
#include <rl_tools/containers/tensor/persist_code.h>
#include <rl_tools/nn/parameters/persist_code.h>
#include <rl_tools/nn/layers/dense/persist_code.h>
#include <rl_tools/nn/layers/conv2d/persist_code.h>
#include <rl_tools/nn/layers/flatten/persist_code.h>
#include <rl_tools/nn/layers/gru/persist_code.h>
#include <rl_tools/nn/layers/standardize/persist_code.h>
#include <rl_tools/nn_models/sequential/persist_code.h>
#include <rl_tools/nn_models/parallel/persist_code.h>
// clang-format on

#include "core/activation.h"
#include "rl_tools/code_writer.h"

namespace rltools_py::components {

namespace sequential = rlt::nn_models::sequential;

// Groups are numbered in Python, so that their names never reach the compiler.
template <Index NUMBER>
struct Tag;

template <class GroupTag, class... Layers>
using Group = rlt::nn_models::Group<GroupTag, sequential::Module<Layers...>>;

constexpr auto to_rl_tools(Activation activation) {
    using namespace rlt::nn::activation_functions;
    constexpr ActivationFunction ALL[] = {IDENTITY, RELU, TANH, FAST_TANH, SIGMOID, GELU};
    return ALL[static_cast<int>(activation)];
}

}  // namespace rltools_py::components

// Python replaces these placeholders by the groups' names, and declares them.
template <size_t NUMBER>
struct rl_tools::nn::group::CodeName<rltools_py::components::Tag<NUMBER>> {
    static constexpr char VALUE[] = {
        '@', char('0' + NUMBER / 100), char('0' + NUMBER / 10 % 10), char('0' + NUMBER % 10), '@',
        0};
    static constexpr const char* DEFINITION = "";
};

namespace rltools_py::components::exported {

namespace layers = rlt::nn::layers;
namespace roles = rlt::nn::parameters::groups;
using sequential::Module;
using Capability = rlt::nn::capability::Forward<>;

template <class T, Index OUTPUTS, Activation FUNCTION, class Role>
using Dense = layers::dense::BindConfiguration<
    layers::dense::Configuration<Types<T>, Index, OUTPUTS, to_rl_tools(FUNCTION),
                                 layers::dense::DefaultInitializer<Types<T>, Index>, Role>>;
// The window is the kernel, the stride and the padding, each down and across. It has no role and no
// groups, since rl-tools' code for a convolution compiles only without them.
template <class T, Index CHANNELS, Activation FUNCTION, Index... WINDOW>
struct Convolution {
    static constexpr Index W[sizeof...(WINDOW)] = {WINDOW...};
    using Type = layers::conv2d::BindConfiguration<layers::conv2d::Configuration<
        Types<T>, Index, CHANNELS, W[0], W[1], W[2], W[3], W[4], W[5], to_rl_tools(FUNCTION)>>;
};
template <class T>
using Flatten = layers::flatten::BindConfiguration<layers::flatten::Configuration<Types<T>, Index>>;
template <class T, Index HIDDEN, class Role, bool FAST_TANH>
using Gru = layers::gru::BindConfiguration<
    layers::gru::Configuration<Types<T>, Index, HIDDEN, Role, FAST_TANH>>;
template <class T>
using Standardize =
    layers::standardize::BindConfiguration<layers::standardize::Configuration<Types<T>, Index>>;

template <Index STEPS, class Layers, Index... INPUT>
using Chain = sequential::Build<Capability, Layers, rlt::tensor::Shape<Index, STEPS, 1, INPUT...>>;
template <Index STEPS, Index INPUTS, class Layers>
using Branch =
    rlt::nn_models::parallel::Branch<Layers, rlt::tensor::Shape<Index, STEPS, 1, INPUTS>>;
template <class Head, class... Branches>
using Parallel = rlt::nn_models::parallel::Build<Capability, Head, Branches...>;

// Points each of a model's parameters at the next numbers.
template <class T>
struct Binder {
    T* next;

    template <class... Parameters>
    void take(Parameters&... parameters) {
        ((parameters.parameters._data = next, next += decltype(parameters.parameters)::SPEC::SIZE),
         ...);
    }
    template <class Spec>
    void bind(layers::dense::LayerForward<Spec>& layer) {
        take(layer.weights, layer.biases);
    }
    template <class Spec>
    void bind(layers::conv2d::LayerForward<Spec>& layer) {
        take(layer.weights, layer.biases);
    }
    template <class Spec>
    void bind(layers::flatten::LayerForward<Spec>&) {}
    template <class Spec>
    void bind(layers::gru::LayerForward<Spec>& layer) {
        take(layer.weights_input, layer.biases_input, layer.weights_hidden, layer.biases_hidden,
             layer.initial_hidden_state);
    }
    template <class Spec>
    void bind(layers::standardize::LayerForward<Spec>& layer) {
        take(layer.mean, layer.precision, layer.running_mean, layer.running_std);
    }
    template <Index LAYER = 0, class Spec>
    void bind(sequential::ModuleForward<Spec>& model) {
        bind(sequential::layer<LAYER>(model));
        if constexpr (LAYER + 1 < Spec::NUM_LAYERS) bind<LAYER + 1>(model);
    }
    template <Index BRANCH = 0, class Spec>
    void bind(rlt::nn_models::parallel::ModuleForward<Spec>& model) {
        bind(rlt::get<BRANCH>(model.pipelines));
        if constexpr (BRANCH + 1 < Spec::NUM_BRANCHES) {
            bind<BRANCH + 1>(model);
        } else if constexpr (Spec::HAS_HEAD) {
            bind(model.head);
        }
    }
};

template <class T, class Model>
class Code final : public Exporter {
public:
    using Interface = Exporter;

    bool write_code(const void* numbers, Sink sink, void* context) const noexcept override {
        try {
            Device<> device;
            Model model;
            Binder<T>{static_cast<T*>(const_cast<void*>(numbers))}.bind(model);
            const std::string code = rlt::save_code(device, model, "@namespace@", true);
            sink(context, code.data(), code.size());
            return true;
        } catch (...) {
            return false;
        }
    }
};

}  // namespace rltools_py::components::exported
