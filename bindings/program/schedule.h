// Decides which ops run, and in which stage.
#pragma once

#include <list>

#include "program/graph.h"

namespace rltools_py::program {

struct Schedule {
    struct Group {
        size_t rows;  // as Stage::rows
        std::vector<const Node*> nodes;
    };
    // The first has the ops that depend on no input, and may be empty.
    std::vector<Group> groups;
    // Sums that go straight into the memory that they were to be accumulated in.
    std::map<Value, char*> direct_sums;
    // The nodes that are not the graph's own, such as one for a run of its elementwise ops.
    std::list<Node> rewritten;
};

Schedule schedule(const Graph& graph, const Values& inputs, const Values& outputs);

}  // namespace rltools_py::program
