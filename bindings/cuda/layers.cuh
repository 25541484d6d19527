// The instructions for networks. A product is one block's work.
#pragma once

#include "cuda/ops.cuh"
#include "cuda/product.cuh"

#include "ops/activations.h"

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
    const auto x = run.view<T>(0), y = run.view<T>(3);
    const T *weights = run.view<T>(1).row(0), *biases = run.view<T>(2).row(0);
    const bool relu = run.op->function;
    product<T>(run.size(0), Factor<T, true>{x.row(0), x.stride(), run.rows},
               Factor<T, true>{weights, x.width, y.width}, x.width, [&](int r, int i, T sum) {
                   sum += biases[i];
                   y.row(r)[i] = relu ? ops::Relu::value(sum) : sum;
               });
}

// (deltas, weights, perhaps a ReLU's outputs, y; whether in TF32)
template <class T>
__device__ void dense_inputs(const Execution& run) {
    const bool gated = run.op->slots == 4;
    const auto d = run.view<T>(0), gate = run.view<T>(2), y = run.view<T>(gated ? 3 : 2);
    product<T>(run.size(0), Factor<T, true>{d.row(0), d.stride(), run.rows},
               Factor<T, false>{run.view<T>(1).row(0), y.width, y.width}, d.width,
               [&](int r, int i, T sum) {
                   y.row(r)[i] = gated ? ops::Relu::chain(sum, gate.row(r)[i]) : sum;
               });
}

// (deltas, x, partial sums; whether in TF32)
template <class T>
__device__ void dense_weights(const Execution& run) {
    const auto d = run.view<T>(0), x = run.view<T>(1), sums = run.view<T>(2);
    product<T>(
        run.size(0), Factor<T, false>{d.row(0), d.stride(), d.width},
        Factor<T, false>{x.row(0), x.stride(), x.width}, run.rows,
        [&](int output, int input, T sum) { accumulate(sums, output * x.width + input, sum); });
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

// The passes of layer_norm and its gradient, each with its slots after x and the rows' moments.
enum LayerNormPass {
    MEANS,       // ()
    PRECISIONS,  // (epsilon)
    AFFINE,      // (weights, biases, y)
    D_WEIGHTS,   // (d, partial sums)
    SLOPES,      // (d, weights, each row's shift and slope)
    D_INPUTS,    // (d, weights, each row's shift and slope, y)
};

template <class T>
__device__ void layer_norm(const Execution& run) {
    const int last = run.op->slots - 1;
    const auto view = [&](int index) { return run.view<T>(index < last ? index : last); };
    const auto x = view(0), moments = view(1), a = view(2), b = view(3), c = view(4),
               y = view(last);
    const auto centered = [&](int r, int i) { return x(r, i) - moments(r, 0); };
    const auto score = [&](int r, int i) { return centered(r, i) * moments(r, 1); };
    const T width = T(x.width);
    switch (run.op->function) {
        case MEANS:
            return run.sum_each<T>(run.rows, x.width, x,
                                   [&](int r, T sum) { moments(r, 0) = sum / width; });
        case PRECISIONS:
            return run.sum_each<T>(
                run.rows, x.width, [&](int r, int i) { return centered(r, i) * centered(r, i); },
                [&](int r, T sum) { moments(r, 1) = 1 / simd::sqrt(sum / width + a(0)); });
        case AFFINE:
            return run.for_each(x.width,
                                [&](int r, int i) { y(r, i) = score(r, i) * a(0, i) + b(0, i); });
        case D_WEIGHTS:
            return run.sum_each<T>(
                x.width, run.rows, [&](int i, int r) { return a(r, i) * score(r, i); },
                [&](int i, T sum) { accumulate(y, i, sum); });
        case SLOPES:
            return run.sum_each<T>(
                2 * run.rows, x.width,
                [&](int k, int i) { return a(k / 2, i) * b(0, i) * (k % 2 ? score(k / 2, i) : 1); },
                [&](int k, T sum) { y(k / 2, k % 2) = sum / width; });
        case D_INPUTS:
            return run.for_each(x.width, [&](int r, int i) {
                y(r, i) = (a(r, i) * b(0, i) - c(r, 0) - score(r, i) * c(r, 1)) * moments(r, 1);
            });
    }
}

}  // namespace rltools_py::cuda::instructions
