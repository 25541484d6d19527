// Reverse-mode differentiation, by each op's own rule.
#pragma once

#include "program/graph.h"

namespace rltools_py::program {

// Appends the ops that give the gradient of each of `targets`, from the gradients `seeds` of the
// values `results`. A target that none of them depends on gets NONE. It throws
// std::invalid_argument if the way leads through an op that has no gradient rule, or that reads one
// of the `outdated` values.
Values gradient(Graph& graph, const Values& results, const Values& seeds, const Values& targets,
                const Values& outdated = {});

}  // namespace rltools_py::program
