#include "program/schedule.h"

#include <algorithm>

#include "ops/fusion.h"

namespace rltools_py::program {
namespace {

using ops::Effect;
using ops::Reach;
using Nodes = std::vector<const Node*>;

bool is_tiled(const Node& node) {
    return node.op->rows != 1 && node.op->reach != Reach::ALL;
}

// The nodes with effects, and those that these or the outputs need.
Nodes needed_nodes(const Graph& graph, const Values& inputs, const Values& outputs) {
    std::vector<bool> given(graph.value_count()), needed(graph.value_count());
    for (Value input : inputs) given.at(input) = true;
    const auto need = [&](Value value) {
        if (!given[value] && !graph.address(value) && !graph.producer(value)) {
            throw std::invalid_argument("A program reads a value that is not among its inputs.");
        }
        needed[value] = !given[value];
    };
    std::for_each(outputs.begin(), outputs.end(), need);
    Nodes nodes;
    for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
        const auto is_needed = [&](Value value) { return bool(needed[value]); };
        if (!graph.must_run(*node) &&
            std::none_of(node->outputs.begin(), node->outputs.end(), is_needed))
            continue;
        nodes.push_back(&*node);
        std::for_each(node->inputs.begin(), node->inputs.end(), need);
    }
    std::reverse(nodes.begin(), nodes.end());
    return nodes;
}

std::vector<size_t> count_readers(const Graph& graph, const Values& outputs, const Nodes& nodes) {
    std::vector<size_t> readers(graph.value_count());
    for (Value output : outputs) readers[output]++;
    for (const Node* node : nodes) {
        for (Value input : node->inputs) readers[input]++;
    }
    return readers;
}

// Of the ops that can, has each give only the outputs that are read.
void drop_unread_outputs(const std::vector<size_t>& readers, Nodes& nodes,
                         std::list<Node>& rewritten) {
    for (const Node*& node : nodes) {
        if (node->outputs.size() < 2) continue;
        std::vector<bool> is_read;
        Values read;
        for (Value output : node->outputs) {
            is_read.push_back(readers[output] > 0);
            if (is_read.back()) read.push_back(output);
        }
        if (const auto smaller = node->op->with_only(is_read)) {
            Node& made = rewritten.emplace_back(*node);
            made.op = smaller, made.outputs = read;
            node = &made;
        }
    }
}

// Removes each accumulation of a sum that nothing else reads, with no other effect in between.
std::map<Value, char*> fold_accumulations(const std::vector<size_t>& readers, Nodes& nodes) {
    std::map<Value, char*> direct;
    Values recent_sums;
    Nodes kept;
    for (const Node* node : nodes) {
        if (const auto* accumulate = dynamic_cast<const Accumulate*>(node->op.get())) {
            const Value value = node->inputs[0];
            if (readers[value] == 1 && std::count(recent_sums.begin(), recent_sums.end(), value)) {
                direct[value] = accumulate->address;
                continue;
            }
        } else if (node->op->effect != Effect::NONE) {
            recent_sums.clear();
        } else if (node->op->reach == Reach::SUM) {
            recent_sums.push_back(node->outputs[0]);
        }
        kept.push_back(node);
    }
    nodes = kept;
    return direct;
}

// Removes and returns the ops on fixed memory alone that come before anything writes to it.
Nodes take_preparation(const Graph& graph, Nodes& nodes) {
    std::vector<bool> fixed(graph.value_count());
    for (size_t value = 0; value < fixed.size(); value++)
        fixed[value] = graph.address(Value(value));
    Nodes preparation, rest;
    bool written = false;
    for (const Node* node : nodes) {
        const ops::Op& op = *node->op;
        written |= op.effect == Effect::WRITES;
        const auto is_fixed = [&](Value value) { return bool(fixed[value]); };
        const bool prepares = !written && op.effect == Effect::NONE && op.rows == 1 &&
                              op.reach == Reach::ROW &&
                              std::all_of(node->inputs.begin(), node->inputs.end(), is_fixed);
        for (Value output : node->outputs) fixed[output] = prepares;
        (prepares ? preparation : rest).push_back(node);
    }
    nodes = rest;
    return preparation;
}

// How many stages before the end each node runs. Tiled stages have the odd depths. Every op runs as
// late as it can, which puts a network's forward pass in one tiled stage with its backward pass.
std::vector<size_t> depths_of(const Graph& graph, const Nodes& nodes,
                              const std::map<Value, char*>& direct_sums) {
    std::vector<size_t> depths(nodes.size()), deepest_reader(graph.value_count());
    std::vector<bool> is_read(graph.value_count());
    size_t deepest = 0, deepest_effect = 0, next_effect = 0, next_write = 0;
    for (size_t index = nodes.size(); index-- > 0;) {
        const Node& node = *nodes[index];
        const ops::Op& op = *node.op;
        const bool tiled = is_tiled(node);
        const bool is_direct = op.reach == Reach::SUM && direct_sums.count(node.outputs[0]);
        size_t depth = next_write;
        for (Value output : node.outputs) {
            // A sum is complete only after its tiled stage.
            const bool waits = tiled && op.reach == Reach::SUM && is_read[output];
            depth = std::max(depth, deepest_reader[output] + (waits ? 1 : 0));
        }
        if (is_direct) depth = std::max(depth, next_effect);
        if (op.effect != Effect::NONE) depth = std::max(depth, deepest_effect);
        if (op.effect == Effect::WRITES) depth = std::max(depth, deepest);
        if ((depth % 2 == 1) != tiled) depth++;

        depths[index] = depth;
        deepest = std::max(deepest, depth);
        if (is_direct || op.effect != Effect::NONE)
            deepest_effect = std::max(deepest_effect, depth);
        if (op.effect != Effect::NONE) next_effect = depth;
        if (op.effect == Effect::WRITES) next_write = depth;
        for (Value input : node.inputs) {
            deepest_reader[input] = std::max(deepest_reader[input], depth);
            is_read[input] = true;
        }
    }
    return depths;
}

// Replaces each run of elementwise ops of one size by a node of `fused`.
Nodes fuse_runs(const Graph& graph, const std::vector<size_t>& readers, const Nodes& nodes,
                std::list<Node>& fused) {
    Nodes result;
    for (auto first = nodes.begin(), end = first; first != nodes.end(); first = end) {
        const auto joins = [&](const Node& node) {
            return ops::can_fuse(node) && node.op->outputs[0] == (*first)->op->outputs[0];
        };
        while (end != nodes.end() && size_t(end - first) < ops::MOST_FUSED && joins(**end)) end++;
        if (end - first < 2) {
            result.push_back(*first);
            end = first + 1;
            continue;
        }
        const Nodes run(first, end);
        std::map<Value, size_t> inner_readers;
        for (const Node* node : run) {
            for (Value input : node->inputs) inner_readers[input]++;
        }
        Values kept;
        for (const Node* node : run) {
            const Value made = node->outputs[0];
            if (readers[made] > inner_readers[made]) kept.push_back(made);
        }
        result.push_back(&fused.emplace_back(ops::fuse(graph, run, kept)));
    }
    return result;
}

}  // namespace

Schedule schedule(const Graph& graph, const Values& inputs, const Values& outputs) {
    Nodes nodes = needed_nodes(graph, inputs, outputs);
    Schedule result;
    const std::vector<size_t> readers = count_readers(graph, outputs, nodes);
    drop_unread_outputs(readers, nodes, result.rewritten);
    result.direct_sums = fold_accumulations(readers, nodes);
    result.groups.push_back({1, take_preparation(graph, nodes)});
    const std::vector<size_t> depths = depths_of(graph, nodes, result.direct_sums);

    // Tiled stages of one depth differ in their rows, and so do not read each other's values.
    std::map<std::pair<size_t, size_t>, Nodes, std::greater<>> by_depth_and_rows;
    for (size_t i = 0; i < nodes.size(); i++) {
        by_depth_and_rows[{depths[i], is_tiled(*nodes[i]) ? nodes[i]->op->rows : 1}].push_back(
            nodes[i]);
    }
    for (const auto& [key, group] : by_depth_and_rows) {
        result.groups.push_back(
            {key.second, graph.fuses ? fuse_runs(graph, readers, group, result.rewritten) : group});
    }
    return result;
}

}  // namespace rltools_py::program
