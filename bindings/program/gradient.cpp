#include "program/gradient.h"

#include <algorithm>

#include "ops/view.h"

namespace rltools_py::program {
namespace {

// A gradient is kept unbroadcast for as long as it can be: that of a mean is then one number.
class Backpropagation {
public:
    Backpropagation(Graph& graph, const Values& targets, const GradientOptions& options)
        : graph_(graph),
          options_(options),
          learns_(dependents(graph, targets, options.stops)),
          terms_(graph.value_count()),
          source_line_(graph.source_line) {}
    Backpropagation(const Backpropagation&) = delete;
    ~Backpropagation() {
        graph_.source_line = source_line_;
        graph_.gradient_of.clear();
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
        const auto reached = [&](Value output) {
            return !terms_[output].empty() &&
                   !std::count(options_.stops.begin(), options_.stops.end(), output);
        };
        const auto learns = [&](Value input) { return bool(learns_[input]); };
        return !node.op->is_constant &&
               std::any_of(node.inputs.begin(), node.inputs.end(), learns) &&
               std::any_of(node.outputs.begin(), node.outputs.end(), reached);
    }

    // It takes a copy, since emitting moves the nodes.
    void step(const Node node) {
        const bool lazy = node.op->broadcasts_gradient;
        graph_.source_line = node.source_line.empty() ? source_line_ : node.source_line;
        graph_.gradient_of = node.gradient_of.empty() ? node.name : node.gradient_of;
        ops::Backward backward{
            graph_, node, {}, {}, Values(node.inputs.size(), NONE), options_.is_differentiable};
        for (Value output : node.outputs)
            backward.d_outputs.push_back(lazy ? sum(output) : whole(output));
        for (Value input : node.inputs) backward.wanted.push_back(learns_[input]);
        node.op->gradient(backward);
        const auto is_given = [](Value gradient) { return gradient != NONE; };
        if (std::any_of(backward.d_inputs.begin(), backward.d_inputs.end(), is_given))
            require_current_inputs(node);
        for (size_t i = 0; i < node.inputs.size(); i++) {
            const Value gradient = backward.d_inputs[i];
            if (gradient == NONE) continue;
            const Type input = graph_.type(node.inputs[i]), output = node.op->outputs[0];
            const bool spread = input.is_scalar() || (input.is_shared() && !output.is_shared());
            add(node.inputs[i], lazy && spread ? total(gradient, input, output) : gradient);
        }
    }

private:
    void require_current_inputs(const Node& node) const {
        const Values& outdated = options_.outdated;
        if (std::find_first_of(node.inputs.begin(), node.inputs.end(), outdated.begin(),
                               outdated.end()) == node.inputs.end())
            return;
        throw std::invalid_argument(
            "the gradient goes through weights that have since changed. Work out the loss "
            "again after that step or copy");
    }

    // For a scalar that went into every number of an output, or a row that went into every row.
    Value total(Value gradient, const Type& input, const Type& output) {
        Values all{graph_.broadcast(gradient, output)};
        if (input.is_scalar())
            all = graph_.apply("sum", all, {{"length", output.width}, {"inner", 1}});
        return graph_.apply("sum_rows", all)[0];
    }

    Graph& graph_;
    const GradientOptions& options_;
    std::vector<bool> learns_;
    std::vector<Values> terms_;  // of each value's gradient
    const std::string source_line_;
};

}  // namespace

std::vector<bool> dependents(const Graph& graph, const Values& targets, const Values& stops) {
    std::vector<bool> found(graph.value_count());
    for (Value target : targets) found.at(target) = true;
    const auto is_found = [&](Value value) { return bool(found[value]); };
    for (const Node& node : graph.nodes()) {
        if (node.op->is_constant || std::none_of(node.inputs.begin(), node.inputs.end(), is_found))
            continue;
        for (Value output : node.outputs) {
            if (!std::count(stops.begin(), stops.end(), output)) found[output] = true;
        }
    }
    return found;
}

Values gradient(Graph& graph, const Values& results, const Values& seeds, const Values& targets,
                const GradientOptions& options) {
    Backpropagation pass(graph, targets, options);
    const size_t count = graph.nodes().size();
    for (size_t i = 0; i < results.size(); i++) pass.add(results[i], seeds.at(i));
    for (size_t index = count; index-- > 0;) {
        if (pass.reaches(graph.nodes()[index])) pass.step(graph.nodes()[index]);
    }
    Values gradients;
    for (Value target : targets) gradients.push_back(pass.whole(target));
    return gradients;
}

}  // namespace rltools_py::program
