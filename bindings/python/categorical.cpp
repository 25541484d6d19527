// The categorical policy's arithmetic. Python keeps its state, and holds its locks.
#include "kernels/categorical.h"

#include "python/arrays.h"
#include "python/random.h"

namespace rltools_py::python {
namespace {

constexpr Name INTERNAL{"CategoricalPolicy", "an array"};

template <class T>
struct Logits {
    Input<T> values;
    size_t count;
    Shape leading;

    Logits(nb::handle logits, size_t count)
        : values(INTERNAL, logits), count(count), leading(values.leading(count)) {
        if (!count) INTERNAL.fail("has no logits.");
    }

    // Calls function(row, its distribution).
    template <class Function>
    void for_each_row(Function function) const {
        LongCall call(64 * drivers::MOVE * values.size());
        call.in_runs(leading.size(), 64 * drivers::MOVE * count, [&](size_t first, size_t rows) {
            for (size_t row = first; row < first + rows; row++) {
                function(row, kernels::Categorical<T>(values.data() + row * count, count));
            }
        });
    }

    size_t action(const Input<int64_t>& actions, size_t row) const {
        return std::min<size_t>(actions.data()[row], count - 1);
    }
};

template <class T>
nb::object sample(Generator& generator, nb::handle logits_array, size_t count) {
    const Logits<T> logits(logits_array, count);
    const Output<int64_t> actions(logits.leading);
    const Output<T> log_probs(logits.leading);
    kernels::Noise noise = generator.noise;
    noise.fill(log_probs.data(), log_probs.size());
    logits.for_each_row([&](size_t row, const auto& choices) {
        const size_t action = choices.choose(log_probs.data()[row]);
        actions.data()[row] = action;
        log_probs.data()[row] = choices.log_prob(action);
    });
    generator.noise = noise;
    return nb::make_tuple(actions.object(), log_probs.object());
}

template <class T>
nb::object forward(nb::handle logits_array, size_t count, nb::handle actions_array) {
    const Logits<T> logits(logits_array, count);
    const Input<int64_t> actions(INTERNAL, actions_array);
    actions.expect(logits.leading);
    const Output<T> log_probs(logits.leading), entropies(logits.leading);
    logits.for_each_row([&](size_t row, const auto& choices) {
        log_probs.data()[row] = choices.log_prob(logits.action(actions, row));
        entropies.data()[row] = choices.entropy();
    });
    return nb::make_tuple(log_probs.object(), entropies.object());
}

template <class T>
nb::object backward(nb::handle logits_array, size_t count, nb::handle actions_array,
                    nb::handle d_log_probs_array, nb::handle d_entropies_array) {
    constexpr const char* CALL = "CategoricalPolicy.backward";
    const Logits<T> logits(logits_array, count);
    const Input<int64_t> actions(INTERNAL, actions_array);
    const Input<T> d_log_probs({CALL, "d_log_probs"}, d_log_probs_array);
    const auto d_entropies = d_entropies_array.is_none()
                                 ? Input<T>()
                                 : Input<T>({CALL, "d_entropies"}, d_entropies_array);
    actions.expect(logits.leading);
    d_log_probs.expect_rows(logits.leading);
    if (d_entropies.data()) d_entropies.expect_rows(logits.leading);
    const Output<T> d_logits(logits.values.shape);
    logits.for_each_row([&](size_t row, const auto& choices) {
        choices.backward(logits.action(actions, row), d_log_probs.data()[row],
                         d_entropies.data() ? d_entropies.data()[row] : 0,
                         d_logits.data() + row * count);
    });
    return d_logits.object();
}

template <class T>
void bind(nb::module_ module) {
    module.def("categorical_sample", sample<T>);
    module.def("categorical_forward", forward<T>);
    module.def("categorical_backward", backward<T>, any("logits"), any("count"), any("actions"),
               any("d_log_probs"), any("d_entropies"));
}

}  // namespace

void init_categorical(Modules modules) {
    bind<float>(modules.float32);
    bind<double>(modules.float64);
}

}  // namespace rltools_py::python
