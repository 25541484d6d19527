// A network of one shape. It owns nothing: each call brings the memory for one tile of rows.
#pragma once

#include <cstddef>

namespace rltools_py {

inline constexpr size_t TILE_ROWS = 256;

enum class Activation { IDENTITY, RELU, TANH, FAST_TANH, SIGMOID, RL_TOOLS_GELU };

// The other activations' derivatives follow from their outputs.
constexpr bool keeps_pre_activations(Activation activation) {
    return activation == Activation::FAST_TANH || activation == Activation::RL_TOOLS_GELU;
}

struct LayerShape {
    size_t inputs, outputs;
    Activation activation;
};

template <class T>
struct DenseLayer : LayerShape {
    const T* weights;  // [outputs, inputs]
    const T* biases;
    const T* packed;  // the weights as the kernel prefers them, or null
};

// A ReLU's derivative costs nothing in the product of the layer after it, and a pass of its own.
struct ReluFusion {
    bool applies_previous = false, applied_by_next = false;
};

template <class T>
struct DenseGradients {
    const T *inputs, *pre_activations, *outputs, *d_outputs;
    T *d_weights, *d_biases;  // added to; null to leave them out
    T* d_inputs;              // null to leave it out
    ReluFusion fusion;
};

// Rows as time steps: row `step * batch + i` belongs to sequence i.
struct Sequences {
    size_t batch;
    const unsigned char* reset;  // for each row, whether the state is zeroed before it; may be null
};

// Its parameters are those of two dense layers, for the input and for the state, as in torch.
template <class T>
struct GruLayer {
    size_t inputs, outputs;
    const T *values, *packed;
    T *gradients, *tape, *state;
};

// The extension lends its kernels to every shape, so that a shape compiles without them.
template <class T>
class Kernels {
public:
    virtual void dense_forward(const DenseLayer<T>& layer, size_t rows, const T* inputs,
                               T* pre_activations, T* outputs) const noexcept = 0;
    virtual void dense_backward(const DenseLayer<T>& layer, size_t rows,
                                const DenseGradients<T>& gradients, T* scratch) const noexcept = 0;
    virtual void gru_forward(const GruLayer<T>& layer, size_t rows, const Sequences& sequences,
                             const T* inputs) const noexcept = 0;
    virtual void gru_backward(const GruLayer<T>& layer, size_t rows, const Sequences& sequences,
                              const T* inputs, const T* d_outputs, T* d_inputs,
                              T* scratch) const noexcept = 0;

protected:
    ~Kernels() = default;
};

template <class T>
struct LayerMemory {
    T* values;     // the layer's parameters or constants, end to end
    T* gradients;  // alike; null if this pass skips them
    const T* packed;
    T* tape;   // what `forward` keeps, the outputs first
    T* work;   // a parallel layer's: four times Pass::hidden_size
    T* state;  // a GRU's state, or its gradient; [batch, outputs], carried from tile to tile
    bool input_gradient;   // whether anything before this layer needs a gradient
    bool output_gradient;  // whether this layer or anything before it does
    ReluFusion fusion;
};

template <class T>
struct Pass {
    const Kernels<T>* kernels;
    size_t rows;
    Sequences sequences;
    const LayerMemory<T>* layers;  // a parallel layer comes before those inside it
    T* hidden;                     // twice hidden_size, for gradients between layers
    size_t hidden_size;
    T* scratch;
};

template <class T>
class Network {
public:
    virtual void forward(const Pass<T>& pass, const T* inputs) const noexcept = 0;
    virtual void backward(const Pass<T>& pass, const T* inputs, const T* d_outputs,
                          T* d_inputs) const noexcept = 0;

protected:
    ~Network() = default;
};

}  // namespace rltools_py
