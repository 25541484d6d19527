// The layers beside Dense. rl-tools' sequential model traverses them as it does its own.
#pragma once

#include <algorithm>

#include "components/network.h"

namespace rltools_py::components {

// What the sequential model asks of a layer. rl-tools' own GRU and parallel model fix a sequence's
// length, or take a tuple of inputs, at compile time; `Kind` does the work at run time instead.
template <class Kind, class Capability, class InputShape>
struct RunTimeLayer {
    using TI = Index;
    using TYPE_POLICY = Types<typename Kind::Number>;
    using Operations = typename Kind::template For<Capability, InputShape::LAST>;
    struct SPEC {
        using CAPABILITY = Capability;
        using OUTPUT_SHAPE = rlt::tensor::Shape<Index, 1, TILE_ROWS, Operations::OUTPUTS>;
    };
    template <bool>
    using Buffer = NoContext;
    template <bool>
    using State = NoContext;
};

template <class T, class Self>
struct LayerKind {
    using Number = T;
    template <class Capability, class InputShape>
    using Layer = RunTimeLayer<Self, Capability, InputShape>;
};

template <class T, class... Arguments>
void bind(NetworkDevice<T>&, RunTimeLayer<Arguments...>&) {}

template <class T, class Kind, class... Arguments>
auto output(NetworkDevice<T>& device, RunTimeLayer<Kind, Arguments...>&) {
    constexpr Index OUTPUTS = RunTimeLayer<Kind, Arguments...>::Operations::OUTPUTS;
    return Tensor<T, 1, TILE_ROWS, OUTPUTS>{{device.layers[Kind::INDEX].tape}};
}

template <class T, class Kind, class... Arguments, class In, class Rng, class Mode>
void forward(NetworkDevice<T>& device, RunTimeLayer<Kind, Arguments...>&, const In& input,
             NoContext&, Rng&, const Mode&) {
    RunTimeLayer<Kind, Arguments...>::Operations::forward(device, device.layers[Kind::INDEX],
                                                          input._data);
}

template <class T, class Kind, class... Arguments, class In, class DOut, class DIn, class Mode>
void backward_full(NetworkDevice<T>& device, RunTimeLayer<Kind, Arguments...>&, const In& input,
                   DOut& d_output, DIn& d_input, NoContext&, const Mode&) {
    const LayerMemory<T>& memory = device.layers[Kind::INDEX];
    if (!memory.output_gradient) return;
    RunTimeLayer<Kind, Arguments...>::Operations::backward(
        device, memory, input._data, d_output._data,
        memory.input_gradient ? d_input._data : nullptr);
}

template <class T, Index LAYER, Index HIDDEN>
struct Gru : LayerKind<T, Gru<T, LAYER, HIDDEN>> {
    static constexpr Index INDEX = LAYER;

    template <class, Index INPUTS>
    struct For {
        static constexpr Index OUTPUTS = HIDDEN;

        static GruLayer<T> describe(const LayerMemory<T>& m) {
            return {INPUTS, HIDDEN, m.values, m.packed, m.gradients, m.tape, m.state};
        }
        static void forward(NetworkDevice<T>& device, const LayerMemory<T>& memory,
                            const T* inputs) {
            device.kernels->gru_forward(describe(memory), device.rows, device.sequences, inputs);
        }
        static void backward(NetworkDevice<T>& device, const LayerMemory<T>& memory,
                             const T* inputs, const T* d_outputs, T* d_inputs) {
            device.kernels->gru_backward(describe(memory), device.rows, device.sequences, inputs,
                                         d_outputs, d_inputs, device.scratch);
        }
    };
};

// Its constants are the means, the precisions, and one bound on the result.
template <class T, Index LAYER>
struct Standardize : LayerKind<T, Standardize<T, LAYER>> {
    static constexpr Index INDEX = LAYER;

    template <class, Index WIDTH>
    struct For {
        static constexpr Index OUTPUTS = WIDTH;

        static void forward(NetworkDevice<T>& device, const LayerMemory<T>& memory,
                            const T* inputs) {
            const T *mean = memory.values, *precision = mean + WIDTH, clip = precision[WIDTH];
            for (Index at = 0; at < device.rows * WIDTH; at += WIDTH) {
                for (Index i = 0; i < WIDTH; i++) {
                    const T scaled = (inputs[at + i] - mean[i]) * precision[i];
                    memory.tape[at + i] = std::min(std::max(scaled, -clip), clip);
                }
            }
        }
        static void backward(NetworkDevice<T>& device, const LayerMemory<T>& memory, const T*,
                             const T* d_outputs, T* d_inputs) {
            const T *precision = memory.values + WIDTH, clip = precision[WIDTH];
            for (Index at = 0; d_inputs && at < device.rows * WIDTH; at += WIDTH) {
                for (Index i = 0; i < WIDTH; i++) {
                    const bool clipped = std::abs(memory.tape[at + i]) >= clip;
                    d_inputs[at + i] = clipped ? 0 : d_outputs[at + i] * precision[i];
                }
            }
        }
    };
};

// Layers on the columns from FIRST up to END. LAST is the last one's place in Pass::layers.
template <class T, Index FIRST, Index END, Index LAST, class... Layers>
struct Branch {
    static constexpr Index START = FIRST, INPUTS = END - FIRST, LAST_LAYER = LAST;
    template <class Capability>
    using With = Chain<T, Capability, INPUTS, Layers...>;
};

template <class T>
void copy_columns(Index rows, Index width, const T* from, Index from_stride, T* to,
                  Index to_stride) {
    for (Index row = 0; row < rows; row++)
        std::copy_n(from + row * from_stride, width, to + row * to_stride);
}

// Its tape holds the joined outputs, and then each branch's inputs.
template <class T, Index LAYER, class... Branches>
struct Parallel : LayerKind<T, Parallel<T, LAYER, Branches...>> {
    static constexpr Index INDEX = LAYER;

    template <class Capability, Index INPUTS>
    struct For {
        static constexpr Index OUTPUTS = (Branches::template With<Capability>::OUTPUTS + ...);

        // Calls function(branch, its chain, its inputs on the tape, its first output column).
        template <class Function>
        static void for_each_branch(Index rows, const LayerMemory<T>& memory, Function function) {
            T* inputs = memory.tape + rows * OUTPUTS;
            Index column = 0;
            ((function(Branches{}, typename Branches::template With<Capability>{}, inputs, column),
              inputs += rows * Branches::INPUTS,
              column += Branches::template With<Capability>::OUTPUTS),
             ...);
        }

        static void forward(NetworkDevice<T>& device, const LayerMemory<T>& memory,
                            const T* inputs) {
            const Index rows = device.rows;
            for_each_branch(rows, memory, [&](auto branch, auto chain, T* slice, Index column) {
                copy_columns(rows, branch.INPUTS, inputs + branch.START, INPUTS, slice,
                             branch.INPUTS);
                const T* outputs = chain.forward(device, slice);
                copy_columns(rows, chain.OUTPUTS, outputs, chain.OUTPUTS, memory.tape + column,
                             OUTPUTS);
            });
        }

        static void backward(NetworkDevice<T>& device, const LayerMemory<T>& memory, const T*,
                             const T* d_outputs, T* d_inputs) {
            const Index rows = device.rows;
            T *d_branch = memory.work + 2 * device.hidden_size,
              *d_slice = d_branch + device.hidden_size;
            if (d_inputs) std::fill_n(d_inputs, rows * INPUTS, T(0));
            for_each_branch(rows, memory, [&](auto branch, auto chain, T* slice, Index column) {
                if (!device.layers[branch.LAST_LAYER].output_gradient) return;
                copy_columns(rows, chain.OUTPUTS, d_outputs + column, OUTPUTS, d_branch,
                             chain.OUTPUTS);
                chain.backward(device, slice, d_branch, d_slice, memory.work);
                for (Index row = 0; d_inputs && row < rows; row++) {
                    for (Index i = 0; i < branch.INPUTS; i++) {
                        d_inputs[row * INPUTS + branch.START + i] +=
                            d_slice[row * branch.INPUTS + i];
                    }
                }
            });
        }
    };
};

// The one layer of a branch that has none.
template <class T, Index LAYER>
struct Copy : LayerKind<T, Copy<T, LAYER>> {
    static constexpr Index INDEX = LAYER;

    template <class, Index WIDTH>
    struct For {
        static constexpr Index OUTPUTS = WIDTH;

        static void forward(NetworkDevice<T>& device, const LayerMemory<T>& memory,
                            const T* inputs) {
            std::copy_n(inputs, device.rows * WIDTH, memory.tape);
        }
        static void backward(NetworkDevice<T>& device, const LayerMemory<T>&, const T*,
                             const T* d_outputs, T* d_inputs) {
            if (d_inputs) std::copy_n(d_outputs, device.rows * WIDTH, d_inputs);
        }
    };
};

}  // namespace rltools_py::components
