// Reverse-mode differentiation, by each op's own rule.
#pragma once

#include "program/graph.h"

namespace rltools_py::program {

struct GradientOptions {
    Values outdated = {};            // an op that reads one of these cannot be gone through
    Values stops = {};               // values that count as constants, unless they are targets
    bool is_differentiable = false;  // whether the gradients may be differentiated in turn
};

// For each of the graph's values, whether it is a target, or has a gradient by one.
std::vector<bool> dependents(const Graph& graph, const Values& targets, const Values& stops = {});

// Appends the ops that give the gradient of each of `targets`, from the gradients `seeds` of the
// values `results`. A target that none of them depends on gets NONE. It throws
// std::invalid_argument if the way leads through an op that has no gradient rule.
Values gradient(Graph& graph, const Values& results, const Values& seeds, const Values& targets,
                const GradientOptions& options = {});

}  // namespace rltools_py::program
