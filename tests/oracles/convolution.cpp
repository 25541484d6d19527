// A convolution of 5 channels, 4x3, stride 2x1, padding 1x2, on 2 images of 9x7x3: its outputs and
// gradients.
#include "numbers.h"

#include <rl_tools/nn/layers/conv2d/operations_generic.h>

int main() {
    namespace conv2d = rlt::nn::layers::conv2d;
    Device device;
    conv2d::Layer<conv2d::Configuration<Types, Index, 5, 4, 3, 2, 1, 1, 2,
                                        rlt::nn::activation_functions::RELU>,
                  rlt::nn::capability::Gradient<rlt::nn::parameters::Gradient, false>,
                  rlt::tensor::Shape<Index, 2, 9, 7, 3>>
        layer{};
    Tensor<2, 9, 7, 3> input, d_input;
    Tensor<2, 4, 9, 5> d_output;
    decltype(layer)::Buffer<false> buffer;
    int rng = 0;
    read(layer.weights.parameters), read(layer.biases.parameters), read(input), read(d_output);
    rlt::forward(device, layer, input, buffer, rng);
    rlt::backward_full(device, layer, input, d_output, d_input, buffer);
    print(layer.output), print(layer.weights.gradient), print(layer.biases.gradient),
        print(d_input);
}
