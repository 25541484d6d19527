// gru(...; bfloat16, fast_tanh) is the recurrent half of torch's GRU: see recurrence.h.
#include "ops/activations.h"
#include "ops/recurrence.h"

namespace rltools_py::ops {
namespace {

using namespace simd;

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

template <class F>
struct Gru {
    // What is kept: the reset gate, the update gate, the candidate, and its sum on the state.
    static constexpr size_t GATES = 3, STATE = 1, KEPT = 4;

    template <class T>
    static void step(const CellStep<T> s) {
        const size_t H = s.hidden;
        for_each_vector<T>(H, [&](size_t i, auto count) {
            const auto r_sum = load(s.gates + i, count) + load(s.sums + i, count);
            const auto z_sum = load(s.gates + H + i, count) + load(s.sums + H + i, count);
            const auto r = F::Gate::value(r_sum), z = F::Gate::value(z_sum);
            const auto on_state = load(s.sums + 2 * H + i, count);
            const auto n_sum = load(s.gates + 2 * H + i, count) + r * on_state;
            const auto n = F::Candidate::value(n_sum);
            store(s.kept + i, F::kept(r_sum, r), count);
            store(s.kept + H + i, F::kept(z_sum, z), count);
            store(s.kept + 2 * H + i, F::kept(n_sum, n), count);
            store(s.kept + 3 * H + i, on_state, count);
            store(s.state + i, n + z * (load(s.previous + i, count) - n), count);
        });
    }

    template <class T>
    static void back(const CellGradient<T> s) {
        const size_t H = s.hidden;
        for_each_vector<T>(H, [&](size_t i, auto count) {
            const auto d = load(s.d_state + i, count) + load(s.carried + i, count);
            const auto r_kept = load(s.kept + i, count), z_kept = load(s.kept + H + i, count);
            const auto n_kept = load(s.kept + 2 * H + i, count);
            const auto r = F::template value<typename F::Gate>(r_kept);
            const auto z = F::template value<typename F::Gate>(z_kept);
            const auto n = F::template value<typename F::Candidate>(n_kept);
            const auto d_n = F::Candidate::chain(d * (1 - z), n_kept);
            const auto d_z = F::Gate::chain(d * (load(s.previous + i, count) - n), z_kept);
            const auto d_r = F::Gate::chain(d_n * load(s.kept + 3 * H + i, count), r_kept);
            for (T* to : {s.d_gates + i, s.d_sums + i}) {
                store(to, d_r, count);
                store(to + H, d_z, count);
            }
            store(s.d_gates + 2 * H + i, d_n, count);
            store(s.d_sums + 2 * H + i, d_n * r, count);
            store(s.carried + i, d * z, count);
        });
    }
};

Values gru(const Request& request) {
    return request.get<bool>("fast_tanh") ? Recurrent<Gru<Fast>>::emit(request)
                                          : Recurrent<Gru<Exact>>::emit(request);
}

const Registration GRU{"gru", gru};

}  // namespace
}  // namespace rltools_py::ops
