// What every replay buffer knows about its rows: which are stored, where episodes end, and how
// likely each is. Row `ring * length + slot` is a storage row; a ring holds one environment's
// steps.
#pragma once

#include <optional>

#include "core/memory.h"
#include "rl/kernels/sum_tree.h"

namespace rltools_py::rl {

// Counted from a ring's first row ever. It holds the rows from `oldest` up to `next`.
struct Cursor {
    uint64_t oldest, next;
};

// The caller's memory, perhaps a file's. Whatever it holds, no access leaves the storage.
struct RingMemory {
    Cursor* cursors;
    uint64_t* ends;   // a bit for each row: its episode ends with it
    float* weights;   // priority^alpha for each row, padded for the tree; null if not prioritized
    float* heaviest;  // the weight of a new row
};

class Rings {
public:
    Rings(size_t count, size_t length, const RingMemory& memory, double alpha);

    size_t size(size_t ring) const {
        const Cursor cursor = memory_.cursors[ring];
        return std::min<uint64_t>(cursor.next - cursor.oldest, length);
    }
    size_t size() const;
    size_t oldest_slot(size_t ring) const { return memory_.cursors[ring].oldest % length; }
    // How many of its ring's rows are older than this one.
    size_t age_rank(size_t row) const {
        const size_t ring = ring_of(row), slot = row - ring * length, oldest = oldest_slot(ring);
        return slot >= oldest ? slot - oldest : slot + length - oldest;
    }
    // A stored row's number in its ring, counted from the first ever. Overwriting it changes that.
    uint64_t serial(size_t row) const {
        return memory_.cursors[ring_of(row)].oldest + age_rank(row);
    }
    size_t ring_of(size_t row) const { return count == 1 ? 0 : row / length; }
    bool holds(size_t row) const {
        return row < count * length && age_rank(row) < size(ring_of(row));
    }
    // The row after this one in its ring.
    size_t after(size_t row, size_t steps = 1) const {
        return row + steps < (ring_of(row) + 1) * length ? row + steps : row + steps - length;
    }

    bool ends(size_t row) const { return memory_.ends[row / 64] >> row % 64 & 1; }
    // Whether a stored row is the oldest that its episode has here.
    bool starts(size_t row) const { return age_rank(row) == 0 || ends(after(row, length - 1)); }
    // How many rows, at most `limit`, there are from `row` to the end of its episode.
    size_t steps_to_end(size_t row, size_t limit) const;

    // Writing takes three steps, so that a process killed in between leaves no torn row in a file:
    // `vacate` gives up the oldest rows, the caller copies, and `commit` takes the new ones in.
    // Of more rows than fit, the caller copies only the last; this returns the first one's
    // position.
    size_t vacate(size_t ring, size_t rows) {
        Cursor& cursor = memory_.cursors[ring];
        if (rows > length) {
            cursor.next += rows - length;
            cursor.oldest = cursor.next;
            rows = length;
        }
        if (size(ring) + rows > length) cursor.oldest = cursor.next + rows - length;
        return ring * length + cursor.next % length;
    }
    void set_end(size_t row, bool ends) {
        uint64_t& word = memory_.ends[row / 64];
        word = (word & ~(uint64_t(1) << row % 64)) | uint64_t(ends) << row % 64;
    }
    void commit(size_t ring, size_t first_row, size_t rows) {
        if (tree_) weigh_new_rows(ring, first_row, rows);
        memory_.cursors[ring].next += rows;
    }

    // The newest row, if there is one and its episode was still open.
    std::optional<size_t> end_episode(size_t ring);
    void clear();

    const SumTree* tree() const { return tree_ ? &*tree_ : nullptr; }
    uint64_t next_serial(size_t ring) const { return memory_.cursors[ring].next; }
    // Counts the times that all rows may have changed.
    size_t rebuilds() const { return rebuilds_; }
    // Overwrites the priorities.
    void set_priorities(const int64_t* rows, double* priorities, size_t count);
    // Call it when the memory was written from outside.
    void rebuild();

    const size_t count, length;

private:
    void weigh_new_rows(size_t ring, size_t first_row, size_t rows);

    RingMemory memory_;
    double alpha_;
    size_t rebuilds_ = 0;
    Buffer<double> nodes_;
    std::optional<SumTree> tree_;
};

}  // namespace rltools_py::rl
