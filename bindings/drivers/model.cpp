#include "drivers/model.h"

#include "kernels/dense.h"
#include "kernels/gru.h"
#include "kernels/pool.h"

namespace rltools_py::drivers {
namespace {

template <class T>
struct OurKernels final : Kernels<T> {
    void dense_forward(const DenseLayer<T>& layer, size_t rows, const T* inputs, T* pre_activations,
                       T* outputs) const noexcept override {
        kernels::Dense<T>::forward(layer, rows, inputs, pre_activations, outputs);
    }
    void dense_backward(const DenseLayer<T>& layer, size_t rows, const DenseGradients<T>& gradients,
                        T* scratch) const noexcept override {
        kernels::Dense<T>::backward(layer, rows, gradients, scratch);
    }
    void gru_forward(const GruLayer<T>& layer, size_t rows, const Sequences& sequences,
                     const T* inputs) const noexcept override {
        kernels::Gru<T>::forward(layer, rows, sequences, inputs);
    }
    void gru_backward(const GruLayer<T>& layer, size_t rows, const Sequences& sequences,
                      const T* inputs, const T* d_outputs, T* d_inputs,
                      T* scratch) const noexcept override {
        kernels::Gru<T>::backward(layer, rows, sequences, inputs, d_outputs, d_inputs, scratch);
    }
};
template <class T>
constexpr OurKernels<T> KERNELS{};

// Calls function(shape, offset) for each weight matrix of the node that is worth packing.
template <class T, class Function>
void for_each_packed(const Node& node, size_t rows, Function function) {
    using Dense = kernels::Dense<T>;
    if (node.kind == Kind::DENSE && Dense::wants_packing(node, rows)) function(node, node.offset);
    if (node.kind != Kind::GRU) return;
    const LayerShape first = kernels::Gru<T>::on_input(node),
                     second = kernels::Gru<T>::on_state(node);
    if (!Dense::wants_packing(first, rows) && !Dense::wants_packing(second, rows)) return;
    function(first, node.offset);
    function(second, node.offset + (first.inputs + 1) * first.outputs);
}

}  // namespace

template <class T>
void Model<T>::prepare(Workspace& workspace, size_t rows) const {
    using Dense = kernels::Dense<T>;
    size_t size = 0;
    for (const Node& node : plan.nodes) {
        for_each_packed<T>(node, rows, [&](const LayerShape& shape, size_t) {
            size += Dense::packed_size(shape);
        });
    }
    workspace.packed.reserve(size);
    workspace.layers.assign(plan.nodes.size(), {});
    T* packed = workspace.packed.data();
    for (size_t i = 0; i < plan.nodes.size(); i++) {
        LayerMemory<T>& layer = workspace.layers[i];
        layer.values = values_ + plan.nodes[i].offset;
        for_each_packed<T>(plan.nodes[i], rows, [&](const LayerShape& shape, size_t offset) {
            if (!layer.packed) layer.packed = packed;
            Dense::pack(shape, values_ + offset, packed);
            packed += Dense::packed_size(shape);
        });
    }
}

// A recurrent model's tiles hold whole time steps.
template <class T>
size_t Model<T>::tile_rows(size_t batch) const {
    return plan.state_size && batch ? std::max<size_t>(TILE_ROWS / batch, 1) * batch : TILE_ROWS;
}

template <class T>
size_t Model<T>::tape_size(size_t rows) const {
    size_t size = aligned(rows * plan.inputs);
    for (const Node& node : plan.nodes) size += aligned(rows * node.tape_width);
    return size;
}

template <class T>
size_t Model<T>::hidden_size(size_t rows) const {
    return aligned(rows * (plan.widest + kernels::Dense<T>::DELTA_PADDING));
}

// A pass of a few milliseconds runs to its end, so that it needs nothing to roll back to.
template <class T>
bool Model<T>::can_be_stopped(size_t rows) const {
    return rows > TILE_ROWS && work(rows) > 30 * Progress::CHECK_EVERY;
}

// In the workspace, each layer's state is contiguous.
template <class T>
void Model<T>::bind_state(Workspace& workspace, size_t batch) const {
    workspace.state.reserve(batch * plan.state_size);
    for (size_t i = 0; i < plan.nodes.size(); i++) {
        workspace.layers[i].state = workspace.state.data() + batch * plan.nodes[i].state_offset;
    }
}

template <class T>
Pass<T> Model<T>::bind_tile(Workspace& workspace, T* tape, size_t rows, Sequences sequences) const {
    tape += aligned(rows * plan.inputs);
    for (size_t i = 0; i < plan.nodes.size(); i++) {
        workspace.layers[i].tape = tape;
        tape += aligned(rows * plan.nodes[i].tape_width);
    }
    return {&KERNELS<T>,
            rows,
            sequences,
            workspace.layers.data(),
            workspace.hidden.data(),
            hidden_size(rows),
            workspace.scratch.data()};
}

// Unless it is to `keep` them, every tile uses the start of the tape.
template <class T>
void Model<T>::run_forward(Workspace& workspace, const Rows<T>& rows, T* tape, bool keep,
                           Progress* progress) const {
    const auto for_each_state = [&](auto function) {
        for (size_t i = 0; plan.state_size && i < plan.nodes.size(); i++) {
            const Node& node = plan.nodes[i];
            for (size_t row = 0; node.kind == Kind::GRU && row < rows.batch; row++) {
                function(rows.state + row * plan.state_size + node.state_offset,
                         workspace.layers[i].state + row * node.outputs, node.outputs);
            }
        }
    };
    if (plan.state_size) bind_state(workspace, rows.batch);
    for_each_state([](T* outer, T* inner, size_t size) { std::copy_n(outer, size, inner); });
    const size_t tile = tile_rows(rows.batch);
    for (size_t first = 0; first < rows.count; first += tile) {
        const size_t count = std::min(tile, rows.count - first);
        const T* inputs = rows.inputs + first * plan.inputs;
        if (keep) std::copy_n(inputs, count * plan.inputs, tape);
        const Sequences sequences{rows.batch, rows.reset ? rows.reset + first : nullptr};
        network.forward(bind_tile(workspace, tape, count, sequences), keep ? tape : inputs);
        std::copy_n(workspace.layers[plan.last].tape, count * plan.outputs,
                    rows.outputs + first * plan.outputs);
        if (keep) tape += tape_size(count);
        if (progress && first + tile < rows.count) progress->advance(work(count));
    }
    for_each_state([](T* outer, T* inner, size_t size) { std::copy_n(inner, size, outer); });
}

template <class T>
void Model<T>::evaluate(Workspace& prepared, const Rows<T>& rows, Progress& progress) const {
    prepared.tape.reserve(tape_size(std::min(rows.count, tile_rows(rows.batch))));
    const size_t tiles = plan.state_size ? 1 : (rows.count + TILE_ROWS - 1) / TILE_ROWS;
    const size_t parts = kernels::pool::parts_for(tiles, work(rows.count));
    if (parts == 1) return run_forward(prepared, rows, prepared.tape.data(), false, &progress);

    auto& others = prepared.of_other_threads;
    others.resize(parts - 1);
    for (Workspace& other : others) {
        other.tape.reserve(tape_size(TILE_ROWS));
        other.layers = prepared.layers;
    }
    const size_t run = parts * (size_t(Progress::CHECK_EVERY / work(TILE_ROWS)) + 1);
    for (size_t done = 0; done < tiles; done += run) {
        if (done) progress.advance(work(run * TILE_ROWS));
        const auto job = [&](size_t part, size_t first, size_t end) {
            first = (done + first) * TILE_ROWS,
            end = std::min((done + end) * TILE_ROWS, rows.count);
            Workspace& own = part ? others[part - 1] : prepared;
            run_forward(own,
                        {end - first, rows.inputs + first * plan.inputs,
                         rows.outputs + first * plan.outputs},
                        own.tape.data(), false, nullptr);
        };
        kernels::pool::spread(std::min(parts, tiles - done), std::min(run, tiles - done), job);
    }
}

template <class T>
void Model<T>::forward(Workspace& workspace, const Rows<T>& rows, Progress& progress) {
    prepare(workspace, rows.count);
    const bool stoppable = can_be_stopped(rows.count);
    const size_t tile = tile_rows(rows.batch);
    Tape fresh;
    Tape& tape = stoppable ? fresh : tape_;
    tape.numbers.reserve(checked_product(rows.count / tile, tape_size(tile)) +
                         tape_size(rows.count % tile));
    tape.reset.assign(rows.reset, rows.reset + (rows.reset ? rows.count : 0));
    tape.rows = rows.count, tape.batch = rows.batch;
    run_forward(workspace, rows, tape.numbers.data(), true, stoppable ? &progress : nullptr);
    if (stoppable) tape_ = std::move(fresh);
}

// Decides what each layer computes, and gives it the memory for that.
template <class T>
void Model<T>::plan_backward(Workspace& workspace, const char* skip, T* gradients,
                             bool input_gradient) const {
    const size_t rows = std::min(tape_.rows, tile_rows(tape_.batch)), hidden = hidden_size(rows);
    auto& layers = workspace.layers;
    layers.assign(plan.nodes.size(), {});
    size_t scratch = 0, parallels = 0;
    for (size_t i = 0; i < layers.size(); i++) {
        const Node& node = plan.nodes[i];
        layers[i].values = values_ + node.offset;
        if (node.has_parameters() && !(skip && *skip++))
            layers[i].gradients = gradients + node.offset;
        if (node.kind == Kind::DENSE)
            scratch = std::max(scratch, kernels::Dense<T>::scratch_size(node, rows));
        if (node.kind == Kind::GRU)
            scratch = std::max(scratch, kernels::Gru<T>::scratch_size(node, rows));
        parallels += node.kind == Kind::PARALLEL;
    }
    workspace.scratch.reserve(scratch);
    workspace.hidden.reserve((2 + 4 * parallels) * hidden);
    for (size_t i = 0; i < layers.size(); i++) {
        const Node& node = plan.nodes[i];
        LayerMemory<T>& layer = layers[i];
        layer.input_gradient =
            node.previous < 0 ? input_gradient : layers[node.previous].output_gradient;
        layer.output_gradient = layer.input_gradient;
        for (size_t inner = i; inner < node.end; inner++)
            layer.output_gradient |= bool(layers[inner].gradients);
        if (node.kind == Kind::PARALLEL)
            layer.work = workspace.hidden.data() + (2 + 4 * --parallels) * hidden;
        if (i && node.previous == ptrdiff_t(i - 1) && node.kind == Kind::DENSE &&
            kernels::Dense<T>::wants_fusion(plan.nodes[i - 1])) {
            layer.fusion.applies_previous = layers[i - 1].fusion.applied_by_next = true;
        }
    }
    bind_state(workspace, tape_.batch);
    std::fill_n(workspace.state.data(), tape_.batch * plan.state_size, T(0));
}

template <class T>
void Model<T>::backward(Workspace& workspace, const T* d_outputs, const char* skip, T* d_inputs,
                        Progress& progress) {
    const bool stoppable = can_be_stopped(tape_.rows);
    Buffer<T> draft;
    if (stoppable) {
        draft.reserve(plan.parameters);
        std::copy_n(gradients_, plan.parameters, draft.data());
    }
    plan_backward(workspace, skip, stoppable ? draft.data() : gradients_, d_inputs);
    const size_t tile = tile_rows(tape_.batch);
    for (size_t index = (tape_.rows + tile - 1) / tile; index-- > 0;) {
        const size_t first = index * tile, count = std::min(tile, tape_.rows - first);
        T* tape = tape_.numbers.data() + index * tape_size(tile);
        const Sequences sequences{tape_.batch, tape_.reset.empty() ? nullptr : &tape_.reset[first]};
        network.backward(bind_tile(workspace, tape, count, sequences), tape,
                         d_outputs + first * plan.outputs,
                         d_inputs ? d_inputs + first * plan.inputs : nullptr);
        if (stoppable) progress.advance(2 * work(count));
    }
    if (stoppable) std::copy_n(draft.data(), plan.parameters, gradients_);
}

template class Model<float>;
template class Model<double>;

}  // namespace rltools_py::drivers
