// lstm is the recurrent half of torch's LSTM: see recurrence.h. Its state is h, and then c.
#include "ops/activations.h"
#include "ops/recurrence.h"

namespace rltools_py::ops {
namespace {

using namespace simd;

struct Lstm {
    static constexpr size_t GATES = 4, STATE = 2, KEPT = 6;
    enum Gate { INPUT, FORGET, CANDIDATE, OUTPUT };
    // After the gates' values comes the tanh of the new c.
    enum Kept { OLD_CELL, FIRST_GATE, SQUASHED = FIRST_GATE + GATES };

    template <class T>
    static void step(const CellStep<T> s) {
        const size_t H = s.hidden;
        for_each_vector<T>(H, [&](size_t i, auto count) {
            Vector<T> gates[GATES];
#pragma GCC unroll 4
            for (size_t g = 0; g < GATES; g++) {
                const auto sum = load(s.gates + g * H + i, count) + load(s.sums + g * H + i, count);
                gates[g] = g == CANDIDATE ? Tanh::value(sum) : Sigmoid::value(sum);
                store(s.kept + (FIRST_GATE + g) * H + i, gates[g], count);
            }
            const auto cell = gates[FORGET] * load(s.kept + OLD_CELL * H + i, count) +
                              gates[INPUT] * gates[CANDIDATE];
            const auto squashed = Tanh::value(cell);
            store(s.kept + SQUASHED * H + i, squashed, count);
            store(s.state + i, gates[OUTPUT] * squashed, count);
            store(s.state + H + i, cell, count);
        });
    }

    template <class T>
    static void back(const CellGradient<T> s) {
        const size_t H = s.hidden;
        for_each_vector<T>(H, [&](size_t i, auto count) {
            const auto kept = [&](size_t part) { return load(s.kept + part * H + i, count); };
            const auto gate = [&](size_t g) { return kept(FIRST_GATE + g); };
            const auto arriving = [&](size_t at) {
                return load(s.d_state + at, count) + load(s.carried + at, count);
            };
            const auto give = [&](size_t g, Vector<T> d) {
                d = g == CANDIDATE ? Tanh::chain(d, gate(g)) : Sigmoid::chain(d, gate(g));
                store(s.d_gates + g * H + i, d, count);
                store(s.d_sums + g * H + i, d, count);
            };
            const auto d_hidden = arriving(i);
            const auto d_cell =
                arriving(H + i) + Tanh::chain(d_hidden * gate(OUTPUT), kept(SQUASHED));
            give(INPUT, d_cell * gate(CANDIDATE));
            give(FORGET, d_cell * kept(OLD_CELL));
            give(CANDIDATE, d_cell * gate(INPUT));
            give(OUTPUT, d_hidden * kept(SQUASHED));
            store(s.carried + i, Vector<T>{}, count);
            store(s.carried + H + i, d_cell * gate(FORGET), count);
        });
    }
};

const Registration LSTM{"lstm", Recurrent<Lstm>::emit};

}  // namespace
}  // namespace rltools_py::ops
