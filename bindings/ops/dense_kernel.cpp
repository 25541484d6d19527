#include "ops/dense_kernel.h"

#include "ops/activations.h"

namespace rltools_py::ops {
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
void affine_narrow(const DenseKernel<T>& layer, size_t rows, const T* x, const T* weights,
                   const T* biases, T* y) {
    const size_t in = layer.inputs, out = layer.outputs;
    spread_rows(rows, in, out, [&](size_t, size_t first, size_t end) {
        for (size_t row = first; row < end; row += LANES<T>) {
            const size_t count = std::min(LANES<T>, end - row);
            for (size_t o = 0; o < out; o++) {
                const auto sums = dot_rows(x + row * in, count, in, weights + o * in) + biases[o];
                if (out == 1) {
                    store(y + row, sums, count);
                } else {
                    for (size_t r = 0; r < count; r++) y[(row + r) * out + o] = sums[r];
                }
            }
        }
    });
}

template <class T>
void affine_unpacked(const DenseKernel<T>& layer, size_t rows, const T* x, const T* weights,
                     const T* biases, bool relu, T* y) {
    const size_t in = layer.inputs, out = layer.outputs;
    for (size_t o = 0; o < out; o += LANES<T>) {
        const size_t count = std::min(LANES<T>, out - o);
        for (size_t row = 0; row < rows; row++) {
            const auto sums = dot_rows(weights + o * in, count, in, x + row * in);
            const auto z = sums + load(biases + o, count);
            store(y + row * out + o, relu ? relu_of(z) : z, count);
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

// Adds factor(row) * matrix[row] over the rows to `sums`, from `column` on, as long as there are
// whole vectors. Returns where they end. Enough sums are under way to hide each one's latency.
template <class T, size_t VECTORS = 8, class Factor>
size_t add_rows(size_t rows, const T* matrix, size_t stride, size_t width, Factor factor, T* sums,
                size_t column = 0) {
    for (; column + VECTORS * LANES<T> <= width; column += VECTORS * LANES<T>) {
        Vector<T> totals[VECTORS] = {};
        for (size_t row = 0; row < rows; row++) {
            const T weight = factor(row), *line = matrix + row * stride + column;
#pragma GCC unroll 8
            for (size_t v = 0; v < VECTORS; v++) totals[v] += weight * load(line + v * LANES<T>);
        }
#pragma GCC unroll 8
        for (size_t v = 0; v < VECTORS; v++) {
            T* to = sums + column + v * LANES<T>;
            store(to, load(to) + totals[v]);
        }
    }
    if constexpr (VECTORS > 1) {
        return add_rows<T, VECTORS / 2>(rows, matrix, stride, width, factor, sums, column);
    }
    return column;
}

// A matrix's bfloat16 pairs, along its rows or across them. Returns where they end.
template <class T>
T* pair_up(bool along_rows, const T* matrix, size_t rows, size_t width, size_t stride, T* pairs) {
    using namespace bfloat16;
    if constexpr (std::is_same_v<T, float>)
        (along_rows ? pair_columns : pair_rows)(matrix, rows, width, stride, pairs);
    return pairs + whole_vectors<T>(along_rows ? rows * pairs_in(width) : pairs_in(rows) * width);
}

}  // namespace

template <class T>
bool DenseKernel<T>::wants_packing(const Counts& counts, size_t rows) const {
    const bool many = counts.repeated || counts.of(rows) > FEW_ROWS;
    return in_bfloat16 || inputs < LANES<T> || (many && !is_narrow<T>(outputs));
}

template <class T>
void DenseKernel<T>::pack(const T* weights, T* packed, T* scratch) const {
    if (in_bfloat16) pair_up(true, weights, outputs, inputs, inputs, scratch);
    const T* words = in_bfloat16 ? scratch : weights;
    const size_t in = depth();
    spread_panels<T>(outputs, 4.0 * in * outputs, [&](size_t, size_t first, size_t end) {
        pack_transposed(words + first * in, end - first, in, packed + first * in);
    });
}

template <class T>
void DenseKernel<T>::forward(size_t rows, const T* x, const T* weights, const T* packed,
                             const T* biases, Activation activation, T* sums, T* y,
                             T* scratch) const {
    const bool relu = activation == Activation::RELU;
    if (packed) {
        Product<T> p{rows, depth(), outputs, x, depth(), 1, packed, 0, sums, outputs, biases};
        p.relu = relu;
        if (in_bfloat16) {
            pair_up(true, x, rows, inputs, inputs, scratch);
            p.left = scratch;
            p.factors = pairs_here();
        }
        multiply_packed(p);
        if (relu) return;
    } else if (is_narrow<T>(outputs) && rows > outputs) {
        affine_narrow(*this, rows, x, weights, biases, sums);
    } else {
        affine_unpacked(*this, rows, x, weights, biases, relu, sums);
        if (relu) return;
    }
    if (activation == Activation::IDENTITY) return;
    with_activation(activation, [&](auto function) {
        map_rows(rows, outputs, y, outputs, [&](Vector<T> z) { return function.value(z); }, sums);
    });
}

template <class T>
void DenseKernel<T>::through_activation(size_t rows, Activation activation, const T* d,
                                        const T* kept, T* deltas, size_t stride) const {
    with_activation(activation, [&](auto function) {
        const auto chain = [&](Vector<T> given, Vector<T> at) { return function.chain(given, at); };
        map_rows(rows, outputs, deltas, stride, chain, d, kept);
    });
}

template <class T>
size_t DenseKernel<T>::scratch_bytes(size_t rows) const {
    // No product's two factors are more than this, in pairs.
    const size_t pairs = in_bfloat16 ? (inputs + 1) * (outputs + 1) +
                                           (rows + 1) * (inputs + outputs + 2) + 2 * LANES<T>
                                     : 0;
    return sizeof(T) * (pairs + std::max(rows, outputs) * PANEL<T> + 2 * LANES<T> * outputs);
}

template <class T>
void DenseKernel<T>::add_bias_gradient(size_t rows, const T* deltas, size_t stride,
                                       T* d_biases) const {
    if (stride == 1) {
        *d_biases += sum(deltas, rows);
        return;
    }
    const size_t done =
        add_rows(rows, deltas, stride, outputs, [](size_t) { return T(1); }, d_biases);
    if (done == outputs) return;
    const size_t rest = outputs - done;
    Vector<T> total = load(d_biases + done, rest);
    for (size_t row = 0; row < rows; row++) total += load(deltas + row * stride + done, rest);
    store(d_biases + done, total, rest);
}

template <class T>
void DenseKernel<T>::add_weight_gradient(size_t rows, const T* deltas, size_t stride, const T* x,
                                         T* d_weights, T* scratch) const {
    const size_t in = inputs, out = outputs;
    if (in_bfloat16) {
        T* right = pair_up(false, deltas, rows, out, stride, scratch);
        T* rest = pair_up(false, x, rows, in, in, right);
        Product<T> p{
            out, bfloat16::pairs_in(rows), in, scratch, 1, out, right, in, d_weights, in, d_weights,
            in};
        p.factors = pairs_here();
        multiply(p, rest);
    } else if (out <= 2 && in % LANES<T> == 0) {
        for (size_t o = 0; o < out; o++) {
            const auto delta = [=](size_t row) { return deltas[row * stride + o]; };
            add_rows(rows, x, in, in, delta, d_weights + o * in);
        }
    } else if (in < 2 * LANES<T> && in * whole_vectors<T>(out) < out * whole_vectors<T>(in)) {
        // With few inputs, the transposed product wastes fewer lanes.
        T* transposed = scratch + rows * PANEL<T>;
        multiply<T>({in, rows, out, x, 1, in, deltas, stride, transposed, out}, scratch);
        for (size_t i = 0; i < in; i++) {
            for (size_t o = 0; o < out; o++) d_weights[o * in + i] += transposed[i * out + o];
        }
    } else {
        multiply<T>({out, rows, in, deltas, 1, stride, x, in, d_weights, in, d_weights, in},
                    scratch);
    }
}

template <class T>
void DenseKernel<T>::input_gradient(size_t rows, const T* deltas, size_t stride, const T* weights,
                                    const T* gate, T* d_x, size_t d_x_stride, T* scratch) const {
    Product<T> p{rows, outputs, inputs, deltas, stride, 1, weights, inputs, d_x, d_x_stride};
    p.gate = gate;
    p.gate_stride = inputs;
    if (in_bfloat16) {
        p.depth = p.left_row_stride = bfloat16::pairs_in(outputs);
        p.factors = pairs_here();
        T* right = pair_up(true, deltas, rows, outputs, stride, scratch);
        p.left = scratch;
        p.right = right;
        scratch = pair_up(false, weights, outputs, inputs, inputs, right);
    }
    multiply(p, scratch);
}

template struct DenseKernel<float>;
template struct DenseKernel<double>;

}  // namespace rltools_py::ops
