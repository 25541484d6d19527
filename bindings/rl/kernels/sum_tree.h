// Draws leaves in proportion to their weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace rltools_py::rl {

// A node is always summed afresh from its children, so no number of updates makes it drift.
class SumTree {
public:
    static constexpr size_t FAN = 8;

    static size_t padded(size_t count) { return (count + FAN - 1) / FAN * FAN; }
    static size_t node_count(size_t leaves);

    // `leaves` holds padded(count) weights. `nodes` starts as zeros.
    SumTree(float* leaves, size_t count, double* nodes);

    float* leaves() const { return leaves_; }
    double total() const { return *levels_.back(); }

    // Call one of these after changing leaves.
    void refresh(size_t first, size_t count);
    void refresh_each(const int64_t* leaves, size_t count);

    // For each target in [0, total), the leaf in which it falls. Overwrites the targets.
    void find(double* targets, int64_t* leaves, size_t count) const;

private:
    void refresh_node(size_t level, size_t node);

    float* leaves_;
    size_t count_;
    std::vector<double*> levels_;  // from the leaves' parents up to the root
    std::vector<size_t> sizes_;
};

}  // namespace rltools_py::rl
