// rl-tools' layers and models, and a walk over a model's arrays.
#pragma once

#include "rl_tools/device.h"

// The order matters: each of these calls the ones before it.
// clang-format off
#include <rl_tools/nn/layers/dense/operations_generic.h>
#include <rl_tools/nn/layers/conv2d/operations_generic.h>
#include <rl_tools/nn/layers/max_pool2d/operations_generic.h>
#include <rl_tools/nn/layers/avg_pool2d/operations_generic.h>
#include <rl_tools/nn/layers/flatten/operations_generic.h>
#include <rl_tools/nn/layers/gru/operations_generic.h>
#include <rl_tools/nn/layers/standardize/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
#include <rl_tools/nn_models/parallel/operations_generic.h>
// clang-format on

namespace rltools_py::components {

// Groups are numbered in Python, so that their names never reach the compiler.
template <Index NUMBER>
struct Tag;

// Calls `function` on each of a model's parameters and statistics, layer by layer.
template <class Function>
struct ParameterWalk {
    Function function;

    template <class... Parameters>
    void each(Parameters&... parameters) {
        (function(parameters), ...);
    }
    template <class Spec>
    void visit(rlt::nn::layers::dense::LayerForward<Spec>& layer) {
        each(layer.weights, layer.biases);
    }
    template <class Spec>
    void visit(rlt::nn::layers::conv2d::LayerForward<Spec>& layer) {
        each(layer.weights, layer.biases);
    }
    template <class Spec>
    void visit(rlt::nn::layers::max_pool2d::LayerForward<Spec>&) {}
    template <class Spec>
    void visit(rlt::nn::layers::avg_pool2d::LayerForward<Spec>&) {}
    template <class Spec>
    void visit(rlt::nn::layers::flatten::LayerForward<Spec>&) {}
    template <class Spec>
    void visit(rlt::nn::layers::gru::LayerForward<Spec>& layer) {
        each(layer.weights_input, layer.biases_input, layer.weights_hidden, layer.biases_hidden,
             layer.initial_hidden_state);
    }
    template <class Spec>
    void visit(rlt::nn::layers::standardize::LayerForward<Spec>& layer) {
        each(layer.mean, layer.precision, layer.running_mean, layer.running_std);
    }
    template <Index LAYER = 0, class Spec>
    void visit(rlt::nn_models::sequential::ModuleForward<Spec>& model) {
        visit(rlt::nn_models::sequential::layer<LAYER>(model));
        if constexpr (LAYER + 1 < Spec::NUM_LAYERS) visit<LAYER + 1>(model);
    }
    template <Index BRANCH = 0, class Spec>
    void visit(rlt::nn_models::parallel::ModuleForward<Spec>& model) {
        visit(rlt::get<BRANCH>(model.pipelines));
        if constexpr (BRANCH + 1 < Spec::NUM_BRANCHES) {
            visit<BRANCH + 1>(model);
        } else if constexpr (Spec::HAS_HEAD) {
            visit(model.head);
        }
    }
};

template <class Model, class Function>
void for_each_parameter(Model& model, Function function) {
    ParameterWalk<Function>{function}.visit(model);
}

}  // namespace rltools_py::components
