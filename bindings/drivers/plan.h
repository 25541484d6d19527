// A model's layers as a flat list, with where each one's numbers lie.
#pragma once

#include <vector>

#include "interfaces/network.h"

namespace rltools_py::drivers {

// In the order of nn/_plan.py.
enum class Kind { DENSE, GRU, STANDARDIZE, PARALLEL, COPY };

struct Node : LayerShape {
    Kind kind;
    ptrdiff_t previous;  // the node whose outputs it reads; -1 for the model's input
    size_t end;          // the first node that is not inside it

    size_t offset = 0;        // of its parameters, or of its constants
    size_t state_offset = 0;  // in a row of the model's state
    size_t tape_width = 0;

    bool has_parameters() const { return kind == Kind::DENSE || kind == Kind::GRU; }
};

struct Plan {
    std::vector<Node> nodes;
    size_t inputs, outputs, last = 0;  // `last` is the node that gives the outputs
    size_t parameters = 0, constants = 0, state_size = 0, trained_layers = 0, widest = 0;

    explicit Plan(std::vector<Node> nodes);
};

}  // namespace rltools_py::drivers
