#include "rl/sampler.h"

#include <cmath>

#include "core/arrays.h"

namespace rltools_py::rl {
namespace {

constexpr size_t BLOCK = 256;

// The newest rows of a ring, whose next `horizon` rewards are not all known yet.
size_t waiting_rows(const Rings& rings, size_t ring, size_t horizon) {
    const size_t size = rings.size(ring), oldest = ring * rings.length + rings.oldest_slot(ring);
    size_t waiting = 0;
    while (waiting + 1 < horizon && waiting < size &&
           !rings.ends(rings.after(oldest, size - 1 - waiting))) {
        waiting++;
    }
    return waiting;
}

}  // namespace

void Sampler::ready(size_t length, size_t horizon, bool prioritized, bool crosses) {
    length_ = length;
    crosses_ = crosses || length == 1;
    horizon_ = horizon;
    tree_ = prioritized ? rings_.tree() : nullptr;
    starts_ = 0;
    even_ = true;
    for (size_t ring = 0; ring < rings_.count; ring++) {
        const size_t size = rings_.size(ring);
        const size_t known = size - (horizon ? waiting_rows(rings_, ring, horizon) : 0);
        spans_[ring] = {rings_.oldest_slot(ring), known < length ? 0 : known - length + 1, starts_};
        starts_ += spans_[ring].starts;
        even_ &= spans_[ring].starts == spans_[0].starts;
    }
}

size_t Sampler::ring_of_start(size_t start) const {
    if (spans_.size() == 1) return 0;
    if (even_) return start / spans_[0].starts;
    const auto begins_by = [&](const Span& span) { return span.starts_before <= start; };
    return std::partition_point(spans_.begin(), spans_.end(), begins_by) - spans_.begin() - 1;
}

void Sampler::propose(int64_t* rows, size_t count, Random& shared) const {
    Random random = shared;  // a local one stays in registers
    if (tree_) {
        double targets[BLOCK];
        for (size_t i = 0; i < count; i++) targets[i] = random.uniform() * tree_->total();
        tree_->find(targets, rows, count);
    } else {
        for (size_t i = 0; i < count; i++) {
            const size_t pick = random.below(starts_);
            const size_t ring = ring_of_start(pick);
            const size_t slot = spans_[ring].oldest_slot + pick - spans_[ring].starts_before;
            const size_t wrapped = slot < rings_.length ? 0 : rings_.length;
            rows[i] = ring * rings_.length + slot - wrapped;
        }
    }
    shared = random;
}

bool Sampler::is_window(size_t row) const {
    const size_t ring = rings_.ring_of(row);
    const size_t slot = row - ring * rings_.length, oldest = spans_[ring].oldest_slot;
    const size_t rank = slot >= oldest ? slot - oldest : slot + rings_.length - oldest;
    return rank < spans_[ring].starts && (crosses_ || rings_.steps_to_end(row, length_) == length_);
}

// Rejecting what is no window keeps the distribution exact, at a cost that does not grow with the
// buffer. Where windows are so rare that listing them all is cheaper, that takes over. If their
// priorities are what makes them rare, a tree of the windows alone does.
bool Sampler::draw(int64_t* rows, size_t count, Random& random, Progress& progress) {
    if (!starts_) return false;
    const size_t patience = 8 * count + 256;
    const bool has_tree = tree_ && patience < starts_ / 4;
    size_t found = 0;
    for (size_t rejected = 0; found < count && rejected <= (has_tree ? patience : starts_ / 4);) {
        const size_t end = std::min(found + BLOCK, count);
        progress.advance(64 * MOVE * (end - found));
        propose(rows + found, end - found, random);
        if (!tree_ && crosses_) found = end;
        for (size_t i = found; i < end; i++) {
            if (is_window(rows[i])) rows[found++] = rows[i];
        }
        rejected += end - found;
    }
    if (found == count) return true;
    return has_tree ? draw_from_windows(rows + found, count - found, random)
                    : draw_from_list(rows + found, count - found, random, progress);
}

Sampler::Windows::Windows(const Rings& rings, size_t length, size_t horizon, bool crosses)
    : length(length),
      horizon(horizon),
      rebuilds(rings.rebuilds()),
      crosses(crosses),
      seen(rings.count),
      weights(SumTree::padded(rings.count * rings.length)),
      nodes(SumTree::node_count(rings.count * rings.length)),
      tree(weights.data(), rings.count * rings.length, nodes.data()) {}

void Sampler::reweigh(const int64_t* rows, size_t count) {
    if (!windows_) return;
    for (size_t i = 0; i < count; i++) {
        float& weight = windows_->weights[rows[i]];
        if (weight > 0) weight = rings_.tree()->leaves()[rows[i]];
    }
    windows_->tree.refresh_each(rows, count);
}

bool Sampler::draw_from_windows(int64_t* rows, size_t count, Random& random) {
    if (!windows_ || windows_->length != length_ || windows_->horizon != horizon_ ||
        windows_->crosses != crosses_ || windows_->rebuilds != rings_.rebuilds()) {
        windows_.emplace(rings_, length_, horizon_, crosses_);
    }
    Windows& windows = *windows_;
    for (size_t ring = 0; ring < rings_.count; ring++) {
        // A write changes its own rows, and completes the windows that reach into them.
        const uint64_t next = rings_.next_serial(ring),
                       written = next - std::exchange(windows.seen[ring], next);
        size_t left = std::min<uint64_t>(
            std::min<uint64_t>(written, rings_.length) + length_ + horizon_, rings_.length);
        for (size_t end = next % rings_.length; left > 0; end = rings_.length) {
            const size_t run = std::min(left, end), first = ring * rings_.length + end - run;
            for (size_t row = first; row < first + run; row++)
                windows.weights[row] = is_window(row) ? tree_->leaves()[row] : 0;
            windows.tree.refresh(first, run);
            left -= run;
        }
    }
    if (!(windows.tree.total() > 0)) return false;
    for (size_t first = 0; first < count; first += BLOCK) {
        double targets[BLOCK];
        const size_t run = std::min(BLOCK, count - first);
        for (size_t i = 0; i < run; i++) targets[i] = random.uniform() * windows.tree.total();
        windows.tree.find(targets, rows + first, run);
    }
    return true;
}

bool Sampler::draw_from_list(int64_t* rows, size_t count, Random& random,
                             Progress& progress) const {
    std::vector<int64_t> windows;
    std::vector<double> totals;
    double total = 0;
    for (size_t ring = 0; ring < rings_.count; ring++) {
        const size_t oldest = ring * rings_.length + spans_[ring].oldest_slot;
        for (size_t rank = 0; rank < spans_[ring].starts;) {
            const size_t row = rings_.after(oldest, rank);
            const size_t steps = crosses_ ? length_ : rings_.steps_to_end(row, length_);
            progress.advance(16 * MOVE + steps);
            if (steps < length_) {
                rank += steps;
                continue;
            }
            windows.push_back(row);
            total += tree_ ? tree_->leaves()[row] : 1;
            totals.push_back(total);
            rank++;
        }
    }
    if (windows.empty()) return false;
    for (size_t i = 0; i < count; i++) {
        const auto place =
            std::upper_bound(totals.begin(), totals.end() - 1, random.uniform() * total);
        rows[i] = windows[place - totals.begin()];
        progress.advance(64 * MOVE);
    }
    return true;
}

template <class T>
void Sampler::weigh(const int64_t* rows, size_t count, double beta, T* weights) const {
    if (!tree_) return void(std::fill_n(weights, count, T(1)));
    float lightest = HUGE_VALF;
    for (size_t i = 0; i < count; i++) lightest = std::min(lightest, tree_->leaves()[rows[i]]);
    for (size_t first = 0; first < count; first += BLOCK) {
        const size_t run = std::min(BLOCK, count - first);
        double ratios[BLOCK];
        for (size_t i = 0; i < run; i++)
            ratios[i] = double(lightest) / tree_->leaves()[rows[first + i]];
        Arrays<double>::power(ratios, run, beta);
        std::copy_n(ratios, run, weights + first);
    }
}

template void Sampler::weigh(const int64_t*, size_t, double, float*) const;
template void Sampler::weigh(const int64_t*, size_t, double, double*) const;

}  // namespace rltools_py::rl
