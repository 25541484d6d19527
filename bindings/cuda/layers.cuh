// The instructions for networks. A product is one block's work.
#pragma once

#include "cuda/ops.cuh"
#include "cuda/product.cuh"

#include "ops/activations.h"
#include "ops/recurrent_cells.h"

namespace rltools_py::cuda::instructions {

// (x, y), by the activation that the function names.
template <class T>
__device__ void activate(const Execution& run) {
    const auto x = run.view<T>(0), y = run.view<T>(1);
    run.for_each(y.width, [&](int r, int i) {
        ops::with_activation(Activation(run.op->function),
                             [&](auto each) { y(r, i) = each.value(x(r, i)); });
    });
}

// (d, kept, y)
template <class T>
__device__ void activation_gradient(const Execution& run) {
    const auto d = run.view<T>(0), kept = run.view<T>(1), y = run.view<T>(2);
    run.for_each(kept.width, [&](int r, int i) {
        ops::with_activation(Activation(run.op->function),
                             [&](auto each) { y(r, i) = each.chain(d(r, i), kept(r, i)); });
    });
}

// (x, weights, biases, y; whether in TF32). The function 1 asks for ReLU.
template <class T>
__device__ void dense(const Execution& run) {
    const auto y = run.view<T>(3);
    const T *weights = run.global_view<T>(1).row(0), *biases = run.global_view<T>(2).row(0);
    const bool relu = run.op->function;
    run.with_view<T>(0, [&](View<T> x) {
        product<T>(run.size(0), Factor<T, true>{x.row(0), x.stride(), run.rows},
                   Factor<T, true>{weights, x.width, y.width}, x.width, [&](int r, int i, T sum) {
                       sum += biases[i];
                       y.row(r)[i] = relu ? ops::Relu::value(sum) : sum;
                   });
    });
}

// (deltas, weights, perhaps a ReLU's outputs, y; whether in TF32)
template <class T>
__device__ void dense_inputs(const Execution& run) {
    const bool gated = run.op->slots == 4;
    const auto gate = run.view<T>(2), y = run.view<T>(gated ? 3 : 2);
    run.with_view<T>(0, [&](View<T> d) {
        product<T>(run.size(0), Factor<T, true>{d.row(0), d.stride(), run.rows},
                   Factor<T, false>{run.global_view<T>(1).row(0), y.width, y.width}, d.width,
                   [&](int r, int i, T sum) {
                       y.row(r)[i] = gated ? ops::Relu::chain(sum, gate.row(r)[i]) : sum;
                   });
    });
}

// (deltas, x, partial sums; whether in TF32)
template <class T>
__device__ void dense_weights(const Execution& run) {
    const auto sums = run.global_view<T>(2);
    run.with_view<T>(0, [&](View<T> d) {
        run.with_view<T>(1, [&](View<T> x) {
            product<T>(run.size(0), Factor<T, false>{d.row(0), d.stride(), d.width},
                       Factor<T, false>{x.row(0), x.stride(), x.width}, run.rows,
                       [&](int output, int input, T sum) {
                           accumulate(sums, output * x.width + input, sum);
                       });
        });
    });
}

// (products, biases, y) completes what cuBLAS gave. The biases repeat along a row, and the
// function 1 asks for ReLU.
template <class T>
__device__ void bias(const Execution& run) {
    const auto x = run.view<T>(0), biases = run.view<T>(1), y = run.view<T>(2);
    run.for_each(y.width, [&](int r, int i) {
        const T sum = x(r, i) + biases(0, i % biases.width);
        y(r, i) = run.op->function ? ops::Relu::value(sum) : sum;
    });
}

// (x, keys, scale, y; threshold)
template <class T>
__device__ void dropout(const Execution& run) {
    const auto x = run.view<T>(0), scale = run.view<T>(2), y = run.view<T>(3);
    const auto keys = run.view<uint64_t>(1);
    run.for_each(y.width, [&](int r, int i) {
        y(r, i) = x(r, i) * (ops::dropout_hash(i, keys(r)) < run.attribute(0) ? 0 : scale(0));
    });
}

// The passes of layer_norm and its gradient, each with its slots after x and the tokens' moments.
enum LayerNormPass {
    MEANS,       // ()
    PRECISIONS,  // (epsilon)
    AFFINE,      // (weights, biases, y)
    D_WEIGHTS,   // (d, partial sums)
    SLOPES,      // (d, weights, each token's shift and slope)
    D_INPUTS,    // (d, weights, each token's shift and slope, y)
};

// A matrix whose rows each hold some tokens, by its tokens.
template <class T>
struct Tokens {
    View<T> view;
    int count, width;

    __device__ T& operator()(int token, int i) const {
        return count == 1 ? view(token, i) : view(token / count, token % count * width + i);
    }
};

template <class T>
__device__ void layer_norm(const Execution& run) {
    const int last = run.op->slots - 1, each = run.slot(1).width / 2, count = run.rows * each;
    const auto view = [&](int index) { return run.view<T>(index < last ? index : last); };
    const auto tokens = [&](int index) {
        return Tokens<T>{view(index), each, view(index).width / each};
    };
    const auto x = tokens(0), moments = tokens(1), d = tokens(2), slopes = tokens(4),
               y = tokens(last);
    const auto a = view(2), b = view(3);  // which are shared
    const auto centered = [&](int t, int i) { return x(t, i) - moments(t, 0); };
    const auto score = [&](int t, int i) { return centered(t, i) * moments(t, 1); };
    const auto for_each = [&](auto function) {
        run.for_each(x.view.width,
                     [&](int r, int i) { function(r * each + i / x.width, i % x.width); });
    };
    const T width = T(x.width);
    switch (run.op->function) {
        case MEANS:
            return run.sum_each<T>(count, x.width, x,
                                   [&](int t, T sum) { moments(t, 0) = sum / width; });
        case PRECISIONS:
            return run.sum_each<T>(
                count, x.width, [&](int t, int i) { return centered(t, i) * centered(t, i); },
                [&](int t, T sum) { moments(t, 1) = 1 / simd::sqrt(sum / width + a(0)); });
        case AFFINE:
            return for_each([&](int t, int i) { y(t, i) = score(t, i) * a(0, i) + b(0, i); });
        case D_WEIGHTS:
            return run.sum_each<T>(
                x.width, count, [&](int i, int t) { return d(t, i) * score(t, i); },
                [&](int i, T sum) { accumulate(y.view, i, sum); });
        case SLOPES:
            return run.sum_each<T>(
                2 * count, x.width,
                [&](int k, int i) { return d(k / 2, i) * b(0, i) * (k % 2 ? score(k / 2, i) : 1); },
                [&](int k, T sum) { y(k / 2, k % 2) = sum / width; });
        case D_INPUTS:
            return for_each([&](int t, int i) {
                y(t, i) =
                    (d(t, i) * b(0, i) - slopes(t, 0) - score(t, i) * slopes(t, 1)) * moments(t, 1);
            });
    }
}

// What the cells of ops/recurrent_cells.h read and write by.
struct OneNumber {
    template <class T>
    __device__ T load(const T* at) const {
        return *at;
    }
    template <class T>
    __device__ void store(T* at, T x) const {
        *at = x;
    }
};

// (previous, kept, gates, sums, state) is a step of a recurrent cell, and (previous, kept, d,
// carried, d_gates, d_sums) its gradient. The function is 0 for a GRU, 1 for one with the fast
// tanh, and 2 for an LSTM.
template <class T>
__device__ __noinline__ void cell(const Execution run) {
    const size_t hidden = run.slot(0).width;
    run.for_each(int(hidden), [&](int r, int i) {
        const auto row = [&](int slot) { return run.view<T>(slot).row(r); };
        const auto apply = [&](auto kind) {
            if (run.op->slots == 5)
                return kind.step(ops::CellStep<T>{hidden, row(2), row(3), row(0), row(1), row(4)},
                                 i, OneNumber{});
            kind.back(ops::CellGradient<T>{hidden, row(2), row(0), row(1), row(3), row(4), row(5)},
                      i, OneNumber{});
        };
        if (run.op->function == 2) return apply(ops::LstmCell{});
        run.op->function ? apply(ops::GruCell<ops::FastGates>{})
                         : apply(ops::GruCell<ops::ExactGates>{});
    });
}

}  // namespace rltools_py::cuda::instructions
