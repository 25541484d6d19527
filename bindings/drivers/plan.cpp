#include "drivers/plan.h"

#include <algorithm>

#include "kernels/gru.h"

namespace rltools_py::drivers {

Plan::Plan(std::vector<Node> list) : nodes(std::move(list)) {
    for (size_t i = 0; i < nodes.size(); i = nodes[i].end) last = i;
    inputs = nodes.at(0).inputs;
    outputs = nodes[last].outputs;
    for (size_t i = 0; i < nodes.size(); i++) {
        Node& node = nodes[i];
        node.offset = parameters;
        node.tape_width = node.outputs * (keeps_pre_activations(node.activation) ? 2 : 1);
        trained_layers += node.has_parameters();
        widest = std::max({widest, node.inputs, node.outputs});
        if (node.kind == Kind::DENSE) parameters += (node.inputs + 1) * node.outputs;
        if (node.kind == Kind::GRU) {
            parameters += (node.inputs + node.outputs + 2) * 3 * node.outputs;
            node.tape_width *= kernels::Gru<float>::TAPE_WIDTH;
            node.state_offset = state_size;
            state_size += node.outputs;
        }
        // A parallel layer also keeps each branch's inputs. A branch's first layer reads what it
        // reads.
        for (size_t child = i + 1; child < node.end; child = nodes[child].end) {
            if (nodes[child].previous == node.previous) node.tape_width += nodes[child].inputs;
        }
    }
    for (Node& node : nodes) {
        if (node.kind != Kind::STANDARDIZE) continue;
        node.offset = parameters + constants;
        constants += 2 * node.inputs + 1;
    }
}

}  // namespace rltools_py::drivers
