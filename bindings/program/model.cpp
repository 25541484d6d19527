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

Model::Model(std::shared_ptr<const Plan> inference, Value floats, std::vector<Parameter> parameters)
    : graph_(inference->graph),
      inputs_(inference->inputs),
      floats_(floats),
      output_(inference->outputs.at(0)),
      parameters_(std::move(parameters)),
      inference_(inference),
      row_work_(inference->work({2}) - inference->work({1})),
      has_effects_(std::any_of(graph_.nodes().begin(), graph_.nodes().end(),
                               [&](const Node& node) { return graph_.must_run(node); })) {}

const void* Model::resets(const Rows& rows) {
    if (rows.reset || !state_width()) return rows.reset;
    no_resets_.reserve(rows.counts.rows);
    return no_resets_.data();
}

void Model::lay_out_tape(void* first, const ops::Counts& counts, Buffer<char>& memory) {
    tape_addresses_.assign(1 + kept_.size(), first);
    lay_out(graph_, kept_, counts, memory,
            [&](size_t index, char* address) { tape_addresses_[1 + index] = address; });
}

void Model::evaluate(const Rows& rows, Progress& progress) {
    if (!rows.counts.rows) return;
    if (!state_width()) return inference_.run({rows.inputs}, {rows.outputs}, rows.counts, progress);
    const size_t batch = rows.counts.sequences;
    const size_t state_bytes = batch * graph_.type(inputs_[1]).row_bytes();
    const size_t piece =
        has_effects_ ? rows.counts.rows : std::max<size_t>(SEQUENCE_PIECE / batch, 1) * batch;
    next_state_.reserve(state_bytes);
    for (size_t first = 0; first < rows.counts.rows; first += piece) {
        if (first) progress.advance(work(piece));
        const Rows part{
            {std::min(piece, rows.counts.rows - first), batch, rows.counts.rows > piece},
            rows.inputs + first * input().row_bytes(),
            rows.outputs + first * output().row_bytes(),
            rows.state,
            rows.reset ? rows.reset + first : nullptr};
        if (!first) inference_.prepare(part.counts, progress);
        inference_.run_prepared({part.inputs, part.state, resets(part)},
                                {part.outputs, next_state_.data()}, part.counts, progress);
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
    targets.push_back(floats_);
    const Values d_values = gradient(graph, {output_}, {d_output}, targets);

    std::set<Value> kept;
    for (size_t index = forward_nodes; index < graph.nodes().size(); index++) {
        for (Value value : graph.nodes()[index].inputs) {
            if (size_t(value) < forward_values && !graph.address(value)) kept.insert(value);
        }
    }
    Values outputs{output_};
    outputs.insert(outputs.end(), kept.begin(), kept.end());
    kept_.assign(kept.begin(), kept.end());
    d_values_ = d_values;
    d_output_ = d_output;
    forward_ = compiled(graph, inputs_, outputs);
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
    lay_out_tape(rows.outputs, rows.counts, stoppable ? fresh : tape_);
    if (!stoppable) taped_.rows = 0;  // until it is whole, in case memory runs out
    Unstoppable unstoppable;
    if (rows.counts.rows)
        forward_->run({rows.inputs, rows.state, resets(rows)}, tape_addresses_, rows.counts,
                      stoppable ? progress : unstoppable);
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
        const Type type = graph.type(d_values_[i]);
        const ops::ArrayView into{parameters_[i].gradient, type.row_bytes(), {}, {}};
        graph.apply("accumulate", {d_values_[i]}, {{"into", ops::Reference{nullptr, into}}});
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
    lay_out_tape(const_cast<char*>(d_outputs), taped_, tape_);
    if (!can_be_stopped(taped_.rows)) {
        Unstoppable unstoppable;
        return executor.run(tape_addresses_, {d_inputs}, taped_, unstoppable);
    }
    std::vector<std::string> before;
    for (const Parameter& each : parameters_)
        before.emplace_back(each.gradient, graph_.type(each.value).row_bytes());
    try {
        executor.run(tape_addresses_, {d_inputs}, taped_, progress);
    } catch (...) {
        for (size_t i = 0; i < before.size(); i++)
            before[i].copy(parameters_[i].gradient, before[i].size());
        throw;
    }
}

}  // namespace rltools_py::program
