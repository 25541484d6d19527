#include "kernels/gru.h"

#include <algorithm>

#include "kernels/activations.h"
#include "kernels/dense.h"

namespace rltools_py::kernels {
namespace {

using namespace simd;

template <class T>
struct Parts {
    DenseLayer<T> on_input, on_state;
    size_t state_offset;  // of the second one's parameters
    T *outputs, *previous, *gates, *sums;

    Parts(const GruLayer<T>& layer, size_t rows) {
        const size_t size = rows * layer.outputs;
        const LayerShape shape{layer.inputs, layer.outputs, {}};
        const auto dense = [](const LayerShape& part, const T* values, const T* packed) {
            return DenseLayer<T>{part, values, values + part.inputs * part.outputs, packed};
        };
        on_input = dense(Gru<T>::on_input(shape), layer.values, layer.packed);
        state_offset = (on_input.inputs + 1) * on_input.outputs;
        on_state = dense(Gru<T>::on_state(shape), layer.values + state_offset,
                         layer.packed ? layer.packed + Dense<T>::packed_size(on_input) : nullptr);
        outputs = layer.tape, previous = outputs + size, gates = previous + size,
        sums = gates + 3 * size;
    }
};

// Calls function(first, count) on the vectors of a row; the count is a constant for whole ones.
template <class T, class Function>
void for_each_vector(size_t width, Function function) {
    size_t i = 0;
    for (; i + LANES<T> <= width; i += LANES<T>)
        function(i, std::integral_constant<size_t, LANES<T>>{});
    if (i < width) function(i, width - i);
}

}  // namespace

template <class T>
void Gru<T>::forward(const GruLayer<T>& layer, size_t rows, const Sequences& sequences,
                     const T* inputs) {
    const Parts<T> p(layer, rows);
    const size_t H = layer.outputs, batch = sequences.batch;
    Dense<T>::forward(p.on_input, rows, inputs, nullptr, p.gates);
    for (size_t first = 0; first < rows; first += batch) {
        std::copy_n(first ? p.outputs + (first - batch) * H : layer.state, batch * H,
                    p.previous + first * H);
        for (size_t row = first; sequences.reset && row < first + batch; row++) {
            if (sequences.reset[row]) std::fill_n(p.previous + row * H, H, T(0));
        }
        Dense<T>::forward(p.on_state, batch, p.previous + first * H, nullptr,
                          p.sums + first * 3 * H);
        for (size_t row = first; row < first + batch; row++) {
            for_each_vector<T>(H, [&](size_t i, auto count) {
                T *gate = p.gates + row * 3 * H + i, *sum = p.sums + row * 3 * H + i;
                const auto r = Sigmoid::value(load(gate, count) + load(sum, count));
                const auto z = Sigmoid::value(load(gate + H, count) + load(sum + H, count));
                const auto n = simd::tanh(load(gate + 2 * H, count) + r * load(sum + 2 * H, count));
                store(gate, r, count), store(gate + H, z, count), store(gate + 2 * H, n, count);
                store(p.outputs + row * H + i, n + z * (load(p.previous + row * H + i, count) - n),
                      count);
            });
        }
    }
    std::copy_n(p.outputs + (rows - batch) * H, batch * H, layer.state);
}

template <class T>
size_t Gru<T>::scratch_size(const LayerShape& layer, size_t rows) {
    return 7 * rows * layer.outputs + Dense<T>::scratch_size(on_state(layer), rows);
}

template <class T>
void Gru<T>::backward(const GruLayer<T>& layer, size_t rows, const Sequences& sequences,
                      const T* inputs, const T* d_outputs, T* d_inputs, T* scratch) {
    const Parts<T> p(layer, rows);
    const size_t H = layer.outputs, batch = sequences.batch;
    T *d_gates = scratch, *d_sums = d_gates + 3 * rows * H, *d_previous = d_sums + 3 * rows * H;
    scratch = d_previous + rows * H;
    const auto through = [&](const DenseLayer<T>& dense, size_t count, const T* in, const T* d_out,
                             T* gradients, T* d_in) {
        T* d_biases = gradients ? gradients + dense.inputs * dense.outputs : nullptr;
        Dense<T>::backward(dense, count,
                           {in, nullptr, nullptr, d_out, gradients, d_biases, d_in, {}}, scratch);
    };
    for (size_t end = rows; end > 0; end -= batch) {
        const size_t first = end - batch;
        for (size_t row = first; row < end; row++) {
            for_each_vector<T>(H, [&](size_t i, auto count) {
                const size_t at = row * 3 * H + i;
                T* carried = layer.state + (row - first) * H + i;
                const auto d = load(d_outputs + row * H + i, count) + load(carried, count);
                const auto r = load(p.gates + at, count), z = load(p.gates + at + H, count);
                const auto n = load(p.gates + at + 2 * H, count);
                const auto d_n = Tanh::chain(d * (1 - z), n);
                const auto d_z = Sigmoid::chain(d * (load(p.previous + row * H + i, count) - n), z);
                const auto d_r = Sigmoid::chain(d_n * load(p.sums + at + 2 * H, count), r);
                for (T* to : {d_gates + at, d_sums + at})
                    store(to, d_r, count), store(to + H, d_z, count);
                store(d_gates + at + 2 * H, d_n, count), store(d_sums + at + 2 * H, d_n * r, count);
                store(carried, d * z, count);
            });
        }
        through(p.on_state, batch, nullptr, d_sums + first * 3 * H, nullptr, d_previous);
        for (size_t i = 0; i < batch * H; i++) layer.state[i] += d_previous[i];
        for (size_t i = 0; sequences.reset && i < batch; i++) {
            if (sequences.reset[first + i]) std::fill_n(layer.state + i * H, H, T(0));
        }
    }
    if (layer.gradients)
        through(p.on_state, rows, p.previous, d_sums, layer.gradients + p.state_offset, nullptr);
    through(p.on_input, rows, inputs, d_gates, layer.gradients, d_inputs);
}

template struct Gru<float>;
template struct Gru<double>;

}  // namespace rltools_py::kernels
