// The gated recurrent unit, as in torch and rl-tools, on whole time steps.
#pragma once

#include "interfaces/network.h"

namespace rltools_py::kernels {

template <class T>
struct Gru {
    // For each output: itself, the state before it, three gates, and three sums on that state.
    static constexpr size_t TAPE_WIDTH = 8;

    static LayerShape on_input(const LayerShape& layer) {
        return {layer.inputs, 3 * layer.outputs, {}};
    }
    static LayerShape on_state(const LayerShape& layer) {
        return {layer.outputs, 3 * layer.outputs, {}};
    }

    static void forward(const GruLayer<T>& layer, size_t rows, const Sequences& sequences,
                        const T* inputs);
    static size_t scratch_size(const LayerShape& layer, size_t rows);
    static void backward(const GruLayer<T>& layer, size_t rows, const Sequences& sequences,
                         const T* inputs, const T* d_outputs, T* d_inputs, T* scratch);
};

}  // namespace rltools_py::kernels
