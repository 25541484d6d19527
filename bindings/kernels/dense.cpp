#include "kernels/dense.h"

#include "kernels/activations.h"
#include "kernels/product.h"

namespace rltools_py::kernels {
namespace {

using namespace simd;

// Up to here, dot products on the plain weights beat packing them first.
constexpr size_t FEW_ROWS = 4;

// So few columns that most of a vector would be padding.
template <class T>
bool is_narrow(size_t columns) {
    return columns <= LANES<T> / 2;
}

// Lanes are rows here, since there are too few outputs to fill them.
template <class T>
void affine_narrow(const DenseLayer<T>& layer, size_t rows, const T* inputs, T* outputs) {
    spread_rows(rows, layer.inputs, layer.outputs, [&](size_t, size_t first, size_t end) {
        for (size_t row = first; row < end; row += LANES<T>) {
            const size_t count = std::min(LANES<T>, end - row);
            for (size_t o = 0; o < layer.outputs; o++) {
                const T* weights = layer.weights + o * layer.inputs;
                const auto sums =
                    dot_rows(inputs + row * layer.inputs, count, layer.inputs, weights) +
                    layer.biases[o];
                for (size_t r = 0; r < count; r++) outputs[(row + r) * layer.outputs + o] = sums[r];
            }
        }
    });
}

template <class T>
void affine_unpacked(const DenseLayer<T>& layer, size_t rows, const T* inputs, T* outputs) {
    for (size_t o = 0; o < layer.outputs; o += LANES<T>) {
        const size_t count = std::min(LANES<T>, layer.outputs - o);
        const T* weights = layer.weights + o * layer.inputs;
        for (size_t row = 0; row < rows; row++) {
            const auto sums = dot_rows(weights, count, layer.inputs, inputs + row * layer.inputs);
            T* to = outputs + row * layer.outputs + o;
            if (count == LANES<T>) {
                store(to, sums + load(layer.biases + o));
            } else {
                for (size_t i = 0; i < count; i++) to[i] = sums[i] + layer.biases[o + i];
            }
        }
    }
}

// simd::map on arrays of [rows, width], into rows that lie `stride` apart.
template <class T, class Function, class... Arrays>
void map_rows(size_t rows, size_t width, T* out, size_t stride, Function function,
              const Arrays*... in) {
    spread_rows(rows, 1, width, [&](size_t, size_t first, size_t end) {
        const size_t run = stride == width ? end - first : 1;
        for (size_t row = first; row < end; row += run) {
            map(run * width, out + row * stride, function, (in + row * width)...);
        }
    });
}

// The gradient before the activation: [rows, outputs], with this stride.
template <class T>
struct Deltas {
    const T* data;
    size_t stride;
};

// The weight gradient walks down the deltas' columns, and a stride that is a multiple of 512
// bytes would map them onto few cache sets.
template <class T>
size_t delta_stride(size_t width) {
    return width * sizeof(T) % 512 ? width : width + Dense<T>::DELTA_PADDING;
}

template <class T>
Deltas<T> through_activation(const LayerShape& layer, size_t rows, const DenseGradients<T>& g,
                             T* scratch) {
    const size_t stride = delta_stride<T>(layer.outputs);
    if (g.fusion.applied_by_next) return {g.d_outputs, stride};
    Deltas<T> deltas{g.d_outputs, layer.outputs};
    with_activation(layer.activation, [&](auto activation) {
        const T* kept = keeps_pre_activations(layer.activation) ? g.pre_activations : g.outputs;
        const auto chain = [&](Vector<T> d, Vector<T> at) { return activation.chain(d, at); };
        deltas = {scratch, stride};
        map_rows(rows, layer.outputs, scratch, stride, chain, g.d_outputs, kept);
    });
    return deltas;
}

template <class T>
void add_bias_gradient(const LayerShape& layer, size_t rows, Deltas<T> deltas, T* d_biases,
                       T* scratch) {
    // The column sums are a product with a row of ones.
    const T one = 1;
    Product<T> p{1, rows, layer.outputs, &one, 0, 0, deltas.data, deltas.stride, d_biases, 0};
    p.addend = d_biases;
    multiply(p, scratch);
}

template <class T>
void add_weight_gradient(const LayerShape& layer, size_t rows, Deltas<T> deltas, const T* inputs,
                         T* d_weights, T* scratch) {
    const size_t in = layer.inputs, out = layer.outputs;
    if (in < 2 * LANES<T> && in * whole_vectors<T>(out) < out * whole_vectors<T>(in)) {
        // With few inputs, the transposed product wastes fewer lanes.
        T* transposed = scratch + rows * PANEL<T>;
        multiply<T>({in, rows, out, inputs, 1, in, deltas.data, deltas.stride, transposed, out},
                    scratch);
        for (size_t o = 0; o < out; o++) {
            for (size_t i = 0; i < in; i++) d_weights[o * in + i] += transposed[i * out + o];
        }
        return;
    }
    Product<T> p{out, rows, in, deltas.data, 1, deltas.stride, inputs, in, d_weights, in};
    p.addend = d_weights;
    p.addend_stride = in;
    multiply(p, scratch);
}

}  // namespace

template <class T>
bool Dense<T>::wants_packing(const LayerShape& layer, size_t rows) {
    return layer.inputs < LANES<T> || (rows > FEW_ROWS && !is_narrow<T>(layer.outputs));
}

template <class T>
size_t Dense<T>::packed_size(const LayerShape& layer) {
    return layer.inputs * whole_vectors<T>(layer.outputs);
}

template <class T>
void Dense<T>::pack(const LayerShape& layer, const T* weights, T* packed) {
    const size_t in = layer.inputs, out = layer.outputs;
    spread_panels<T>(out, 4.0 * in * out, [&](size_t, size_t first, size_t end) {
        pack_transposed(weights + first * in, end - first, in, packed + first * in);
    });
}

template <class T>
void Dense<T>::forward(const DenseLayer<T>& layer, size_t rows, const T* inputs, T* pre_activations,
                       T* outputs) {
    const size_t in = layer.inputs, out = layer.outputs;
    T* sums = pre_activations ? pre_activations : outputs;
    if (layer.packed) {
        Product<T> p{rows, in, out, inputs, in, 1, layer.packed, 0, sums, out, layer.biases};
        p.relu = layer.activation == Activation::RELU;
        multiply_packed(p);
        if (p.relu) return;
    } else if (is_narrow<T>(out) && rows > out) {
        affine_narrow(layer, rows, inputs, sums);
    } else {
        affine_unpacked(layer, rows, inputs, sums);
    }
    with_activation(layer.activation, [&](auto activation) {
        map_rows(rows, out, outputs, out, [&](Vector<T> x) { return activation.value(x); }, sums);
    });
}

template <class T>
bool Dense<T>::wants_fusion(const LayerShape& layer) {
    return layer.activation == Activation::RELU && layer.outputs % LANES<T> == 0;
}

template <class T>
size_t Dense<T>::scratch_size(const LayerShape& layer, size_t rows) {
    const size_t deltas = whole_vectors<T>(rows * delta_stride<T>(layer.outputs));
    const size_t panel = std::max(rows, layer.outputs) * PANEL<T>;
    return deltas + panel + 2 * LANES<T> * layer.outputs;
}

template <class T>
void Dense<T>::backward(const DenseLayer<T>& layer, size_t rows, const DenseGradients<T>& g,
                        T* scratch) {
    if (!g.d_weights && !g.d_inputs) return;
    const size_t in = layer.inputs, out = layer.outputs;
    const Deltas<T> deltas = through_activation(layer, rows, g, scratch);
    scratch += whole_vectors<T>(rows * delta_stride<T>(layer.outputs));
    if (g.d_weights) {
        add_bias_gradient(layer, rows, deltas, g.d_biases, scratch);
        add_weight_gradient(layer, rows, deltas, g.inputs, g.d_weights, scratch);
    }
    if (g.d_inputs) {
        Product<T> p{rows, out,           in, deltas.data, deltas.stride,
                     1,    layer.weights, in, g.d_inputs,  in};
        if (g.fusion.applies_previous) {
            p.gate = g.inputs, p.gate_stride = in;
            p.result_stride = delta_stride<T>(in);
        }
        multiply(p, scratch);
    }
}

template struct Dense<float>;
template struct Dense<double>;

}  // namespace rltools_py::kernels
