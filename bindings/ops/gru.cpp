// gru(gates, state, reset, weights, biases; fast) is the recurrent half of torch's GRU. `gates` is
// a dense layer's output for each row, and the weights act on the state. Row `step * batch + i`
// belongs to sequence i, and `state` has a row for each sequence. It gives each row's new state,
// and the last step's.
#include <algorithm>

#include "ops/activations.h"
#include "ops/backward.h"
#include "ops/dense_kernel.h"

namespace rltools_py::ops {
namespace {

using namespace simd;

// Calls function(first, count) on the vectors of a row; the count is a constant for whole ones.
template <class T, class Function>
void for_each_vector(size_t width, Function function) {
    size_t i = 0;
    for (; i + LANES<T> <= width; i += LANES<T>) {
        function(i, std::integral_constant<size_t, LANES<T>>{});
    }
    if (i < width) function(i, width - i);
}

// The functions of the two gates and of the candidate. `kept` is what the gradient needs of each.
struct Exact {
    using Gate = Sigmoid;
    using Candidate = Tanh;

    template <class V>
    static V kept(V, V value) {
        return value;
    }
    template <class Function, class V>
    static V value(V kept) {
        return kept;
    }
};

// rl-tools' FAST_TANH.
struct Fast {
    struct Gate {
        template <class V>
        static V value(V x) {
            return FastTanh::value(x / 2) / 2 + Element<V>(0.5);
        }
        template <class V>
        static V chain(V d, V x) {
            return FastTanh::chain(d, x / 2) / 4;
        }
    };
    using Candidate = FastTanh;

    template <class V>
    static V kept(V sum, V) {
        return sum;
    }
    template <class Function, class V>
    static V value(V kept) {
        return Function::value(kept);
    }
};

// With a state for each row there is one step, and the rows are independent.
template <class T>
struct Recurrence : Op {
    size_t hidden, sequences;
    DenseKernel<T> kernel;
    bool is_fast;

    Recurrence(const Request& request, const Type& state)
        : hidden(state.width),
          sequences(state.rows),
          kernel{hidden, 3 * hidden},
          is_fast(request.size(0)) {
        rows = request.type(0).rows;
        reach = sequences == rows ? Reach::ROW : Reach::ALL;
        work = 3.0 * hidden * (hidden + 4 * MOVE);
        is_product = true;
    }

    size_t batch(size_t count, const Counts& counts) const {
        return reach == Reach::ROW ? count : counts.of(sequences);
    }
};

template <class T>
struct Gru final : Recurrence<T> {
    // KEPT has each row's reset gate, update gate, candidate, and the candidate's sum on the state.
    enum { GATES, STATE, RESET, WEIGHTS, BIASES, PACKED, Y, LAST, PREVIOUS, KEPT };

    explicit Gru(const Request& request) : Recurrence<T>(request, request.type(STATE)) {
        const size_t H = this->hidden;
        const Type y = request.type(STATE).with_rows(this->rows);
        request.expect(GATES, y.with_width(3 * H));
        request.expect(RESET, y.with_width(1));
        request.expect(WEIGHTS, {y.dtype, 1, 3 * H * H});
        request.expect(BIASES, {y.dtype, 1, 3 * H});
        request.require(this->rows >= ANY_ROWS || this->rows % this->sequences == 0, "whole steps");
        this->outputs = {y, request.type(STATE), y, y.with_width(4 * H)};
        this->is_differentiable = true;
    }

    size_t scratch_bytes(size_t count, const Counts& counts) const override {
        return this->batch(count, counts) * 3 * this->hidden * sizeof(T);
    }

    void run(const Call& call) const override {
        const size_t H = this->hidden, batch = this->batch(call.rows, call.counts);
        const bool packs = this->kernel.wants_packing(call.counts, this->rows);
        const T *state = call.at<T>(STATE), *reset = call.at<T>(RESET);
        T* sums = static_cast<T*>(call.scratch);
        for (size_t first = 0; first < call.rows; first += batch) {
            T *previous = call.at<T>(PREVIOUS) + first * H, *y = call.at<T>(Y) + first * H;
            std::copy_n(state, batch * H, previous);
            for (size_t i = 0; i < batch; i++) {
                if (reset[first + i] != 0) std::fill_n(previous + i * H, H, T(0));
            }
            this->kernel.forward(batch, previous, call.at<T>(WEIGHTS),
                                 packs ? call.at<T>(PACKED) : nullptr, call.at<T>(BIASES),
                                 Activation::IDENTITY, sums, sums);
            for (size_t i = 0; i < batch; i++) {
                (this->is_fast ? step<Fast>
                               : step<Exact>)(H, call.at<T>(GATES) + (first + i) * 3 * H,
                                              sums + i * 3 * H, previous + i * H,
                                              call.at<T>(KEPT) + (first + i) * 4 * H, y + i * H);
            }
            state = y;
            if (first + batch < call.rows) call.progress.advance(batch * this->work);
        }
        std::copy_n(state, batch * H, call.at<T>(LAST));
    }

    template <class F>
    static void step(size_t H, const T* gates, const T* sums, const T* previous, T* kept, T* y) {
        for_each_vector<T>(H, [&](size_t i, auto count) {
            const auto r_sum = load(gates + i, count) + load(sums + i, count);
            const auto z_sum = load(gates + H + i, count) + load(sums + H + i, count);
            const auto r = F::Gate::value(r_sum), z = F::Gate::value(z_sum);
            const auto on_state = load(sums + 2 * H + i, count);
            const auto n_sum = load(gates + 2 * H + i, count) + r * on_state;
            const auto n = F::Candidate::value(n_sum);
            store(kept + i, F::kept(r_sum, r), count);
            store(kept + H + i, F::kept(z_sum, z), count);
            store(kept + 2 * H + i, F::kept(n_sum, n), count);
            store(kept + 3 * H + i, on_state, count);
            store(y + i, n + z * (load(previous + i, count) - n), count);
        });
    }

    void gradient(Backward& b) const override {
        if (b.d_outputs[LAST - Y] != NONE)
            throw std::logic_error("a GRU's last state has no gradient");
        const Term previous = b.output(PREVIOUS - Y);
        const Values d = b.builder.apply("gru_gradient",
                                         {b.d().value, previous.value, b.output(KEPT - Y).value,
                                          b.input(RESET).value, b.input(WEIGHTS).value},
                                         {this->is_fast, int64_t(this->sequences)});
        const Term d_gates{&b.builder, d[0]}, d_sums{&b.builder, d[1]}, d_state{&b.builder, d[2]};
        const Attributes sizes{int64_t(this->hidden), int64_t(3 * this->hidden)};
        b.give(GATES, d_gates);
        b.give(STATE, d_state);
        b.give(BIASES, d_sums.apply("dense_biases", {}, sizes));
        b.give(WEIGHTS, d_sums.apply("dense_weights", {previous}, sizes));
    }
};

// gru_gradient(d, previous, kept, reset, weights; fast, sequences)
template <class T>
struct GruGradient final : Recurrence<T> {
    enum { D, PREVIOUS, KEPT, RESET, WEIGHTS, D_GATES, D_SUMS, D_STATE };

    explicit GruGradient(const Request& request)
        : Recurrence<T>(request, request.type(D).with_rows(request.size(1))) {
        const Type d = request.type(D);
        this->outputs = {d.with_width(3 * d.width),
                         d.with_width(this->kernel.delta_stride(3 * d.width)),
                         d.with_rows(this->sequences)};
    }

    size_t scratch_bytes(size_t count, const Counts& counts) const override {
        const size_t batch = this->batch(count, counts);
        return whole_vectors<T>(batch * this->hidden) * sizeof(T) +
               this->kernel.scratch_bytes(batch);
    }

    void run(const Call& call) const override {
        const size_t H = this->hidden, batch = this->batch(call.rows, call.counts);
        const size_t stride = this->outputs[1].width;
        T *carried = call.at<T>(D_STATE), *d_previous = static_cast<T*>(call.scratch);
        std::fill_n(carried, batch * H, T(0));
        for (size_t end = call.rows; end > 0; end -= batch) {
            const size_t first = end - batch;
            for (size_t row = first; row < end; row++) {
                T* own = carried + (row - first) * H;
                this->is_fast ? step<Fast>(call, row, own) : step<Exact>(call, row, own);
            }
            this->kernel.input_gradient(batch, call.at<T>(D_SUMS) + first * stride, stride,
                                        call.at<T>(WEIGHTS), nullptr, d_previous, H,
                                        d_previous + whole_vectors<T>(batch * H));
            for (size_t i = 0; i < batch * H; i++) carried[i] += d_previous[i];
            for (size_t i = 0; i < batch; i++) {
                if (call.at<T>(RESET)[first + i] != 0) std::fill_n(carried + i * H, H, T(0));
            }
            if (first) call.progress.advance(batch * this->work);
        }
    }

    template <class F>
    void step(const Call& call, size_t row, T* carried) const {
        const size_t H = this->hidden;
        const T *kept = call.at<T>(KEPT) + row * 4 * H, *previous = call.at<T>(PREVIOUS) + row * H;
        const T* d_y = call.at<T>(D) + row * H;
        T* d_gates = call.at<T>(D_GATES) + row * 3 * H;
        T* d_sums = call.at<T>(D_SUMS) + row * this->outputs[1].width;
        for_each_vector<T>(H, [&](size_t i, auto count) {
            const auto d = load(d_y + i, count) + load(carried + i, count);
            const auto r_kept = load(kept + i, count), z_kept = load(kept + H + i, count);
            const auto n_kept = load(kept + 2 * H + i, count);
            const auto r = F::template value<typename F::Gate>(r_kept);
            const auto z = F::template value<typename F::Gate>(z_kept);
            const auto n = F::template value<typename F::Candidate>(n_kept);
            const auto d_n = F::Candidate::chain(d * (1 - z), n_kept);
            const auto d_z = F::Gate::chain(d * (load(previous + i, count) - n), z_kept);
            const auto d_r = F::Gate::chain(d_n * load(kept + 3 * H + i, count), r_kept);
            for (T* to : {d_gates + i, d_sums + i}) {
                store(to, d_r, count);
                store(to + H, d_z, count);
            }
            store(d_gates + 2 * H + i, d_n, count);
            store(d_sums + 2 * H + i, d_n * r, count);
            store(carried + i, d * z, count);
        });
    }
};

Values gru(const Request& given) {
    Request request = given;
    const Attributes sizes{int64_t(request.type(1).width), int64_t(request.type(0).rows)};
    request.inputs.push_back(request.builder.apply("pack", {request.inputs.at(3)}, sizes)[0]);
    const Values outputs = emit<Gru>(request);
    return {outputs[0], outputs[1]};
}

const Registration ALL[] = {{"gru", gru}, {"gru_gradient", emit<GruGradient>}};

}  // namespace
}  // namespace rltools_py::ops
