// The activations that a dense layer can have.
#pragma once

namespace rltools_py {

enum class Activation { IDENTITY, RELU, TANH, FAST_TANH, SIGMOID, RL_TOOLS_GELU };

// The other activations' derivatives follow from their outputs.
constexpr bool keeps_pre_activations(Activation activation) {
    return activation == Activation::FAST_TANH || activation == Activation::RL_TOOLS_GELU;
}

}  // namespace rltools_py
