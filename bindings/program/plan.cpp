#include "program/plan.h"

#include <algorithm>
#include <set>

#include "program/schedule.h"

namespace rltools_py::program {
namespace {

// An output is written where the caller wants it, so one that has a place already is copied.
void give_outputs_their_own_values(Graph& graph, const Values& inputs, Values& outputs) {
    std::set<Value> placed(inputs.begin(), inputs.end());
    for (Value& output : outputs) {
        if (graph.address(output) || placed.count(output)) {
            output = ops::find("copy")({graph, "copy", {output}, {}})[0];
        }
        placed.insert(output);
    }
}

// A tile's values take over the memory of those that are done with, which is still in the cache.
void place_locals(const Graph& graph, const std::vector<bool>& is_local, Stage& stage) {
    std::map<Value, const Instruction*> last_use;
    for (const Instruction& instruction : stage.instructions) {
        for (const Operand& operand : instruction.operands) last_use[operand.value] = &instruction;
    }
    std::map<Value, size_t> offsets;
    std::map<size_t, std::vector<size_t>> free_by_size;
    for (const Instruction& instruction : stage.instructions) {
        for (Value output : instruction.node->outputs) {
            if (!is_local[output]) continue;
            const size_t bytes = graph.type(output).row_bytes();
            std::vector<size_t>& free = free_by_size[bytes];
            if (free.empty()) {
                free.push_back(stage.local_bytes);
                stage.local_bytes += (bytes + 3) / 4 * 4;  // so that 16 rows are whole cache lines
            }
            stage.locals.push_back({output, offsets[output] = free.back()});
            free.pop_back();
        }
        for (const Operand& operand : instruction.operands) {
            if (!is_local[operand.value] || last_use[operand.value] != &instruction) continue;
            free_by_size[graph.type(operand.value).row_bytes()].push_back(offsets[operand.value]);
            last_use[operand.value] = nullptr;
        }
    }
}

// Rows that are far wider than the products', such as all pairs of quantiles, get short tiles, so
// that they stay in the cache.
size_t rows_of_a_tile(const Graph& graph, const Stage& stage) {
    constexpr size_t LEAST_ROWS = 4, VALUE_BYTES = 20 << 10, NARROW_ROW = 512;
    size_t widest = 0, widest_product = NARROW_ROW;
    for (const Instruction& instruction : stage.instructions) {
        size_t& most = instruction.op->is_product ? widest_product : widest;
        for (const Operand& operand : instruction.operands) {
            const Type type = graph.type(operand.value);
            if (!type.is_shared()) most = std::max(most, type.row_bytes());
        }
    }
    size_t rows = TILE_ROWS;
    while (widest > 2 * widest_product && rows > LEAST_ROWS && rows * widest > VALUE_BYTES)
        rows /= 2;
    return rows;
}

// The values that are made and read within one stretch.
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

Plan::Plan(Graph given, Values given_inputs, Values given_outputs)
    : graph(std::move(given)), inputs(std::move(given_inputs)), outputs(std::move(given_outputs)) {
    give_outputs_their_own_values(graph, inputs, outputs);
    const Schedule order = schedule(graph, inputs, outputs);
    const std::vector<bool> is_local = find_locals(graph, order, outputs);
    for (size_t value = 0; value < graph.value_count(); value++) {
        addresses.push_back(graph.address(Value(value)));
    }
    for (const auto& [value, address] : order.direct_sums) addresses[value] = address;

    for (const Schedule::Group& group : order.groups) {
        Stage& stage = stages.emplace_back();
        stage.rows = group.rows;
        for (const Node* node : group.nodes) {
            Instruction instruction{node, node->op.get(), {}};
            for (const Values* values : {&node->inputs, &node->outputs}) {
                for (Value value : *values) {
                    const Type type = graph.type(value);
                    const bool moves = !type.is_shared() && !is_local[value];
                    instruction.operands.push_back({value, moves ? type.row_bytes() : 0});
                }
            }
            most_operands = std::max(most_operands, instruction.operands.size());
            stage.instructions.push_back(std::move(instruction));
            stage.work += node->op->work;

            for (Value output : node->outputs) {
                const Type type = graph.type(output);
                if (node->op->reach == ops::Reach::SUM) {
                    stage.sums.push_back({output, stage.sum_bytes});
                    stage.sum_bytes += aligned(type.row_bytes());
                    if (!addresses[output]) stage.zeroed.push_back(output);
                }
                if (is_local[output] || addresses[output] ||
                    std::count(outputs.begin(), outputs.end(), output))
                    continue;
                (type.is_shared() ? shared : whole).push_back(output);
            }
        }
        place_locals(graph, is_local, stage);
        stage.tile_rows = rows_of_a_tile(graph, stage);
    }
}

double Plan::work(const ops::Counts& counts) const {
    double total = 0;
    for (const Stage& stage : stages) {
        if (stage.is_stretch()) {
            total += stage.work * double(counts.of(stage.rows));
            continue;
        }
        for (const Instruction& instruction : stage.instructions) {
            total += instruction.op->work * double(counts.of(instruction.op->rows));
        }
    }
    return total;
}

}  // namespace rltools_py::program
