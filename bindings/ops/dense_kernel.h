// The products of a dense layer, which the recurrent layers use too.
#pragma once

#include "core/activation.h"
#include "core/product.h"
#include "ops/backward.h"

namespace rltools_py::ops {

// Weights are [outputs, inputs]. Deltas are the gradient before the activation, [rows, outputs],
// in rows that lie `stride` apart.
template <class T>
struct DenseKernel {
    size_t inputs, outputs;
    bool in_bfloat16 = false;  // whether the products round their factors; for floats only

    // Those of the ops on its deltas, with that many tokens in a row.
    Attributes attributes(size_t tokens = 1) const {
        return {{"inputs", inputs},
                {"outputs", outputs},
                {"tokens", tokens},
                {"bfloat16", in_bfloat16}};
    }

    // Whether packed weights are worth their cost, for that many rows in all.
    bool wants_packing(const Counts& counts, size_t rows) const;
    size_t depth() const { return in_bfloat16 ? bfloat16::pairs_in(inputs) : inputs; }
    size_t packed_size() const { return depth() * whole_vectors<T>(outputs); }
    void pack(const T* weights, T* packed, T* scratch) const;

    // `packed` is null unless it is wanted. `sums`, before the activation, may be `y`.
    void forward(size_t rows, const T* x, const T* weights, const T* packed, const T* biases,
                 Activation activation, T* sums, T* y, T* scratch) const;

    // The weight gradient walks down the deltas' columns, and a stride that is a multiple of 512
    // bytes would map them onto few cache sets.
    static size_t delta_stride(size_t width) {
        return width * sizeof(T) % 512 ? width : width + 64 / sizeof(T);
    }
    // `kept` is as in activations.h.
    void through_activation(size_t rows, Activation activation, const T* d, const T* kept,
                            T* deltas, size_t stride) const;

    // For any of these calls.
    size_t scratch_bytes(size_t rows) const;
    void add_bias_gradient(size_t rows, const T* deltas, size_t stride, T* d_biases) const;
    void add_weight_gradient(size_t rows, const T* deltas, size_t stride, const T* x, T* d_weights,
                             T* scratch) const;
    // With a `gate`, [rows, inputs], the result is 0 where that is not positive.
    void input_gradient(size_t rows, const T* deltas, size_t stride, const T* weights,
                        const T* gate, T* d_x, size_t d_x_stride, T* scratch) const;
};

// Emits the sum of all runs of that width, in all rows.
Term bias_gradient(const Term& deltas, size_t width);

// Emits `pack` for that input of a request, which has the attribute `bfloat16`.
Value packed_weights(const Request& request, size_t weights, size_t inputs, size_t rows);

}  // namespace rltools_py::ops
