#include "program/overwriting.h"

#include <algorithm>
#include <numeric>

namespace rltools_py::program {

void overwrite_dead_inputs(const Graph& graph, const Values& inputs,
                           const std::vector<Update>& updates, Values& outputs, Schedule& order) {
    std::vector<const Node*> last_reader(graph.value_count());
    bool can_any = false;
    for (const Schedule::Group& group : order.groups) {
        for (const Node* node : group.nodes) {
            for (Value input : node->inputs) last_reader[input] = node;
            can_any |= node->op->can_overwrite;
        }
    }
    if (!can_any || graph.observer) return;
    const auto count = [](const Values& values, Value value) {
        return std::count(values.begin(), values.end(), value);
    };
    std::map<Value, Value> successors;  // of the inputs that may be overwritten
    for (const Update& update : updates) successors[inputs[update.input]] = outputs[update.output];

    // The value whose memory each one has. That of an output is the caller's to give.
    Values homes(graph.value_count());
    std::iota(homes.begin(), homes.end(), 0);
    for (const Schedule::Group& group : order.groups) {
        for (const Node* node : group.nodes) {
            if (!node->op->can_overwrite) continue;
            const Value from = node->inputs[0], to = node->outputs[0], home = homes[from];
            if (last_reader[from] != node || count(node->inputs, from) > 1 ||
                count(outputs, from) || graph.type(from).is_shared())
                continue;
            if (count(inputs, home)) {
                const auto successor = successors.find(home);
                if (successor != successors.end() &&
                    (!count(outputs, to) || successor->second == to))
                    homes[to] = home;
            } else if (count(outputs, to)) {
                std::replace(homes.begin(), homes.end(), home, to);
            } else {
                homes[to] = home;
            }
        }
    }

    const auto renamed = [&](Values values) {
        for (Value& value : values) value = homes[value];
        return values;
    };
    for (Schedule::Group& group : order.groups) {
        for (const Node*& node : group.nodes) {
            const Values read = renamed(node->inputs), written = renamed(node->outputs);
            if (read == node->inputs && written == node->outputs) continue;
            Node& made = order.rewritten.emplace_back(*node);
            made.inputs = read, made.outputs = written;
            if (node->op->can_overwrite && read[0] == written[0]) {
                made.inputs.push_back(written[0]);
                made.outputs.clear();
            }
            node = &made;
        }
    }
    outputs = renamed(outputs);
}

}  // namespace rltools_py::program
