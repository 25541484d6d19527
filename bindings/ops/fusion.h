// Runs a list of elementwise ops as one, with the same bits.
#pragma once

#include "ops/op.h"

namespace rltools_py::ops {

inline constexpr size_t MOST_FUSED = 32;

// Whether the node is simple arithmetic on rows that are wide enough to gain from it.
bool can_fuse(const Node& node);

// One node for all of these, whose outputs have one type. It stores only the `kept` ones.
Node fuse(const Builder& builder, const std::vector<const Node*>& nodes, const Values& kept);

}  // namespace rltools_py::ops
