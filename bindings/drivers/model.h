// Runs a Network on any number of rows, a tile at a time, and owns the memory that this takes.
#pragma once

#include <cstdint>
#include <vector>

#include "drivers/buffer.h"
#include "drivers/plan.h"
#include "drivers/progress.h"

namespace rltools_py::drivers {

template <class T>
struct Rows {
    size_t count;
    const T* inputs = nullptr;
    T* outputs = nullptr;
    // For a recurrent model: see Sequences. The pass advances `state`, [batch, state_size].
    size_t batch = 1;
    const uint8_t* reset = nullptr;
    T* state = nullptr;
};

template <class T>
class Model {
public:
    // Scratch memory for passes through one model.
    struct Workspace {
        Buffer<T> packed, tape, state, hidden, scratch;
        std::vector<LayerMemory<T>> layers;
        std::vector<Workspace> of_other_threads;
    };

    Model(const Network<T>& network, const Plan& plan, T* values, T* gradients)
        : plan(plan), network(network), values_(values), gradients_(gradients) {}

    double work(size_t rows) const { return double(rows) * (plan.parameters + MOVE * plan.widest); }

    // Readies a workspace for the present weights, and for that many rows in all.
    void prepare(Workspace& workspace, size_t rows) const;
    void evaluate(Workspace& prepared, const Rows<T>& rows, Progress& progress) const;

    // If `progress` throws, these two leave everything as it was.
    void forward(Workspace& workspace, const Rows<T>& rows, Progress& progress);
    // `skip` has a flag for each layer with parameters. It and `d_inputs` may be null.
    void backward(Workspace& workspace, const T* d_outputs, const char* skip, T* d_inputs,
                  Progress& progress);

    const Plan plan;
    const Network<T>& network;

private:
    // What `forward` keeps: for each tile its inputs, then each layer's part.
    struct Tape {
        Buffer<T> numbers;
        std::vector<uint8_t> reset;
        size_t rows = 0, batch = 1;
    };

    size_t tile_rows(size_t batch) const;
    size_t tape_size(size_t rows) const;
    size_t hidden_size(size_t rows) const;
    bool can_be_stopped(size_t rows) const;
    void bind_state(Workspace& workspace, size_t batch) const;
    Pass<T> bind_tile(Workspace& workspace, T* tape, size_t rows, Sequences sequences) const;
    void run_forward(Workspace& workspace, const Rows<T>& rows, T* tape, bool keep,
                     Progress* progress) const;
    void plan_backward(Workspace& workspace, const char* skip, T* gradients,
                       bool input_gradient) const;

    T *values_, *gradients_;
    Tape tape_;
};

}  // namespace rltools_py::drivers
