// gru and lstm (gates, state, reset, weights, biases; bfloat16[, fast_tanh]) are the recurrent
// halves of torch's layers. `gates` is a dense layer's output for each row, and the weights act on
// the state's first part. Row `step * batch + i` belongs to sequence i, and `state` has a row for
// each sequence. They give each row's new state, and the last step's.
#include "ops/backward.h"
#include "ops/dense_kernel.h"
#include "ops/recurrent_cells.h"

namespace rltools_py::ops {
namespace {

// What a cell reads and writes by. The count is a constant for a whole vector.
template <class Count>
struct Lanes {
    Count count;

    template <class T>
    simd::Vector<T> load(const T* at) const {
        return simd::load(at, count);
    }
    template <class T>
    void store(T* at, simd::Vector<T> x) const {
        simd::store(at, x, count);
    }
};

// Calls function(first, lanes) on the vectors of a row.
template <class T, class Function>
[[gnu::flatten]] void for_each_vector(size_t width, Function function) {
    using Whole = std::integral_constant<size_t, simd::LANES<T>>;
    size_t i = 0;
    for (; i + Whole{} <= width; i += Whole{}) function(i, Lanes<Whole>{});
    if (i < width) function(i, Lanes<size_t>{width - i});
}

// With a state for each row there is one step, and the rows are independent.
template <class T, class Cell>
struct Recurrence : Op {
    size_t hidden, sequences;
    DenseKernel<T> kernel;

    Recurrence(const Request& request, const Type& state)
        : hidden(state.width / Cell::STATE),
          sequences(state.rows),
          kernel{hidden, Cell::GATES * hidden, request.get<bool>("bfloat16")} {
        rows = request.type(0).rows;
        reach = sequences == rows ? Reach::ROW : Reach::ALL;
        work = double(kernel.outputs) * (hidden + 4 * MOVE);
        is_product = true;
    }

    size_t batch(size_t count, const Counts& counts) const {
        return reach == Reach::ROW ? count : counts.of(sequences);
    }
    // A step's product, and then the kernel's own.
    size_t product_size(size_t batch) const { return whole_vectors<T>(batch * kernel.outputs); }
    size_t scratch_bytes(size_t count, const Counts& counts) const override {
        const size_t each = batch(count, counts);
        return product_size(each) * sizeof(T) + kernel.scratch_bytes(each);
    }
};

template <class T, class Cell>
struct RecurrentForward final : Recurrence<T, Cell> {
    enum { GATES, STATE, RESET, WEIGHTS, BIASES, PACKED, Y, LAST, PREVIOUS, KEPT };

    explicit RecurrentForward(const Request& request)
        : Recurrence<T, Cell>(request, request.type(STATE)) {
        const size_t H = this->hidden, gates = this->kernel.outputs;
        const Type y = request.type(STATE).with_rows(this->rows);
        request.expect(GATES, y.with_width(gates));
        request.expect(RESET, y.with_width(1));
        request.expect(WEIGHTS, {y.dtype, 1, gates * H});
        request.expect(BIASES, {y.dtype, 1, gates});
        request.require(this->rows >= ANY_ROWS || this->rows % this->sequences == 0, "whole steps");
        this->outputs = {y, request.type(STATE), y.with_width(H), y.with_width(Cell::KEPT * H)};
    }

    void run(const KernelCall& call) const override {
        const size_t H = this->hidden, S = Cell::STATE * H, G = Cell::GATES * H, K = Cell::KEPT * H;
        const size_t batch = this->batch(call.rows, call.counts);
        const bool packs = this->kernel.wants_packing(call.counts, this->rows);
        const T *state = call.at<T>(STATE), *reset = call.at<T>(RESET);
        T* sums = static_cast<T*>(call.scratch);
        for (size_t first = 0; first < call.rows; first += batch) {
            T *previous = call.at<T>(PREVIOUS) + first * H, *kept = call.at<T>(KEPT) + first * K;
            T* y = call.at<T>(Y) + first * S;
            for (size_t i = 0; i < batch; i++) {
                const auto start = [&](size_t from, size_t count, T* to) {
                    reset[first + i] != 0 ? std::fill_n(to, count, T(0))
                                          : std::copy_n(state + i * S + from, count, to);
                };
                start(0, H, previous + i * H);
                start(H, S - H, kept + i * K);
            }
            this->kernel.forward(batch, previous, call.at<T>(WEIGHTS),
                                 packs ? call.at<T>(PACKED) : nullptr, call.at<T>(BIASES),
                                 Activation::IDENTITY, sums, sums,
                                 sums + this->product_size(batch));
            for (size_t i = 0; i < batch; i++) {
                const CellStep<T> row{H,
                                      call.at<T>(GATES) + (first + i) * G,
                                      sums + i * G,
                                      previous + i * H,
                                      kept + i * K,
                                      y + i * S};
                for_each_vector<T>(H, [row](size_t at, auto lanes) { Cell::step(row, at, lanes); });
            }
            state = y;
            if (first + batch < call.rows) call.progress.advance(batch * this->work);
        }
        std::copy_n(state, batch * S, call.at<T>(LAST));
    }

    void gradient(Backward& b) const override;
};

// Of (d, previous, kept, reset, weights; sequences, and the forward op's).
template <class T, class Cell>
struct RecurrentGradient final : Recurrence<T, Cell> {
    enum { D, PREVIOUS, KEPT, RESET, WEIGHTS, D_GATES, D_SUMS, D_STATE };

    explicit RecurrentGradient(const Request& request)
        : Recurrence<T, Cell>(request, request.type(D).with_rows(request.size("sequences"))) {
        const Type d = request.type(D);
        const size_t gates = this->kernel.outputs;
        this->outputs = {d.with_width(gates), d.with_width(this->kernel.delta_stride(gates)),
                         d.with_rows(this->sequences)};
    }

    void run(const KernelCall& call) const override {
        const size_t H = this->hidden, S = Cell::STATE * H, stride = this->outputs[1].width;
        const size_t batch = this->batch(call.rows, call.counts);
        T *carried = call.at<T>(D_STATE), *d_previous = static_cast<T*>(call.scratch);
        std::fill_n(carried, batch * S, T(0));
        for (size_t end = call.rows; end > 0; end -= batch) {
            const size_t first = end - batch;
            for (size_t row = first; row < end; row++) {
                const CellGradient<T> own{H,
                                          call.at<T>(D) + row * S,
                                          call.at<T>(PREVIOUS) + row * H,
                                          call.at<T>(KEPT) + row * Cell::KEPT * H,
                                          carried + (row - first) * S,
                                          call.at<T>(D_GATES) + row * Cell::GATES * H,
                                          call.at<T>(D_SUMS) + row * stride};
                for_each_vector<T>(H, [own](size_t at, auto lanes) { Cell::back(own, at, lanes); });
            }
            this->kernel.input_gradient(batch, call.at<T>(D_SUMS) + first * stride, stride,
                                        call.at<T>(WEIGHTS), nullptr, d_previous, H,
                                        d_previous + this->product_size(batch));
            for (size_t i = 0; i < batch; i++) {
                T* own = carried + i * S;
                simd::map(H, own, [](auto a, auto b) { return a + b; }, own, d_previous + i * H);
                if (call.at<T>(RESET)[first + i] != 0) std::fill_n(own, S, T(0));
            }
            if (first) call.progress.advance(batch * this->work);
        }
    }
};

template <class T, class Cell>
void RecurrentForward<T, Cell>::gradient(Backward& b) const {
    if (b.d_outputs[LAST - Y] != NONE)
        return Op::gradient(b);  // a sequence's last state has no rule
    const Term previous = b.output(PREVIOUS - Y);
    Attributes attributes = b.node.attributes;
    attributes.emplace("sequences", this->sequences);
    const Request request{b.builder,
                          b.node.name + "_gradient",
                          {b.d().value, previous.value, b.output(KEPT - Y).value,
                           b.input(RESET).value, b.input(WEIGHTS).value},
                          attributes};
    const Values d = request.add(std::make_shared<RecurrentGradient<T, Cell>>(request));
    const Term d_sums{&b.builder, d[1]};
    b.give(GATES, {&b.builder, d[0]});
    b.give(STATE, {&b.builder, d[2]});
    b.give(BIASES, d_sums.apply("dense_biases", {}, this->kernel.attributes()));
    b.give(WEIGHTS, d_sums.apply("dense_weights", {previous}, this->kernel.attributes()));
}

template <class Cell>
struct Recurrent {
    template <class T>
    using Kind = RecurrentForward<T, Cell>;

    static Values emit(const Request& given) {
        Request request = given;
        const size_t hidden = request.type(1).width / Cell::STATE;
        request.inputs.push_back(packed_weights(request, 3, hidden, request.type(0).rows));
        const Values outputs = ops::emit<Kind>(request);
        return {outputs[0], outputs[1]};
    }
};

Values gru(const Request& request) {
    return request.get<bool>("fast_tanh") ? Recurrent<GruCell<FastGates>>::emit(request)
                                          : Recurrent<GruCell<ExactGates>>::emit(request);
}

const Registration ALL[] = {{"gru", gru}, {"lstm", Recurrent<LstmCell>::emit}};

}  // namespace
}  // namespace rltools_py::ops
