// Runs a plan on the CPU, and owns the memory that this takes. It allocates only when the sizes
// or the number of threads change. One thread at a time may use it.
#pragma once

#include <exception>

#include "program/plan.h"

namespace rltools_py::program {

// A list of addresses, as an argument. It does not own the list.
struct Addresses {
    Addresses(const void* const* items, size_t count) : items(items), count(count) {}
    Addresses(const std::initializer_list<const void*>& list)
        : Addresses(std::data(list), list.size()) {}
    Addresses(const std::vector<void*>& list) : Addresses(list.data(), list.size()) {}

    const void* const* items;
    size_t count;
};

class Executor {
public:
    explicit Executor(std::shared_ptr<const Plan> plan);

    Executor(Executor&&) noexcept = default;
    Executor& operator=(Executor&&) noexcept = default;

    const Plan& plan() const { return *plan_; }

    // `inputs` and `outputs` are in the plan's order, and may be longer than its lists. No output
    // may overlap an input, unless the plan has made them one value.
    void run(const Addresses& inputs, const Addresses& outputs, const ops::Counts& counts,
             Progress& progress);

    // The two halves of `run`. While the weights stay, the first need not be repeated.
    void prepare(const ops::Counts& counts, Progress& progress);
    void run_prepared(const Addresses& inputs, const Addresses& outputs, const ops::Counts& counts,
                      Progress& progress);

private:
    // What one thread works with.
    struct alignas(64) Worker {
        std::vector<char*> addresses, operands;  // of every value, and of one op's
        Buffer<char> tile, scratch;
        std::exception_ptr error;
    };
    // How a stage is cut into tiles at the present sizes. Tile t adds to the sums of shard t %
    // shards, and the shards are added up in order, so it does not matter which thread had which.
    struct Tiling {
        size_t rows, tile_rows, tiles, shards;
    };

    void set(Value value, const void* address) {
        workers_[0].addresses[value] = static_cast<char*>(const_cast<void*>(address));
    }
    void bind(const Values& values, const Addresses& addresses);
    void fit(const ops::Counts& counts);
    void reserve_workers(size_t worker_count);
    void run_stage(size_t index, Progress& progress);
    void run_tiles(const Stage& stage, const Tiling& tiling, Progress& progress);
    void run_tile(Worker& worker, const Stage& stage, const Tiling& tiling, size_t tile);
    void add_up_shards(const Stage& stage, const Tiling& tiling);

    std::shared_ptr<const Plan> plan_;
    ops::Counts counts_;
    bool fitted_ = false;
    std::vector<Tiling> tilings_;
    std::vector<Worker> workers_;
    std::vector<char*> totals_;  // where the present tiled stage's sums belong
    Buffer<char> shared_, whole_, shards_;
    size_t tile_bytes_ = 0, scratch_bytes_ = 0;
};

// Lays values of those types end to end in `memory`; calls place(index, address) for each.
template <class Place>
void lay_out(const Graph& graph, const Values& values, const ops::Counts& counts,
             Buffer<char>& memory, Place place) {
    const auto bytes = [&](Value value) {
        const Type type = graph.type(value);
        return aligned(checked_product(counts.of(type.rows), type.row_bytes()));
    };
    size_t size = 0;
    for (Value value : values) size += bytes(value);
    memory.reserve(size);
    char* next = memory.data();
    for (size_t index = 0; index < values.size(); index++) {
        place(index, next);
        next += bytes(values[index]);
    }
}

}  // namespace rltools_py::program
