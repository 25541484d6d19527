// rl-tools' dense layer, on our kernels.
#pragma once

#include "components/device.h"

#include <rl_tools/nn/layers/dense/operations_generic.h>

#include "interfaces/network.h"

namespace rltools_py::components {

template <class T>
using NetworkDevice = Device<Pass<T>>;

constexpr auto to_rl_tools(Activation activation) {
    using namespace rlt::nn::activation_functions;
    constexpr ActivationFunction ALL[] = {IDENTITY, RELU, TANH, FAST_TANH, SIGMOID, GELU};
    return ALL[static_cast<int>(activation)];
}

// LAYER is the layer's place in Pass::layers.
template <class T, Index LAYER, Index OUTPUTS, Activation FUNCTION>
struct DenseConfiguration
    : rlt::nn::layers::dense::Configuration<Types<T>, Index, OUTPUTS, to_rl_tools(FUNCTION)> {
    static constexpr Index INDEX = LAYER;
    static constexpr Activation ACTIVATION = FUNCTION;
};

template <class T, Index LAYER, Index OUTPUTS, Activation FUNCTION>
using Dense =
    rlt::nn::layers::dense::BindConfiguration<DenseConfiguration<T, LAYER, OUTPUTS, FUNCTION>>;

namespace dense = rlt::nn::layers::dense;

// Points the layer's containers at this pass's memory.
template <class T, class Spec>
void bind(NetworkDevice<T>& device, dense::LayerGradient<Spec>& layer) {
    constexpr Index WEIGHTS = Spec::INPUT_DIM * Spec::OUTPUT_DIM;
    const LayerMemory<T>& memory = device.layers[Spec::INDEX];
    layer.weights.parameters._data = memory.values;
    layer.biases.parameters._data = memory.values + WEIGHTS;
    layer.weights.gradient._data = memory.gradients;
    layer.biases.gradient._data = memory.gradients ? memory.gradients + WEIGHTS : nullptr;
    layer.output._data = memory.tape;
    if (keeps_pre_activations(Spec::ACTIVATION)) {
        layer.pre_activations._data = memory.tape + device.rows * Spec::OUTPUT_DIM;
    }
}

template <class T, class Spec>
DenseLayer<T> describe(NetworkDevice<T>& device, const dense::LayerForward<Spec>& layer) {
    return {{Spec::INPUT_DIM, Spec::OUTPUT_DIM, Spec::ACTIVATION},
            layer.weights.parameters._data,
            layer.biases.parameters._data,
            device.layers[Spec::INDEX].packed};
}

template <class T, class Spec>
void dense_backward(NetworkDevice<T>& device, dense::LayerGradient<Spec>& layer, const T* inputs,
                    const T* d_outputs, T* d_inputs) {
    const DenseGradients<T> gradients{
        inputs,
        layer.pre_activations._data,
        layer.output._data,
        d_outputs,
        layer.weights.gradient._data,
        layer.biases.gradient._data,
        device.layers[Spec::INDEX].input_gradient ? d_inputs : nullptr,
        device.layers[Spec::INDEX].fusion};
    device.kernels->dense_backward(describe(device, layer), device.rows, gradients, device.scratch);
}

template <class T, class Spec, class In, class Out, class Rng, class Mode>
void forward(NetworkDevice<T>& device, dense::LayerGradient<Spec>& layer,
             const rlt::Matrix<In>& input, rlt::Matrix<Out>& output, dense::Buffer&, Rng&,
             const rlt::Mode<Mode>&) {
    device.kernels->dense_forward(describe(device, layer), device.rows, input._data,
                                  layer.pre_activations._data, output._data);
}

template <class T, class Spec, class In, class DOut, class DIn, class Mode>
void backward_full(NetworkDevice<T>& device, dense::LayerGradient<Spec>& layer,
                   const rlt::Matrix<In>& input, rlt::Matrix<DOut>& d_output,
                   rlt::Matrix<DIn>& d_input, dense::Buffer&, const rlt::Mode<Mode>&) {
    dense_backward<T>(device, layer, input._data, d_output._data, d_input._data);
}

}  // namespace rltools_py::components
