#include "program/gradient.h"

#include <algorithm>

#include "ops/view.h"

namespace rltools_py::program {
namespace {

// A gradient is kept unbroadcast for as long as it can be: that of a mean is then one number.
class Backpropagation {
public:
    Backpropagation(Graph& graph, const Values& targets)
        : graph_(graph), learns_(graph.value_count()), terms_(graph.value_count()) {
        for (Value target : targets) learns_.at(target) = true;
        for (const Node& node : graph.nodes()) {
            const auto learns = [&](Value input) { return bool(learns_[input]); };
            if (node.op->is_constant ||
                std::none_of(node.inputs.begin(), node.inputs.end(), learns))
                continue;
            for (Value output : node.outputs) learns_[output] = true;
        }
    }

    void add(Value value, Value gradient) {
        if (!learns_.at(value)) return;
        Values& terms = terms_[value];
        const Node* producer = graph_.producer(gradient);
        const bool waits = producer && producer->name == "unview";  // for others to join it with
        terms.push_back(gradient);
        if (!waits) sum(value);
    }

    Value sum(Value value) {
        Values& terms = terms_[value];
        if (terms.empty()) return NONE;
        const Values joined = ops::join_unviews(graph_, terms);
        terms = {joined[0]};
        for (size_t i = 1; i < joined.size(); i++)
            terms = graph_.apply("add", {terms[0], joined[i]});
        return terms[0];
    }

    Value whole(Value value) {
        const Value gradient = sum(value);
        return gradient == NONE ? NONE : graph_.broadcast(gradient, graph_.type(value));
    }

    bool reaches(const Node& node) const {
        const auto reached = [&](Value output) { return !terms_[output].empty(); };
        const auto learns = [&](Value input) { return bool(learns_[input]); };
        return !node.op->is_constant &&
               std::any_of(node.inputs.begin(), node.inputs.end(), learns) &&
               std::any_of(node.outputs.begin(), node.outputs.end(), reached);
    }

    // It takes a copy, since emitting moves the nodes.
    void step(const Node node) {
        const bool lazy = node.op->broadcasts_gradient;
        ops::Backward backward{graph_, node, {}, {}, Values(node.inputs.size(), NONE), false};
        for (Value output : node.outputs)
            backward.d_outputs.push_back(lazy ? sum(output) : whole(output));
        for (Value input : node.inputs) backward.wanted.push_back(learns_[input]);
        node.op->gradient(backward);
        for (size_t i = 0; i < node.inputs.size(); i++) {
            const Value gradient = backward.d_inputs[i];
            if (gradient == NONE) continue;
            const Type input = graph_.type(node.inputs[i]), output = node.op->outputs[0];
            const bool spread = input.is_scalar() || (input.is_shared() && !output.is_shared());
            add(node.inputs[i], lazy && spread ? total(gradient, input, output) : gradient);
        }
    }

private:
    // For a scalar that went into every number of an output, or a row that went into every row.
    Value total(Value gradient, const Type& input, const Type& output) {
        Values all{graph_.broadcast(gradient, output)};
        if (input.is_scalar())
            all = graph_.apply("sum", all, {{"length", output.width}, {"inner", 1}});
        return graph_.apply("sum_rows", all)[0];
    }

    Graph& graph_;
    std::vector<bool> learns_;
    std::vector<Values> terms_;  // of each value's gradient
};

}  // namespace

Values gradient(Graph& graph, const Values& results, const Values& seeds, const Values& targets,
                const Values& outdated) {
    Backpropagation pass(graph, targets);
    const size_t count = graph.nodes().size();
    for (size_t i = 0; i < results.size(); i++) pass.add(results[i], seeds.at(i));
    for (size_t index = count; index-- > 0;) {
        const Node& node = graph.nodes()[index];
        if (!pass.reaches(node)) continue;
        if (std::find_first_of(node.inputs.begin(), node.inputs.end(), outdated.begin(),
                               outdated.end()) != node.inputs.end()) {
            throw std::invalid_argument(
                "the gradient goes through weights that have since changed. Work out the loss "
                "again after that step or copy");
        }
        pass.step(node);
    }
    Values gradients;
    for (Value target : targets) gradients.push_back(pass.whole(target));
    return gradients;
}

}  // namespace rltools_py::program
