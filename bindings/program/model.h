// A network's programs for any number of rows: inference, and a forward pass that keeps what its
// backward passes need.
#pragma once

#include <optional>

#include "program/executor.h"

namespace rltools_py::program {

class Model {
public:
    struct Parameter {
        Value value;
        size_t layer;  // among those with parameters
        char* gradient;
    };
    // One call's memory. A recurrent model reads `state`, [sequences, width], and advances it.
    struct Rows {
        ops::Counts counts;
        const char* inputs = nullptr;
        char* outputs = nullptr;
        char* state = nullptr;
        const uint8_t* reset = nullptr;  // null for none
    };

    // `inference` goes from (x) to (y), or for a recurrent model from (x, state, reset) to (y, next
    // state). `floats` is x, or its cast if x is UINT8.
    Model(std::shared_ptr<const Plan> inference, Value floats, std::vector<Parameter> parameters);

    Type input() const { return graph_.type(inputs_[0]); }
    Type output() const { return graph_.type(output_); }
    size_t state_width() const { return inputs_.size() > 1 ? graph_.type(inputs_[1]).width : 0; }
    size_t layer_count() const { return parameters_.empty() ? 0 : parameters_.back().layer + 1; }
    double work(size_t rows) const { return row_work_ * double(rows); }

    void evaluate(const Rows& rows, Progress& progress);
    // If `progress` throws, these two leave everything as it was.
    void forward(const Rows& rows, Progress& progress);
    // `skipped` has a flag for each layer, or is empty. `d_inputs` may be null.
    void backward(const char* d_outputs, std::string_view skipped, char* d_inputs,
                  Progress& progress);

private:
    void differentiate();
    const void* resets(const Rows& rows);
    void lay_out_tape(void* first, const ops::Counts& counts, Buffer<char>& memory);
    Executor& backward_for(std::string_view skipped, bool input_gradient);
    bool can_be_stopped(size_t rows) const;

    Graph graph_;
    Values inputs_;
    Value floats_, output_;
    std::vector<Parameter> parameters_;
    Executor inference_;
    double row_work_;
    bool has_effects_;  // as a model in training has
    Buffer<char> next_state_, no_resets_;

    // These are made at the first forward pass.
    std::optional<Executor> forward_;
    Value d_output_ = NONE;
    Values d_values_;  // each parameter's gradient, and then the input's
    Values kept_;
    std::map<std::string, Executor, std::less<>>
        backward_[2];  // without, and with, the input's gradient

    Buffer<char> tape_;
    std::vector<void*> tape_addresses_;  // of one more operand, and then of the kept values
    ops::Counts taped_;
};

}  // namespace rltools_py::program
