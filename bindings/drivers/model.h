// Runs a Network on any number of rows, a tile at a time, and owns the memory that this takes.
#pragma once

#include <vector>

#include "drivers/buffer.h"
#include "drivers/progress.h"
#include "interfaces/network.h"

namespace rltools_py::drivers {

template <class T>
class Model {
public:
    // Scratch memory for passes through one model.
    struct Workspace {
        Buffer<T> packed, hidden, scratch;
        std::vector<LayerMemory<T>> layers;
    };

    static size_t parameter_count(const std::vector<LayerShape>& layers);

    // `values` and `gradients` hold every layer's parameters, end to end.
    Model(const Network<T>& network, std::vector<LayerShape> layers, T* values, T* gradients);

    size_t inputs() const { return layers_.front().inputs; }
    size_t outputs() const { return layers_.back().outputs; }
    size_t layer_count() const { return layers_.size(); }
    double work(size_t rows) const { return double(rows) * parameters_; }

    // Readies a workspace for the present weights, and for that many rows in all.
    void prepare(Workspace& workspace, size_t rows) const;
    void evaluate(Workspace& prepared, size_t rows, const T* inputs, T* outputs,
                  Progress& progress) const;

    // If `progress` throws, these two leave everything as it was.
    void forward(Workspace& workspace, size_t rows, const T* inputs, T* outputs,
                 Progress& progress);
    // `skip` has a flag for each layer. It and `d_inputs` may be null.
    void backward(Workspace& workspace, const T* d_outputs, const char* skip, T* d_inputs,
                  Progress& progress);

private:
    Pass<T> pass(Workspace& workspace, size_t rows) const;
    size_t tape_size(size_t rows) const;
    void bind_tape(Workspace& workspace, T* tape, size_t rows) const;
    bool can_be_stopped(size_t rows) const;

    const Network<T>& network_;
    std::vector<LayerShape> layers_;
    size_t parameters_, widest_ = 0;
    T *values_, *gradients_;
    Buffer<T> tape_;  // for each tile of the last forward: its inputs, then each layer's part
    size_t tape_rows_ = 0;
};

}  // namespace rltools_py::drivers
