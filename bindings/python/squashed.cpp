// The squashed Gaussian policy's arithmetic. Python keeps its state, and holds its locks.
#include "kernels/squashed.h"

#include "python/arrays.h"
#include "python/random.h"

namespace rltools_py::python {
namespace {

// A model's outputs, [..., 2 * dim].
template <class T>
struct Outputs {
    Input<T> values;
    size_t dim;
    Shape leading, actions;

    Outputs(nb::handle outputs, size_t dim)
        : values({"SquashedGaussianPolicy", "the model's output"}, outputs),
          dim(dim),
          leading(values.leading(2 * dim)),
          actions(leading.with(dim)) {}

    // Calls function(rows, first row, first action, outputs, scratch).
    template <class Function>
    void in_runs(LongCall& call, Function function) const {
        drivers::Buffer<T> scratch;
        call.in_runs(leading.size(), WORK * dim, [&](size_t first, size_t count) {
            scratch.reserve(2 * count * dim);
            function(count, first, first * dim, values.data() + 2 * first * dim, scratch.data());
        });
    }

    static constexpr double WORK = 16 * drivers::MOVE;
    double work() const { return WORK * actions.size(); }
};

template <class T>
nb::object mode(nb::handle outputs_array, size_t dim) {
    const Outputs<T> outputs(outputs_array, dim);
    const Output<T> actions(outputs.actions);
    {
        LongCall call(outputs.work());
        outputs.in_runs(call, [&](size_t rows, size_t, size_t at, const T* values, T*) {
            kernels::Squashed<T>::mode(rows, dim, values, actions.data() + at);
        });
    }
    return actions.object();
}

template <class T>
nb::object sample(Generator& generator, nb::handle outputs_array, size_t dim) {
    const Outputs<T> outputs(outputs_array, dim);
    const Output<T> actions(outputs.actions), noise(outputs.actions), log_probs(outputs.leading);
    {
        LongCall call(outputs.work());
        Generator draft = generator;
        draw_noise(draft, noise.data(), noise.size(), call);
        outputs.in_runs(call, [&](size_t rows, size_t row, size_t at, const T* values, T* scratch) {
            kernels::Squashed<T>::sample(rows, dim, values, noise.data() + at, actions.data() + at,
                                         log_probs.data() + row, scratch);
        });
        generator.noise = draft.noise;
    }
    return nb::make_tuple(actions.object(), log_probs.object(), noise.object());
}

template <class T>
nb::object backward(nb::handle outputs_array, size_t dim, nb::handle noise_array,
                    nb::handle d_actions_array, nb::handle d_log_probs_array) {
    constexpr const char* CALL = "SquashedGaussianPolicy.backward";
    const Outputs<T> outputs(outputs_array, dim);
    const Input<T> noise({CALL, "noise"}, noise_array),
        d_actions({CALL, "d_actions"}, d_actions_array);
    const Input<T> d_log_probs({CALL, "d_log_probs"}, d_log_probs_array);
    noise.expect(outputs.actions);
    d_actions.expect_rows(outputs.actions);
    d_log_probs.expect_rows(outputs.leading);
    const Output<T> d_outputs(outputs.values.shape);
    {
        LongCall call(outputs.work());
        outputs.in_runs(call, [&](size_t rows, size_t row, size_t at, const T* values, T* scratch) {
            kernels::Squashed<T>::backward(rows, dim, values, noise.data() + at,
                                           d_actions.data() + at, d_log_probs.data() + row,
                                           d_outputs.data() + 2 * at, scratch);
        });
    }
    return d_outputs.object();
}

template <class T>
void bind(nb::module_ module) {
    module.def("squashed_mode", mode<T>);
    module.def("squashed_sample", sample<T>);
    module.def("squashed_backward", backward<T>, any("outputs"), any("dim"), any("noise"),
               any("d_actions"), any("d_log_probs"));
}

}  // namespace

void init_squashed(Modules modules) {
    bind<float>(modules.float32);
    bind<double>(modules.float64);
}

}  // namespace rltools_py::python
