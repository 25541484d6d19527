// The dense layer, for any widths and up to TILE_ROWS rows.
#pragma once

#include "interfaces/network.h"

namespace rltools_py::kernels {

template <class T>
struct Dense {
    // Whether packed weights are worth their cost, for that many rows in all.
    static bool wants_packing(const LayerShape& layer, size_t rows);
    static size_t packed_size(const LayerShape& layer);
    static void pack(const LayerShape& layer, const T* weights, T* packed);

    // `pre_activations` may be null.
    static void forward(const DenseLayer<T>& layer, size_t rows, const T* inputs,
                        T* pre_activations, T* outputs);

    // Whether the layer after this one should apply its derivative: see ReluFusion.
    static bool wants_fusion(const LayerShape& layer);
    // The gradient between two such layers may have rows that are longer by this many numbers.
    static constexpr size_t DELTA_PADDING = 64 / sizeof(T);
    static size_t scratch_size(const LayerShape& layer, size_t rows);
    static void backward(const DenseLayer<T>& layer, size_t rows,
                         const DenseGradients<T>& gradients, T* scratch);
};

}  // namespace rltools_py::kernels
