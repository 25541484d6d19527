#include "program/model.h"

#include <set>

#include "program/gradient.h"

namespace rltools_py::program {
namespace {

// A sequence goes through inference in pieces of about this many rows, to bound its memory.
constexpr size_t SEQUENCE_PIECE = 1024;
constexpr size_t MOST_BACKWARD_PLANS = 64;

Executor compiled(const Graph& graph, const Values& inputs, const Values& outputs) {
    return Executor(std::make_shared<Plan>(graph, inputs, outputs));
}

}  // namespace

Model::Model(Graph graph, const Ends& ends, std::vector<Parameter> parameters)
    : graph_(std::move(graph)),
      ends_(ends),
      parameters_(std::move(parameters)),
      inference_(compiled(
          graph_, inputs(),
          ends.state == NONE ? Values{ends.output} : Values{ends.output, ends.next_state})),
      row_work_(inference_.plan().work({2}) - inference_.plan().work({1})),
      has_effects_(std::any_of(graph_.nodes().begin(), graph_.nodes().end(),
                               [&](const Node& node) { return graph_.must_run(node); })) {}

Values Model::inputs() const {
    return ends_.state == NONE ? Values{ends_.input}
                               : Values{ends_.input, ends_.state, ends_.reset};
}

void Model::set_ends(Executor& executor, const Rows& rows) {
    executor.set_input(0, rows.inputs);
    executor.set_output(0, rows.outputs);
    if (ends_.state == NONE) return;
    if (!rows.reset) no_resets_.reserve(rows.counts.rows);
    executor.set_input(1, rows.state);
    executor.set_input(2, rows.reset ? static_cast<const void*>(rows.reset) : no_resets_.data());
}

void Model::evaluate(const Rows& rows, Progress& progress) {
    if (!rows.counts.rows) return;
    if (ends_.state == NONE) {
        set_ends(inference_, rows);
        return inference_.run(rows.counts, progress);
    }
    const size_t batch = rows.counts.sequences;
    const size_t state_bytes = batch * graph_.type(ends_.state).row_bytes();
    const size_t piece =
        has_effects_ ? rows.counts.rows : std::max<size_t>(SEQUENCE_PIECE / batch, 1) * batch;
    next_state_.reserve(state_bytes);
    inference_.set_output(1, next_state_.data());
    for (size_t first = 0; first < rows.counts.rows; first += piece) {
        if (first) progress.advance(work(piece));
        const Rows part{
            {std::min(piece, rows.counts.rows - first), batch, rows.counts.rows > piece},
            rows.inputs + first * input().row_bytes(),
            rows.outputs + first * output().row_bytes(),
            rows.state,
            rows.reset ? rows.reset + first : nullptr};
        set_ends(inference_, part);
        if (!first) inference_.prepare(part.counts, progress);
        inference_.run_prepared(part.counts, progress);
        std::memcpy(rows.state, next_state_.data(), state_bytes);
    }
}

// The forward pass keeps each of its values that the whole gradient reads.
void Model::differentiate() {
    Graph graph = graph_;
    const size_t forward_values = graph.value_count(), forward_nodes = graph.nodes().size();
    const Value d_output = graph.input(output());
    Values targets;
    for (const Parameter& parameter : parameters_) targets.push_back(parameter.value);
    targets.push_back(ends_.floats);
    const Values d_values = gradient(graph, {ends_.output}, {d_output}, targets);

    std::set<Value> kept;
    for (size_t index = forward_nodes; index < graph.nodes().size(); index++) {
        for (Value value : graph.nodes()[index].inputs) {
            if (size_t(value) < forward_values && !graph.address(value)) kept.insert(value);
        }
    }
    Values outputs{ends_.output};
    outputs.insert(outputs.end(), kept.begin(), kept.end());
    kept_.assign(kept.begin(), kept.end());
    d_values_ = d_values;
    d_output_ = d_output;
    forward_ = compiled(graph, inputs(), outputs);
    graph.settle_effects();
    graph_ = std::move(graph);
}

// A pass of a few milliseconds runs to its end, so that it needs nothing to roll back to.
bool Model::can_be_stopped(size_t rows) const {
    return rows > TILE_ROWS && work(rows) > 30 * Progress::CHECK_EVERY;
}

void Model::forward(const Rows& rows, Progress& progress) {
    if (!forward_) differentiate();
    const bool stoppable = can_be_stopped(rows.counts.rows);
    Buffer<char> fresh;
    lay_out(graph_, kept_, rows.counts, stoppable ? fresh : tape_,
            [&](size_t index, char* address) { forward_->set_output(1 + index, address); });
    if (!stoppable) taped_.rows = 0;  // until it is whole, in case memory runs out
    set_ends(*forward_, rows);
    Unstoppable unstoppable;
    if (rows.counts.rows) forward_->run(rows.counts, stoppable ? progress : unstoppable);
    if (stoppable) tape_ = std::move(fresh);
    taped_ = rows.counts;
}

Executor& Model::backward_for(std::string_view skipped, bool input_gradient) {
    auto& known = backward_[input_gradient];
    if (const auto found = known.find(skipped); found != known.end()) return found->second;
    if (known.size() == MOST_BACKWARD_PLANS) known.clear();
    Graph graph = graph_;
    for (size_t i = 0; i < parameters_.size(); i++) {
        if (!skipped.empty() && skipped[parameters_[i].layer]) continue;
        graph.accumulate(d_values_[i], parameters_[i].gradient);
    }
    Values inputs{d_output_};
    inputs.insert(inputs.end(), kept_.begin(), kept_.end());
    const Values outputs = input_gradient ? Values{d_values_.back()} : Values{};
    return known.emplace(skipped, compiled(graph, inputs, outputs)).first->second;
}

void Model::backward(const char* d_outputs, std::string_view skipped, char* d_inputs,
                     Progress& progress) {
    if (!taped_.rows) return;
    Executor& executor = backward_for(skipped, d_inputs);
    executor.set_input(0, d_outputs);
    lay_out(graph_, kept_, taped_, tape_,
            [&](size_t index, char* address) { executor.set_input(1 + index, address); });
    if (d_inputs) executor.set_output(0, d_inputs);
    if (!can_be_stopped(taped_.rows)) {
        Unstoppable unstoppable;
        return executor.run(taped_, unstoppable);
    }
    std::vector<std::string> before;
    for (const Parameter& each : parameters_)
        before.emplace_back(each.gradient, graph_.type(each.value).row_bytes());
    try {
        executor.run(taped_, progress);
    } catch (...) {
        for (size_t i = 0; i < before.size(); i++)
            before[i].copy(parameters_[i].gradient, before[i].size());
        throw;
    }
}

}  // namespace rltools_py::program
