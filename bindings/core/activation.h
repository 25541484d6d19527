// The activations that a layer can have.
#pragma once

namespace rltools_py {

// Those up to RL_TOOLS_GELU are rl-tools' too.
enum class Activation {
    IDENTITY,
    RELU,
    TANH,
    FAST_TANH,
    SIGMOID,
    RL_TOOLS_GELU,
    SILU,
    ELU,
    LEAKY_RELU,
    MISH,
    GELU
};

// The other activations' derivatives follow from their outputs.
constexpr bool keeps_pre_activations(Activation activation) {
    return activation == Activation::FAST_TANH || activation == Activation::RL_TOOLS_GELU ||
           activation == Activation::SILU || activation == Activation::MISH ||
           activation == Activation::GELU;
}

}  // namespace rltools_py
