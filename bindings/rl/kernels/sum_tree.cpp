#include "rl/kernels/sum_tree.h"

#include <algorithm>
#include <cstring>

#include "core/simd.h"

namespace rltools_py::rl {
namespace {

constexpr size_t FAN = SumTree::FAN;

template <class T>
double sum_children(const T* c) {
    return ((double(c[0]) + c[4]) + (double(c[2]) + c[6])) +
           ((double(c[1]) + c[5]) + (double(c[3]) + c[7]));
}

using Doubles = simd::Vector<double>;
constexpr size_t W = simd::LANES<double>;

template <class T>
Doubles load_as_doubles(const T* from) {
    typedef T Narrow __attribute__((vector_size(W * sizeof(T))));
    Narrow numbers;
    std::memcpy(&numbers, from, sizeof numbers);
    return __builtin_convertvector(numbers, Doubles);
}

// Takes up to W nodes to the children in which their targets fall. A lane is a target.
template <class T>
[[gnu::always_inline]] inline void descend(const T* level, double* targets, int64_t* nodes,
                                           size_t count) {
    Doubles children[FAN];
#pragma GCC unroll 8
    for (size_t i = 0; i < FAN; i++) {
        const size_t node = nodes[std::min(i % W, count - 1)];
        children[i] = load_as_doubles(level + node * FAN + i / W * W);
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < FAN; i += W) simd::transpose<double>(children + i);
    const Doubles target = simd::load(targets, count);
    Doubles before{}, skipped{}, child{};
#pragma GCC unroll 8
    for (size_t i = 1; i < FAN; i++) {
        before += children[i - 1];
        // Rounding can carry a target past the last child that has any weight.
        const auto reaches = (target >= before) & (children[i] > 0);
        skipped = reaches ? before : skipped;
        child = reaches ? simd::broadcast(double(i)) : child;
    }
    simd::store(targets, target - skipped, count);
    for (size_t i = 0; i < count; i++) nodes[i] = nodes[i] * FAN + int64_t(child[i]);
}

template <class T>
void descend_all(const T* level, double* targets, int64_t* nodes, size_t count) {
    for (size_t i = 0; i < count; i++) __builtin_prefetch(level + nodes[i] * FAN);
    size_t i = 0;
    for (; i + W <= count; i += W) descend(level, targets + i, nodes + i, W);
    if (i < count) descend(level, targets + i, nodes + i, count - i);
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
    for (size_t level = levels_.size() - 1; level-- > 0;)
        descend_all(levels_[level], targets, found, count);
    descend_all(leaves_, targets, found, count);
    for (size_t i = 0; i < count; i++) found[i] = std::min<size_t>(found[i], count_ - 1);
}

}  // namespace rltools_py::rl
