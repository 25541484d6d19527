// The recurrent layers' cells, for the CPU and for CUDA.
//
// A cell says how many times the hidden width its GATES, its STATE and what is KEPT of a row are.
// Its `step` and the gradient of that, `back`, work on column i, and on as many more as `lanes`
// loads and stores at once.
#pragma once

#include "ops/activations.h"

namespace rltools_py::ops {

// One row of a step. `sums` is the product on `previous`, which is the state's first part. `kept`
// starts with its other parts.
template <class T>
struct CellStep {
    size_t hidden;
    const T *gates, *sums, *previous;
    T *kept, *state;
};

// `carried` is the gradient of the row's state from later steps. It becomes that of the state
// before, but for what goes through `sums`.
template <class T>
struct CellGradient {
    size_t hidden;
    const T *d_state, *previous, *kept;
    T *carried, *d_gates, *d_sums;
};

// A GRU's functions of the two gates and of the candidate. `kept` is what the gradient needs of
// each.
struct ExactGates {
    using Gate = Sigmoid;
    using Candidate = Tanh;

    template <class V>
    RLTOOLS_PY_EVERYWHERE static V kept(V, V value) {
        return value;
    }
    template <class Function, class V>
    RLTOOLS_PY_EVERYWHERE static V value(V kept) {
        return kept;
    }
};

// rl-tools' FAST_TANH.
struct FastGates {
    struct Gate {
        template <class V>
        RLTOOLS_PY_EVERYWHERE static V value(V x) {
            return FastTanh::value(x / 2) / 2 + simd::Element<V>(0.5);
        }
        template <class V>
        RLTOOLS_PY_EVERYWHERE static V chain(V d, V x) {
            return FastTanh::chain(d, x / 2) / 4;
        }
    };
    using Candidate = FastTanh;

    template <class V>
    RLTOOLS_PY_EVERYWHERE static V kept(V sum, V) {
        return sum;
    }
    template <class Function, class V>
    RLTOOLS_PY_EVERYWHERE static V value(V kept) {
        return Function::value(kept);
    }
};

template <class F>
struct GruCell {
    // What is kept: the reset gate, the update gate, the candidate, and its sum on the state.
    static constexpr size_t GATES = 3, STATE = 1, KEPT = 4;

    template <class T, class Lanes>
    RLTOOLS_PY_EVERYWHERE static void step(const CellStep<T> s, size_t i, Lanes lanes) {
        const size_t H = s.hidden;
        const auto r_sum = lanes.load(s.gates + i) + lanes.load(s.sums + i);
        const auto z_sum = lanes.load(s.gates + H + i) + lanes.load(s.sums + H + i);
        const auto r = F::Gate::value(r_sum), z = F::Gate::value(z_sum);
        const auto on_state = lanes.load(s.sums + 2 * H + i);
        const auto n_sum = lanes.load(s.gates + 2 * H + i) + r * on_state;
        const auto n = F::Candidate::value(n_sum);
        lanes.store(s.kept + i, F::kept(r_sum, r));
        lanes.store(s.kept + H + i, F::kept(z_sum, z));
        lanes.store(s.kept + 2 * H + i, F::kept(n_sum, n));
        lanes.store(s.kept + 3 * H + i, on_state);
        lanes.store(s.state + i, n + z * (lanes.load(s.previous + i) - n));
    }

    template <class T, class Lanes>
    RLTOOLS_PY_EVERYWHERE static void back(const CellGradient<T> s, size_t i, Lanes lanes) {
        const size_t H = s.hidden;
        const auto d = lanes.load(s.d_state + i) + lanes.load(s.carried + i);
        const auto r_kept = lanes.load(s.kept + i), z_kept = lanes.load(s.kept + H + i);
        const auto n_kept = lanes.load(s.kept + 2 * H + i);
        const auto r = F::template value<typename F::Gate>(r_kept);
        const auto z = F::template value<typename F::Gate>(z_kept);
        const auto n = F::template value<typename F::Candidate>(n_kept);
        const auto d_n = F::Candidate::chain(d * (1 - z), n_kept);
        const auto d_z = F::Gate::chain(d * (lanes.load(s.previous + i) - n), z_kept);
        const auto d_r = F::Gate::chain(d_n * lanes.load(s.kept + 3 * H + i), r_kept);
        lanes.store(s.d_gates + i, d_r), lanes.store(s.d_sums + i, d_r);
        lanes.store(s.d_gates + H + i, d_z), lanes.store(s.d_sums + H + i, d_z);
        lanes.store(s.d_gates + 2 * H + i, d_n), lanes.store(s.d_sums + 2 * H + i, d_n * r);
        lanes.store(s.carried + i, d * z);
    }
};

// Its state is h, and then c.
struct LstmCell {
    static constexpr size_t GATES = 4, STATE = 2, KEPT = 6;
    enum Gate { INPUT, FORGET, CANDIDATE, OUTPUT };
    // After the gates' values comes the tanh of the new c.
    enum Kept { OLD_CELL, FIRST_GATE, SQUASHED = FIRST_GATE + GATES };

    template <class T, class Lanes>
    RLTOOLS_PY_EVERYWHERE static void step(const CellStep<T> s, size_t i, Lanes lanes) {
        const size_t H = s.hidden;
        const auto gate = [&](size_t g, auto function) {
            const auto value =
                function.value(lanes.load(s.gates + g * H + i) + lanes.load(s.sums + g * H + i));
            return lanes.store(s.kept + (FIRST_GATE + g) * H + i, value), value;
        };
        const auto input = gate(INPUT, Sigmoid{}), forget = gate(FORGET, Sigmoid{});
        const auto candidate = gate(CANDIDATE, Tanh{}), output = gate(OUTPUT, Sigmoid{});
        const auto cell = forget * lanes.load(s.kept + OLD_CELL * H + i) + input * candidate;
        const auto squashed = Tanh::value(cell);
        lanes.store(s.kept + SQUASHED * H + i, squashed);
        lanes.store(s.state + i, output * squashed);
        lanes.store(s.state + H + i, cell);
    }

    template <class T, class Lanes>
    RLTOOLS_PY_EVERYWHERE static void back(const CellGradient<T> s, size_t i, Lanes lanes) {
        using V = decltype(lanes.load(s.kept));
        const size_t H = s.hidden;
        const auto kept = [&](size_t part) { return lanes.load(s.kept + part * H + i); };
        const auto gate = [&](size_t g) { return kept(FIRST_GATE + g); };
        const auto arriving = [&](size_t at) {
            return lanes.load(s.d_state + at) + lanes.load(s.carried + at);
        };
        const auto give = [&](size_t g, V d) {
            d = g == CANDIDATE ? Tanh::chain(d, gate(g)) : Sigmoid::chain(d, gate(g));
            lanes.store(s.d_gates + g * H + i, d);
            lanes.store(s.d_sums + g * H + i, d);
        };
        const V d_hidden = arriving(i);
        const V d_cell = arriving(H + i) + Tanh::chain(d_hidden * gate(OUTPUT), kept(SQUASHED));
        give(INPUT, d_cell * gate(CANDIDATE));
        give(FORGET, d_cell * kept(OLD_CELL));
        give(CANDIDATE, d_cell * gate(INPUT));
        give(OUTPUT, d_hidden * kept(SQUASHED));
        lanes.store(s.carried + i, V{});
        lanes.store(s.carried + H + i, d_cell * gate(FORGET));
    }
};

}  // namespace rltools_py::ops
