#include "drivers/model.h"

#include "kernels/dense.h"

namespace rltools_py::drivers {
namespace {

template <class T>
struct OurKernels final : Kernels<T> {
    void dense_forward(const DenseLayer<T>& layer, size_t rows, const T* inputs, T* pre_activations,
                       T* outputs) const noexcept override {
        kernels::Dense<T>::forward(layer, rows, inputs, pre_activations, outputs);
    }
    void dense_backward(const DenseLayer<T>& layer, size_t rows, const DenseGradients<T>& gradients,
                        T* scratch) const noexcept override {
        kernels::Dense<T>::backward(layer, rows, gradients, scratch);
    }
};
template <class T>
constexpr OurKernels<T> KERNELS{};

size_t layer_parameters(const LayerShape& layer) {
    return (layer.inputs + 1) * layer.outputs;
}

size_t layer_tape(const LayerShape& layer, size_t rows) {
    return aligned(rows * layer.outputs * (keeps_pre_activations(layer.activation) ? 2 : 1));
}

}  // namespace

template <class T>
size_t Model<T>::parameter_count(const std::vector<LayerShape>& layers) {
    size_t count = 0;
    for (const LayerShape& layer : layers) count += layer_parameters(layer);
    return count;
}

template <class T>
Model<T>::Model(const Network<T>& network, std::vector<LayerShape> layers, T* values, T* gradients)
    : network_(network),
      layers_(std::move(layers)),
      parameters_(parameter_count(layers_)),
      values_(values),
      gradients_(gradients) {
    for (const LayerShape& layer : layers_) widest_ = std::max(widest_, layer.outputs);
}

template <class T>
void Model<T>::prepare(Workspace& workspace, size_t rows) const {
    using Dense = kernels::Dense<T>;
    size_t packed_size = 0;
    for (const LayerShape& layer : layers_) {
        if (Dense::wants_packing(layer, rows)) packed_size += Dense::packed_size(layer);
    }
    workspace.packed.reserve(packed_size);
    workspace.hidden.reserve(2 * aligned(std::min(rows, TILE_ROWS) * widest_));
    workspace.layers.resize(layers_.size());
    T *values = values_, *packed = workspace.packed.data();
    for (size_t i = 0; i < layers_.size(); i++) {
        workspace.layers[i] = {values, nullptr, nullptr, nullptr, false};
        if (Dense::wants_packing(layers_[i], rows)) {
            Dense::pack(layers_[i], values, packed);
            workspace.layers[i].packed = packed;
            packed += Dense::packed_size(layers_[i]);
        }
        values += layer_parameters(layers_[i]);
    }
}

template <class T>
Pass<T> Model<T>::pass(Workspace& workspace, size_t rows) const {
    T *tick = workspace.hidden.data(), *tock = tick + aligned(rows * widest_);
    return {&KERNELS<T>, rows, workspace.layers.data(), tick, tock, workspace.scratch.data()};
}

template <class T>
void Model<T>::evaluate(Workspace& prepared, size_t rows, const T* input, T* output,
                        Progress& progress) const {
    for (size_t first = 0; first < rows; first += TILE_ROWS) {
        if (first) progress.advance(work(TILE_ROWS));
        network_.evaluate(pass(prepared, std::min(TILE_ROWS, rows - first)),
                          input + first * inputs(), output + first * outputs());
    }
}

template <class T>
size_t Model<T>::tape_size(size_t rows) const {
    size_t size = aligned(rows * inputs());
    for (const LayerShape& layer : layers_) size += layer_tape(layer, rows);
    return size;
}

template <class T>
void Model<T>::bind_tape(Workspace& workspace, T* tape, size_t rows) const {
    tape += aligned(rows * inputs());
    for (size_t i = 0; i < layers_.size(); i++) {
        workspace.layers[i].tape = tape;
        tape += layer_tape(layers_[i], rows);
    }
}

// A pass of a few milliseconds runs to its end, so that it needs nothing to roll back to.
template <class T>
bool Model<T>::can_be_stopped(size_t rows) const {
    return rows > TILE_ROWS && work(rows) > 30 * Progress::CHECK_EVERY;
}

template <class T>
void Model<T>::forward(Workspace& workspace, size_t rows, const T* input, T* output,
                       Progress& progress) {
    prepare(workspace, rows);
    const bool stoppable = can_be_stopped(rows);
    const size_t stride = tape_size(TILE_ROWS);
    Buffer<T> fresh;
    Buffer<T>& tape = stoppable ? fresh : tape_;
    tape.reserve(checked_product(rows / TILE_ROWS, stride) + tape_size(rows % TILE_ROWS));
    for (size_t first = 0; first < rows; first += TILE_ROWS) {
        const size_t count = std::min(TILE_ROWS, rows - first);
        T* tile = tape.data() + first / TILE_ROWS * stride;
        std::copy_n(input + first * inputs(), count * inputs(), tile);
        bind_tape(workspace, tile, count);
        network_.forward(pass(workspace, count), tile);
        std::copy_n(workspace.layers.back().tape, count * outputs(), output + first * outputs());
        if (stoppable) progress.advance(work(count));
    }
    if (stoppable) tape_ = std::move(fresh);
    tape_rows_ = rows;
}

template <class T>
void Model<T>::backward(Workspace& workspace, const T* d_outputs, const char* skip, T* d_inputs,
                        Progress& progress) {
    const size_t rows = tape_rows_, stride = tape_size(TILE_ROWS);
    const bool stoppable = can_be_stopped(rows);
    Buffer<T> draft;
    T* gradients = gradients_;
    if (stoppable) {
        draft.reserve(parameters_);
        gradients = draft.data();
        std::copy_n(gradients_, parameters_, gradients);
    }
    size_t offset = 0, scratch = 0;
    bool needed = d_inputs;
    for (size_t i = 0; i < layers_.size(); i++) {
        const bool trains = !skip || !skip[i];
        workspace.layers[i] = {values_ + offset, trains ? gradients + offset : nullptr, nullptr,
                               nullptr, needed};
        if (i && kernels::Dense<T>::wants_fusion(layers_[i - 1])) {
            workspace.layers[i].fusion.applies_previous = true;
            workspace.layers[i - 1].fusion.applied_by_next = true;
        }
        needed |= trains;
        offset += layer_parameters(layers_[i]);
        scratch = std::max(scratch,
                           kernels::Dense<T>::scratch_size(layers_[i], std::min(rows, TILE_ROWS)));
    }
    workspace.scratch.reserve(scratch);
    for (size_t first = 0; first < rows; first += TILE_ROWS) {
        const size_t count = std::min(TILE_ROWS, rows - first);
        T* tile = tape_.data() + first / TILE_ROWS * stride;
        bind_tape(workspace, tile, count);
        network_.backward(pass(workspace, count), tile, d_outputs + first * outputs(),
                          d_inputs ? d_inputs + first * inputs() : nullptr);
        if (stoppable) progress.advance(2 * work(count));
    }
    if (stoppable) std::copy_n(gradients, parameters_, gradients_);
}

template class Model<float>;
template class Model<double>;

}  // namespace rltools_py::drivers
