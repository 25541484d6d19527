#include "rl/rings.h"

#include <cfloat>

#include "core/arrays.h"

namespace rltools_py::rl {

Rings::Rings(size_t count, size_t length, const RingMemory& memory, double alpha)
    : count(count), length(length), memory_(memory), alpha_(alpha) {
    rebuild();
}

size_t Rings::size() const {
    size_t total = 0;
    for (size_t ring = 0; ring < count; ring++) total += size(ring);
    return total;
}

size_t Rings::steps_to_end(size_t row, size_t limit) const {
    const size_t ring_end = (ring_of(row) + 1) * length;
    for (size_t steps = 0; steps < limit;) {
        const size_t run = std::min({64 - row % 64, ring_end - row, limit - steps});
        const uint64_t bits = memory_.ends[row / 64] >> row % 64;
        if (bits && size_t(__builtin_ctzll(bits)) < run) return steps + __builtin_ctzll(bits) + 1;
        steps += run;
        row = row + run == ring_end ? ring_end - length : row + run;
    }
    return limit;
}

void Rings::weigh_new_rows(size_t ring, size_t first_row, size_t rows) {
    const size_t before_wrap = std::min(rows, (ring + 1) * length - first_row);
    for (const auto& [first, run] :
         {std::pair(first_row, before_wrap), std::pair(ring * length, rows - before_wrap)}) {
        std::fill_n(memory_.weights + first, run, *memory_.heaviest);
        tree_->refresh(first, run);
    }
}

std::optional<size_t> Rings::end_episode(size_t ring) {
    const size_t newest = ring * length + (memory_.cursors[ring].next - 1) % length;
    if (!size(ring) || ends(newest)) return {};
    set_end(newest, true);
    return newest;
}

void Rings::clear() {
    for (size_t ring = 0; ring < count; ring++) {
        Cursor& cursor = memory_.cursors[ring];
        const size_t used = std::min<uint64_t>(cursor.next, length);
        cursor = {};
        if (tree_) std::fill_n(memory_.weights + ring * length, used, 0.f);
    }
    *memory_.heaviest = 1;
    rebuild();
}

void Rings::set_priorities(const int64_t* rows, double* priorities, size_t size) {
    constexpr double FLOOR = 1e-12;
    for (size_t i = 0; i < size; i++) {
        __builtin_prefetch(memory_.weights + rows[i]);
        priorities[i] = priorities[i] > 0 ? std::max(priorities[i], DBL_MIN) : FLOOR;
    }
    Arrays<double>::power(priorities, size, alpha_);
    float heaviest = *memory_.heaviest;
    for (size_t i = 0; i < size; i++) {
        const float weight = float(std::clamp<double>(priorities[i], FLT_MIN, FLT_MAX));
        memory_.weights[rows[i]] = weight;
        heaviest = std::max(heaviest, weight);
    }
    *memory_.heaviest = heaviest;
    tree_->refresh_each(rows, size);
}

void Rings::rebuild() {
    rebuilds_++;
    const auto usable = [](float weight) { return weight >= FLT_MIN && weight <= FLT_MAX; };
    if (!usable(*memory_.heaviest)) *memory_.heaviest = 1;
    if (!memory_.weights) return;
    nodes_ = Buffer<double>(SumTree::node_count(count * length));
    tree_.emplace(memory_.weights, count * length, nodes_.data());
    for (size_t ring = 0; ring < count; ring++) {
        const size_t used = std::min<uint64_t>(memory_.cursors[ring].next, length);
        for (size_t row = ring * length; row < ring * length + used; row++) {
            float& weight = memory_.weights[row];
            if (used != size(ring) && !holds(row)) {
                weight = 0;
            } else if (!usable(weight)) {
                weight = *memory_.heaviest;
            }
        }
        tree_->refresh(ring * length, used);
    }
}

}  // namespace rltools_py::rl
