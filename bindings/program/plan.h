// A graph made ready to run: the ops that count, cut into stages, and memory for each value.
#pragma once

#include <algorithm>
#include <list>

#include "program/overwriting.h"

namespace rltools_py::program {

inline constexpr size_t TILE_ROWS = 256;
// So many rows of a value are whole cache lines. In a stage with smaller tiles, each row is.
inline constexpr size_t ALIGNED_ROWS = 16, CACHE_LINE = 64;

struct Operand {
    Value value;
    size_t stride;  // in bytes from a row to the next; 0 if every tile finds it at one address
    size_t pass_stride = 0;  // the same from one pass over a tile to the next
};

struct PlannedOp {
    const Node* node;
    const ops::Op* op;
    std::vector<Operand> operands;
    // Rows that are far wider than the products', such as all pairs of quantiles, would not stay in
    // the cache. A run of ops on those takes a tile in passes of a few rows. Its first op says how
    // many ops it has, and how many rows a pass.
    size_t run_length = 1, pass_rows = TILE_ROWS;
    bool is_alias = false;  // it does not run: its output is its input's memory
};

struct Placed {
    Value value;
    size_t offset;  // in bytes
};

// Either ops that each run once, or a tiled stage: ops through which the rows go tile by tile.
struct Stage {
    size_t rows = 1;  // of a tiled stage; 1 for the other kind
    std::vector<PlannedOp> ops;
    size_t tile_rows = TILE_ROWS;
    double work = 0;  // a tiled stage's, for a row

    // Values that live within one tile. The offsets and the size are for one row of it.
    std::vector<Placed> locals;
    size_t local_bytes = 0;
    // What its ops add to, with each one's offset in a shard, and those of them that start at 0.
    std::vector<Placed> sums;
    size_t sum_bytes = 0;
    Values zeroed;

    bool is_tiled() const { return rows != 1; }
    // The rows that a tile of that many has memory for.
    size_t room_for(size_t count) const {
        const size_t unit = std::min(tile_rows, ALIGNED_ROWS);
        return (count + unit - 1) & ~(unit - 1);
    }
};

class Plan {
public:
    // A call gives the addresses of the inputs, and of the outputs to fill. Any value can be an
    // input; the ops that would have made it are then left out.
    // If an output of the `updates` has become its input, a call gives one address for both.
    Plan(Graph graph, Values inputs, Values outputs, const std::vector<Update>& updates = {});
    Plan(const Plan&) = delete;

    double work(const ops::Counts& counts) const;
    // How many of the pool's threads may run it at once, each with its own executor.
    size_t most_threads() const;

    Graph graph;
    Values inputs, outputs;
    // The first stage has the ops that depend on no input, such as the packing of weights.
    std::vector<Stage> stages;
    std::vector<char*> addresses;  // of the values whose address is fixed; null for the others
    Values shared, whole;          // values of one row, and of more, that outlive a tile
    size_t most_operands = 0;
    bool names_rows = false;  // an error in a tiled stage becomes a RowError

private:
    std::list<Node> rewritten_;
    std::vector<std::shared_ptr<const ops::Op>> observed_;
};

}  // namespace rltools_py::program
