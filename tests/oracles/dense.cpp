// For each activation: a 19-21 layer's outputs and gradients on 7 rows.
#include "numbers.h"

#include <rl_tools/nn/layers/dense/operations_generic.h>

using namespace rlt::nn::activation_functions;

template <ActivationFunction ACTIVATION>
void run() {
    namespace dense = rlt::nn::layers::dense;
    Device device;
    dense::Layer<dense::Configuration<Types, Index, 21, ACTIVATION>,
                 rlt::nn::capability::Gradient<rlt::nn::parameters::Gradient, false>,
                 rlt::tensor::Shape<Index, 7, 19>>
        layer{};
    Matrix<7, 19> input, d_input;
    Matrix<7, 21> d_output;
    dense::Buffer buffer;
    int rng = 0;
    read(layer.weights.parameters), read(layer.biases.parameters), read(input), read(d_output);
    rlt::forward(device, layer, input, buffer, rng);
    rlt::backward_full(device, layer, input, d_output, d_input, buffer);
    print(layer.output), print(layer.weights.gradient), print(layer.biases.gradient),
        print(d_input);
}

int main(int, char** arguments) {
    const std::string name = arguments[1];
    if (name == "identity") run<IDENTITY>();
    if (name == "relu") run<RELU>();
    if (name == "tanh") run<TANH>();
    if (name == "fast_tanh") run<FAST_TANH>();
    if (name == "sigmoid") run<SIGMOID>();
    if (name == "rl_tools_gelu") run<GELU>();
}
