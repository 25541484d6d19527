// The Gaussian policy's arithmetic. Python keeps its state, and has checked every shape.
#include "kernels/gaussian.h"

#include "python/arrays.h"
#include "python/random.h"

namespace rltools_py::python {
namespace {

constexpr Name INTERNAL{"GaussianPolicy", "an array"};

// `means`, [..., dim], with the distribution that `log_std` gives them.
template <class T>
struct Means {
    Input<T> log_std, values;
    size_t dim;
    Shape leading;
    kernels::Gaussian<T> gaussian;

    Means(nb::handle log_std_array, nb::handle means)
        : log_std(INTERNAL, log_std_array),
          values(INTERNAL, means),
          dim(log_std.size()),
          leading(values.leading(dim)),
          gaussian(log_std.data(), dim) {}

    double work() const { return 4 * drivers::MOVE * values.size(); }

    // Calls function(rows, first row, first number).
    template <class Function>
    void in_runs(LongCall& call, Function function) const {
        call.in_runs(leading.size(), 4 * drivers::MOVE * dim,
                     [&](size_t first, size_t count) { function(count, first, first * dim); });
    }
};

template <class T>
nb::object sample(Generator& generator, nb::handle log_std, nb::handle means_array) {
    const Means<T> means(log_std, means_array);
    const Output<T> actions(means.values.shape), log_probs(means.leading);
    const Hold hold("GaussianPolicy.sample", generator);
    {
        LongCall call(means.work());
        Generator draft = generator;
        draw_noise(draft, actions.data(), actions.size(), call);
        means.in_runs(call, [&](size_t rows, size_t row, size_t at) {
            const T* centres = means.values.data() + at;
            means.gaussian.shift_noise(rows, centres, actions.data() + at);
            means.gaussian.log_probs(rows, centres, actions.data() + at, log_probs.data() + row,
                                     nullptr);
        });
        generator.noise = draft.noise;
    }
    return nb::make_tuple(actions.object(), log_probs.object());
}

template <class T>
nb::object forward(nb::handle log_std, nb::handle means_array, nb::handle actions_array) {
    const Means<T> means(log_std, means_array);
    const Input<T> actions(INTERNAL, actions_array);
    actions.expect(means.values.shape);
    const Output<T> log_probs(means.leading), entropies(means.leading), scores(actions.shape);
    {
        LongCall call(means.work());
        means.in_runs(call, [&](size_t rows, size_t row, size_t at) {
            means.gaussian.log_probs(rows, means.values.data() + at, actions.data() + at,
                                     log_probs.data() + row, scores.data() + at);
            std::fill_n(entropies.data() + row, rows, means.gaussian.entropy());
        });
    }
    return nb::make_tuple(log_probs.object(), entropies.object(), scores.object());
}

template <class T>
nb::object backward(nb::handle log_std, nb::handle scores_array, nb::handle d_log_probs_array,
                    nb::handle d_entropies_array) {
    constexpr const char* CALL = "GaussianPolicy.backward";
    const Means<T> scores(log_std, scores_array);
    const Input<T> d_log_probs({CALL, "d_log_probs"}, d_log_probs_array);
    d_log_probs.expect_rows(scores.leading);
    Input<T> d_entropies;
    if (!d_entropies_array.is_none()) {
        d_entropies = Input<T>({CALL, "d_entropies"}, d_entropies_array);
        d_entropies.expect_rows(scores.leading);
    }
    const Output<T> d_means(scores.values.shape), d_log_std({scores.dim});
    std::fill_n(d_log_std.data(), scores.dim, T(0));
    {
        LongCall call(scores.work());
        scores.in_runs(call, [&](size_t rows, size_t row, size_t at) {
            scores.gaussian.backward(rows, scores.values.data() + at, d_log_probs.data() + row,
                                     d_entropies.data() ? d_entropies.data() + row : nullptr,
                                     d_means.data() + at, d_log_std.data());
        });
    }
    return nb::make_tuple(d_means.object(), d_log_std.object());
}

template <class T>
void bind(nb::module_ module) {
    module.def("gaussian_sample", sample<T>);
    module.def("gaussian_forward", forward<T>);
    module.def("gaussian_backward", backward<T>, any("log_std"), any("scores"), any("d_log_probs"),
               any("d_entropies"));
}

}  // namespace

void init_gaussian(Modules modules) {
    bind<float>(modules.float32);
    bind<double>(modules.float64);
}

}  // namespace rltools_py::python
