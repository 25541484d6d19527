// A network's programs for any number of rows: inference, and a forward pass that keeps what its
// backward passes need.
#pragma once

#include <optional>

#include "program/executor.h"

namespace rltools_py::program {

class Model {
public:
    // The last three are NONE unless it is recurrent.
    struct Ends {
        Value input, floats;  // the second is the first, or its cast if that is UINT8
        Value output, state, reset, next_state;
    };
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

    Model(Graph graph, const Ends& ends, std::vector<Parameter> parameters);

    Type input() const { return graph_.type(ends_.input); }
    Type output() const { return graph_.type(ends_.output); }
    size_t state_width() const { return ends_.state == NONE ? 0 : graph_.type(ends_.state).width; }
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
    Values inputs() const;
    void set_ends(Executor& executor, const Rows& rows);
    Executor& backward_for(std::string_view skipped, bool input_gradient);
    bool can_be_stopped(size_t rows) const;

    Graph graph_;
    Ends ends_;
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
    ops::Counts taped_;
};

}  // namespace rltools_py::program
