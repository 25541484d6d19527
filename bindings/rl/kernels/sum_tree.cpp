#include "rl/kernels/sum_tree.h"

#include <algorithm>

namespace rltools_py::rl {
namespace {

constexpr size_t FAN = SumTree::FAN;

template <class T>
double sum_children(const T* c) {
    return ((double(c[0]) + c[4]) + (double(c[2]) + c[6])) +
           ((double(c[1]) + c[5]) + (double(c[3]) + c[7]));
}

// The child in which the target falls, by counting, since a search would mispredict its branches.
template <class T>
size_t descend(const T* children, double& target) {
    double before[FAN] = {0};
    size_t child = 0;
    for (size_t i = 1; i < FAN; i++) {
        before[i] = before[i - 1] + children[i - 1];
        child += target >= before[i];
    }
    // Rounding can carry a target past the last child that has any weight.
    while (__builtin_expect(!(children[child] > 0), 0) && child) child--;
    target -= before[child];
    return child;
}

}  // namespace

size_t SumTree::node_count(size_t leaves) {
    const size_t parents = padded(leaves) / FAN;
    return parents == 1 ? 1 : padded(parents) + node_count(parents);
}

SumTree::SumTree(float* leaves, size_t count, double* nodes) : leaves_(leaves), count_(count) {
    do {
        count = padded(count) / FAN;
        levels_.push_back(nodes);
        sizes_.push_back(count);
        if (count > 1) nodes += padded(count);
    } while (count > 1);
}

inline void SumTree::refresh_node(size_t level, size_t node) {
    levels_[level][node] =
        level ? sum_children(levels_[level - 1] + node * FAN) : sum_children(leaves_ + node * FAN);
}

void SumTree::refresh(size_t first, size_t count) {
    if (!count) return;
    for (size_t level = 0, last = first + count - 1; level < levels_.size(); level++) {
        first /= FAN, last /= FAN;
        for (size_t node = first; node <= last; node++) refresh_node(level, node);
    }
}

void SumTree::refresh_each(const int64_t* leaves, size_t count) {
    static_assert(FAN == 1 << 3);
    for (size_t level = 0; level < levels_.size(); level++) {
        if (sizes_[level] <= count) {
            for (size_t node = 0; node < sizes_[level]; node++) refresh_node(level, node);
        } else {
            for (size_t i = 0; i < count; i++) refresh_node(level, leaves[i] >> 3 * (level + 1));
        }
    }
}

// A level at a time for all targets, so that their cache misses overlap.
void SumTree::find(double* targets, int64_t* found, size_t count) const {
    std::fill_n(found, count, 0);
    for (size_t level = levels_.size() - 1; level-- > 0;) {
        for (size_t i = 0; i < count; i++) {
            found[i] = found[i] * FAN + descend(levels_[level] + found[i] * FAN, targets[i]);
            if (level) {
                __builtin_prefetch(levels_[level - 1] + found[i] * FAN);
            } else {
                __builtin_prefetch(leaves_ + found[i] * FAN);
            }
        }
    }
    for (size_t i = 0; i < count; i++) {
        const size_t leaf = found[i] * FAN + descend(leaves_ + found[i] * FAN, targets[i]);
        found[i] = std::min(leaf, count_ - 1);
    }
}

}  // namespace rltools_py::rl
