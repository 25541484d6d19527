#include "program/plan.h"

#include <algorithm>
#include <set>

#include "program/observer.h"

namespace rltools_py::program {
namespace {

// An output is written where the caller wants it, so one that has an address already is copied.
void give_outputs_their_own_values(Graph& graph, const Values& inputs, Values& outputs) {
    std::set<Value> placed(inputs.begin(), inputs.end());
    for (Value& output : outputs) {
        if (graph.address(output) || placed.count(output)) {
            output = ops::find("copy")({graph, "copy", {output}, {}})[0];
        }
        placed.insert(output);
    }
}

size_t widest_row(const Graph& graph, const PlannedOp& planned) {
    size_t widest = 0;
    for (const Operand& operand : planned.operands) {
        const Type type = graph.type(operand.value);
        if (planned.op->touches_few && operand.value == planned.operands[0].value) continue;
        if (!type.is_shared()) widest = std::max(widest, type.row_bytes());
    }
    return widest;
}

// Marks a tiled stage's runs on wide rows. Returns the values that live within one pass.
std::set<Value> find_passes(const Graph& graph, const std::vector<bool>& is_local, Stage& stage) {
    constexpr size_t NARROW_ROW = 1 << 10,
                     PASS_BYTES = 5 << 10;  // of a value; a few fit the L1 cache
    std::vector<PlannedOp>& ops = stage.ops;
    size_t narrow = NARROW_ROW;
    std::map<Value, size_t> last_use;
    for (size_t i = 0; i < ops.size(); i++) {
        if (ops[i].op->is_product) narrow = std::max(narrow, 2 * widest_row(graph, ops[i]));
        for (const Operand& operand : ops[i].operands) last_use[operand.value] = i;
    }
    std::set<Value> within_a_pass;
    for (size_t first = 0; first < ops.size(); first += ops[first].run_length) {
        if (widest_row(graph, ops[first]) <= narrow) continue;
        size_t end = first, widest = 0;
        for (size_t i = first; i < ops.size() && !ops[i].op->is_product; i++) {
            widest = std::max(widest, widest_row(graph, ops[i]));
            if (widest_row(graph, ops[i]) > narrow) end = i + 1;
        }
        ops[first].run_length = end - first;
        ops[first].pass_rows = std::max<size_t>(PASS_BYTES / widest, 1);
        for (size_t i = first; i < end; i++) {
            for (Value output : ops[i].node->outputs) {
                if (is_local[output] && last_use[output] < end) within_a_pass.insert(output);
            }
            for (Operand& operand : ops[i].operands) {
                const Type type = graph.type(operand.value);
                const bool stays = type.is_shared() || within_a_pass.count(operand.value);
                operand.pass_stride = stays ? 0 : type.row_bytes();
            }
        }
    }
    return within_a_pass;
}

// A tile's values take over the memory of those that are done with, which is still in the cache.
void place_locals(const Graph& graph, const std::vector<bool>& is_local, size_t alignment,
                  Stage& stage) {
    stage.locals.clear();
    stage.local_bytes = 0;
    std::map<Value, const PlannedOp*> last_use;
    for (const PlannedOp& planned : stage.ops) {
        for (const Operand& operand : planned.operands) last_use[operand.value] = &planned;
    }
    std::map<Value, size_t> offsets;
    const std::set<Value> within_a_pass = find_passes(graph, is_local, stage);
    std::map<std::pair<size_t, bool>, std::vector<size_t>> free_lists;
    const auto free_for = [&](Value value) -> std::vector<size_t>& {
        return free_lists[{graph.type(value).row_bytes(), within_a_pass.count(value)}];
    };
    for (const PlannedOp& planned : stage.ops) {
        for (Value output : planned.node->outputs) {
            if (!is_local[output]) continue;
            const size_t bytes = graph.type(output).row_bytes();
            std::vector<size_t>& free = free_for(output);
            if (free.empty()) {
                free.push_back(stage.local_bytes);
                stage.local_bytes += (bytes + alignment - 1) / alignment * alignment;
            }
            stage.locals.push_back({output, offsets[output] = free.back()});
            free.pop_back();
        }
        for (const Operand& operand : planned.operands) {
            if (!is_local[operand.value] || last_use[operand.value] != &planned) continue;
            free_for(operand.value).push_back(offsets[operand.value]);
            last_use[operand.value] = nullptr;
        }
    }
}

// Wide rows, such as images and sequences, get smaller tiles.
size_t tile_rows_for(const Graph& graph, const Stage& stage) {
    // Under FEW_ROWS, the products of plain rows wait for their weights.
    constexpr size_t MOST_BYTES = 32 << 20, FEW_ROWS = 32;
    // A tile should fit the cache, as long as it multiplies by each weight that many times.
    constexpr size_t CACHED_BYTES = 1 << 20, LEAST_USES = 512;
    double work = 0, weights = 0;
    for (const PlannedOp& planned : stage.ops) {
        if (!planned.op->is_product) continue;
        size_t largest = 0;
        for (const Operand& operand : planned.operands) {
            const Type type = graph.type(operand.value);
            if (type.is_shared()) largest = std::max(largest, type.width);
        }
        work += planned.op->work;
        weights += double(largest);
    }
    size_t rows = TILE_ROWS;
    while (rows > FEW_ROWS && rows * stage.local_bytes > MOST_BYTES) rows /= 2;
    while (rows > 1 && rows * stage.local_bytes > CACHED_BYTES &&
           double(rows / 2) * work > LEAST_USES * weights)
        rows /= 2;
    return rows;
}

// The values that are made and read within one tiled stage.
std::vector<bool> find_locals(const Graph& graph, const Schedule& order, const Values& outputs) {
    std::vector<bool> is_local(graph.value_count());
    std::vector<const Schedule::Group*> made_in(graph.value_count());
    for (const Schedule::Group& group : order.groups) {
        for (const Node* node : group.nodes) {
            for (Value input : node->inputs) {
                if (made_in[input] != &group) is_local[input] = false;
            }
            for (Value output : node->outputs) {
                made_in[output] = &group;
                is_local[output] = !graph.type(output).is_shared() && group.rows != 1;
            }
        }
    }
    for (Value output : outputs) is_local[output] = false;
    return is_local;
}

}  // namespace

Plan::Plan(Graph given, Values given_inputs, Values given_outputs,
           const std::vector<Update>& updates)
    : graph(std::move(given)), inputs(std::move(given_inputs)), outputs(std::move(given_outputs)) {
    give_outputs_their_own_values(graph, inputs, outputs);
    Schedule order = schedule(graph, inputs, outputs);
    overwrite_dead_inputs(graph, inputs, updates, outputs, order);
    rewritten_.swap(order.rewritten);
    const auto is_output = [&](Value value) {
        return std::count(outputs.begin(), outputs.end(), value) > 0;
    };
    const std::vector<bool> is_local = find_locals(graph, order, outputs);
    for (size_t value = 0; value < graph.value_count(); value++) {
        addresses.push_back(graph.address(Value(value)));
    }
    for (const auto& [value, address] : order.direct_sums) addresses[value] = address;

    for (const Schedule::Group& group : order.groups) {
        Stage& stage = stages.emplace_back();
        stage.rows = group.rows;
        for (const Node* node : group.nodes) {
            PlannedOp planned{node, node->op.get(), {}};
            if (graph.observer)
                planned.op = observed_.emplace_back(graph.observer->observed(graph, *node)).get();
            for (const Values* values : {&node->inputs, &node->outputs}) {
                for (Value value : *values) {
                    const Type type = graph.type(value);
                    const bool moves = !type.is_shared() && !is_local[value];
                    planned.operands.push_back({value, moves ? type.row_bytes() : 0});
                }
            }
            most_operands = std::max(most_operands, planned.operands.size());
            // Fixed memory may change before the reshaped value is read.
            planned.is_alias = node->name == "reshape" && !addresses[node->inputs[0]] &&
                               !is_output(node->outputs[0]) && !graph.observer;
            stage.ops.push_back(planned);
            if (planned.is_alias) continue;
            stage.work += node->op->work;

            for (Value output : node->outputs) {
                const Type type = graph.type(output);
                if (node->op->reach == ops::Reach::SUM) {
                    stage.sums.push_back({output, stage.sum_bytes});
                    stage.sum_bytes += aligned(type.row_bytes());
                    if (!addresses[output]) stage.zeroed.push_back(output);
                }
                if (is_local[output] || addresses[output] || is_output(output)) continue;
                (type.is_shared() ? shared : whole).push_back(output);
            }
        }
        if (!stage.is_tiled()) continue;
        place_locals(graph, is_local, CACHE_LINE / ALIGNED_ROWS, stage);
        stage.tile_rows = tile_rows_for(graph, stage);
        if (stage.tile_rows < ALIGNED_ROWS) place_locals(graph, is_local, CACHE_LINE, stage);
    }
}

size_t Plan::most_threads() const {
    size_t most = SIZE_MAX;
    for (const Stage& stage : stages) {
        for (const PlannedOp& planned : stage.ops)
            most = std::min(most, planned.op->most_threads());
    }
    return most;
}

double Plan::work(const ops::Counts& counts) const {
    double total = 0;
    for (const Stage& stage : stages) {
        if (stage.is_tiled()) {
            total += stage.work * double(counts.of(stage.rows));
            continue;
        }
        for (const PlannedOp& planned : stage.ops) {
            total += planned.op->work * double(counts.of(planned.op->rows));
        }
    }
    return total;
}

}  // namespace rltools_py::program
