#include "program/executor.h"

#include <algorithm>

#include "core/pool.h"

namespace rltools_py::program {
namespace {

// Each shard costs a pass over the sums, so wide networks get fewer. Their products are split.
constexpr size_t MOST_SHARDS = 16, MOST_SHARD_BYTES = 4 << 20;
// A tile of this much work has products that are worth splitting between threads.
constexpr double HEAVY_TILE = 1e7;

size_t most_shards(const Stage& stage, size_t rows) {
    if (stage.sums.empty()) return pool::MAX_THREADS;
    // The gradient of a large table, of which few rows are used, is worth no pass over it.
    const double worth = stage.work * double(rows) / (MOVE * double(stage.sum_bytes));
    return size_t(
        std::min<double>(std::min(MOST_SHARDS, MOST_SHARD_BYTES / stage.sum_bytes), worth));
}

// Runs an op that has failed again, on one row after another.
void throw_for_first_bad_row(const Graph& graph, const PlannedOp& planned,
                             const ops::KernelCall& failed, size_t first_row) {
    std::vector<char*> operands(failed.operands, failed.operands + planned.operands.size());
    for (size_t row = 0; row < failed.rows; row++) {
        try {
            planned.op->run({1, operands.data(), failed.scratch, failed.counts, failed.progress});
        } catch (const std::logic_error& error) {
            throw ops::RowError(error.what(), first_row + row, planned.node->source_line);
        }
        for (size_t i = 0; i < operands.size(); i++) {
            const Type type = graph.type(planned.operands[i].value);
            if (!type.is_shared()) operands[i] += type.row_bytes();
        }
    }
}

}  // namespace

Executor::Executor(std::shared_ptr<const Plan> plan)
    : plan_(std::move(plan)), tilings_(plan_->stages.size()), workers_(1) {
    workers_[0].addresses = plan_->addresses;
    lay_out(plan_->graph, plan_->shared, {}, shared_,
            [&](size_t index, char* address) { set(plan_->shared[index], address); });
    for (const Stage& stage : plan_->stages)
        totals_.resize(std::max(totals_.size(), stage.sums.size()));
}

void Executor::fit(const ops::Counts& counts) {
    const bool same =
        fitted_ && counts.rows == counts_.rows && counts.sequences == counts_.sequences;
    counts_ = counts;
    if (same) return;
    fitted_ = false;
    lay_out(plan_->graph, plan_->whole, counts, whole_,
            [&](size_t index, char* address) { set(plan_->whole[index], address); });
    size_t shard_bytes = 0;
    tile_bytes_ = scratch_bytes_ = 0;
    for (size_t index = 0; index < tilings_.size(); index++) {
        const Stage& stage = plan_->stages[index];
        Tiling& tiling = tilings_[index];
        tiling.rows = counts.of(stage.rows);
        tiling.tile_rows = std::clamp<size_t>(tiling.rows, 1, stage.tile_rows);
        tiling.tiles = (tiling.rows + tiling.tile_rows - 1) / tiling.tile_rows;
        tiling.shards =
            std::max<size_t>(std::min(tiling.tiles, most_shards(stage, tiling.rows)), 1);
        shard_bytes = std::max(shard_bytes, (tiling.shards - 1) * stage.sum_bytes);
        tile_bytes_ = std::max(tile_bytes_, stage.room_for(tiling.tile_rows) * stage.local_bytes);
        for (const PlannedOp& planned : stage.ops) {
            const size_t rows = stage.is_tiled() ? tiling.tile_rows : counts.of(planned.op->rows);
            scratch_bytes_ = std::max(scratch_bytes_, planned.op->scratch_bytes(rows, counts));
        }
    }
    shards_.reserve(shard_bytes);
    reserve_workers(1);
    fitted_ = true;
}

void Executor::reserve_workers(size_t worker_count) {
    if (workers_.size() < worker_count) workers_.resize(worker_count);
    for (size_t index = 0; index < worker_count; index++) {
        Worker& worker = workers_[index];
        worker.addresses.resize(plan_->addresses.size());
        // A cache line more, so that no two threads write to one.
        worker.operands.resize(plan_->most_operands + 8);
        worker.tile.reserve(tile_bytes_);
        worker.scratch.reserve(scratch_bytes_);
    }
}

void Executor::prepare(const ops::Counts& counts, Progress& progress) {
    fit(counts);
    run_stage(0, progress);
}

void Executor::bind(const Values& values, const Addresses& addresses) {
    if (addresses.count < values.size()) throw std::logic_error("a program lacks an address");
    for (size_t i = 0; i < values.size(); i++) set(values[i], addresses.items[i]);
}

void Executor::run(const Addresses& inputs, const Addresses& outputs, const ops::Counts& counts,
                   Progress& progress) {
    bind(plan_->outputs, outputs);  // one that depends on no input is written by the first stage
    prepare(counts, progress);
    run_prepared(inputs, outputs, counts, progress);
}

void Executor::run_prepared(const Addresses& inputs, const Addresses& outputs,
                            const ops::Counts& counts, Progress& progress) {
    fit(counts);
    bind(plan_->inputs, inputs);
    bind(plan_->outputs, outputs);
    for (size_t index = 1; index < tilings_.size(); index++) run_stage(index, progress);
}

void Executor::run_stage(size_t index, Progress& progress) {
    const Stage& stage = plan_->stages[index];
    Worker& worker = workers_[0];
    for (Value sum : stage.zeroed)
        std::memset(worker.addresses[sum], 0, plan_->graph.type(sum).row_bytes());
    if (stage.is_tiled()) return run_tiles(stage, tilings_[index], progress);
    for (const PlannedOp& planned : stage.ops) {
        if (planned.is_alias) {
            set(planned.operands[1].value, worker.addresses[planned.operands[0].value]);
            continue;
        }
        char** operand = worker.operands.data();
        for (const Operand& each : planned.operands) *operand++ = worker.addresses[each.value];
        planned.op->run({counts_.of(planned.op->rows), worker.operands.data(),
                         worker.scratch.data(), counts_, progress});
    }
}

void Executor::run_tile(Worker& worker, const Stage& stage, const Tiling& tiling, size_t tile) {
    char** addresses = worker.addresses.data();
    const size_t first = tile * tiling.tile_rows, room = stage.room_for(tiling.tile_rows);
    for (const Placed& local : stage.locals)
        addresses[local.value] = worker.tile.data() + room * local.offset;
    if (tiling.shards > 1 && !stage.sums.empty()) {
        // The first shard is the sums themselves.
        const size_t shard = tile % tiling.shards;
        char* own = shard ? shards_.data() + (shard - 1) * stage.sum_bytes : nullptr;
        if (own && tile == shard) std::memset(own, 0, stage.sum_bytes);
        for (size_t i = 0; i < stage.sums.size(); i++) {
            addresses[stage.sums[i].value] = own ? own + stage.sums[i].offset : totals_[i];
        }
    }
    Unstoppable unstoppable;
    ops::KernelCall call{0, worker.operands.data(), worker.scratch.data(), counts_, unstoppable};
    const size_t rows = std::min(tiling.tile_rows, tiling.rows - first);
    const auto run_op = [&](const PlannedOp& planned, size_t done,
                            size_t count) __attribute__((always_inline)) {
        char** operand = worker.operands.data();
        for (const Operand& each : planned.operands)
            *operand++ = addresses[each.value] + first * each.stride + done * each.pass_stride;
        call.rows = count;
        try {
            planned.op->run(call);
        } catch (const std::logic_error&) {
            if (plan_->names_rows)
                throw_for_first_bad_row(plan_->graph, planned, call, first + done);
            throw;
        }
    };
    const PlannedOp *run = stage.ops.data(), *end = run + stage.ops.size();
    for (; run != end; run += run->run_length) {
        if (run->run_length == 1 && run->pass_rows >= rows) {  // most ops, and on few rows it shows
            run_op(*run, 0, rows);
            continue;
        }
        for (size_t done = 0; done < rows; done += run->pass_rows) {
            for (const PlannedOp* next = run; next != run + run->run_length; next++)
                run_op(*next, done, std::min(run->pass_rows, rows - done));
        }
    }
}

void Executor::run_tiles(const Stage& stage, const Tiling& tiling, Progress& progress) {
    if (tiling.tiles == 0) return;
    if (tiling.tiles == 1) return run_tile(workers_[0], stage, tiling, 0);

    const double tile_work = stage.work * double(tiling.tile_rows);
    size_t parts = pool::parts_for(tiling.shards, tile_work * double(tiling.tiles));
    if (parts < pool::free_threads() && tile_work > HEAVY_TILE) parts = 1;
    reserve_workers(parts);
    for (size_t i = 0; i < stage.sums.size(); i++)
        totals_[i] = workers_[0].addresses[stage.sums[i].value];
    for (size_t part = 1; part < parts; part++) workers_[part].addresses = workers_[0].addresses;

    // The threads meet between rounds, so that the caller can stop them.
    const size_t each = size_t(Progress::CHECK_EVERY / (tile_work + 1)) + 1;
    const size_t round =
        parts == 1 ? each : (each * parts * 16 + tiling.shards - 1) / tiling.shards * tiling.shards;
    for (size_t done = 0; done < tiling.tiles; done += round) {
        if (done) progress.advance(tile_work * double(round));
        const size_t end = std::min(done + round, tiling.tiles);
        const auto job = [&](size_t part, size_t first_shard, size_t end_shard) {
            try {
                for (size_t tile = done; tile < end; tile++) {
                    const size_t shard = tile % tiling.shards;
                    if (shard >= first_shard && shard < end_shard)
                        run_tile(workers_[part], stage, tiling, tile);
                }
            } catch (...) {
                workers_[part].error = std::current_exception();
            }
        };
        pool::spread(parts, tiling.shards, job);
        for (size_t i = 0; i < stage.sums.size(); i++) set(stage.sums[i].value, totals_[i]);
        std::exception_ptr error;
        for (size_t part = parts; part-- > 0;) {
            if (workers_[part].error) error = std::exchange(workers_[part].error, nullptr);
        }
        if (error) std::rethrow_exception(error);
    }
    if (!stage.sums.empty()) add_up_shards(stage, tiling);
}

void Executor::add_up_shards(const Stage& stage, const Tiling& tiling) {
    constexpr size_t SLICES = 64;  // of each sum, which is what threads share here
    const double work = double(tiling.shards - 1) * double(stage.sum_bytes);
    pool::spread(pool::parts_for(SLICES, work), SLICES, [&](size_t, size_t from, size_t to) {
        for (size_t i = 0; i < stage.sums.size(); i++) {
            const Type type = plan_->graph.type(stage.sums[i].value);
            const size_t first = type.width * from / SLICES,
                         count = type.width * to / SLICES - first;
            const size_t at = first * item_bytes(type.dtype);
            for (size_t shard = 1; shard < tiling.shards; shard++) {
                const char* part =
                    shards_.data() + (shard - 1) * stage.sum_bytes + stage.sums[i].offset;
                add_to(type.dtype, totals_[i] + at, part + at, count);
            }
        }
    });
}

}  // namespace rltools_py::program
