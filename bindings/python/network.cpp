#include "python/network.h"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "kernels/arrays.h"
#include "python/scalars.h"
#include "python/shapes.h"

namespace rltools_py::python {
namespace {

template <class T>
void zero_grad(Store<T>& store, const char* call) {
    const Hold hold(call, store);
    std::fill_n(store.gradients.data(), store.gradients.size(), T(0));
}

template <class T>
void copy_from(Store<T>& store, const char* call, Store<T>& other, nb::handle tau) {
    const double weight = to_real({call, "tau"}, tau, 0, 1);
    const size_t size = store.values.size();
    if (other.values.size() != size) Name{call, "other"}.fail("has another size.");
    const Hold hold(call, store, &other);
    if (&other == &store || weight == 0) return;
    const LongCall long_call(size * drivers::MOVE);
    if (weight == 1) {
        std::copy_n(other.values.data(), size, store.values.data());
    } else {
        kernels::Arrays<T>::blend(store.values.data(), other.values.data(), size, T(weight));
    }
}

// The arguments of a pass.
template <class T>
struct Arguments {
    Input<T> x;
    Flags reset;
    Shape leading;
    nb::object state;  // a copy, which the pass advances
    drivers::Rows<T> rows;

    // A recurrent model takes [steps, batch, width], or one `step` of it.
    Arguments(const char* call, const drivers::Plan& plan, bool step, nb::handle given,
              nb::handle start, nb::handle resets)
        : x({call, "x"}, given), leading(x.leading(plan.inputs)), rows{leading.size()} {
        if (!plan.state_size && !step) {
            if (!start.is_none() || !resets.is_none()) {
                Name{call, "state or reset"}.fail(
                    "was given, expected None: the model is not recurrent.");
            }
            return;
        }
        if (!step && leading.ndim() != 2) {
            Name{call, "x"}.fail("has shape " + x.shape.text() + ", expected (steps, batch, " +
                                 std::to_string(plan.inputs) +
                                 "), since the model is recurrent. For one step, call step.");
        }
        const Shape batch = step ? leading : Shape{leading[1]};
        const Output<T> copy(batch.with(plan.state_size));
        std::fill_n(copy.data(), copy.size(), T(0));
        if (!start.is_none()) {
            const Input<T> values({call, "state"}, start);
            values.expect(copy.shape);
            std::copy_n(values.data(), copy.size(), copy.data());
        }
        if (!resets.is_none()) {
            reset = Flags({call, "reset"}, resets);
            reset.expect_rows(leading);
        }
        state = copy.object();
        rows.batch = batch.size();
        rows.state = copy.data();
    }

    // Called last, since `keep_off` may have moved the inputs.
    const drivers::Rows<T>& with(T* outputs) {
        rows.inputs = x.data();
        rows.reset = reset.data();
        rows.outputs = outputs;
        return rows;
    }
};

template <class T>
void infer(const char* call, BoundNetwork<T>& self, const drivers::Rows<T>& rows) {
    const Hold hold(call, self);
    LongCall long_call(self.model.work(rows.count));
    self.model.prepare(self.workspace, rows.count);
    self.model.evaluate(self.workspace, rows, long_call);
}

// For each layer: its kind, inputs, outputs and activation, and drivers::Node's previous and end.
using Layers = std::vector<std::tuple<int, size_t, size_t, int, ptrdiff_t, size_t>>;

template <class T>
void bind(nb::module_ module) {
    const auto view_of = [](drivers::Buffer<T> Store<T>::* member) {
        return [member](nb::pointer_and_handle<Store<T>> self) {
            return view(self.h, (self.p->*member).data(), {(self.p->*member).size()});
        };
    };
    nb::class_<Store<T>, Lock>(module, "Store")
        .def(nb::init<size_t>())
        .def_prop_ro("values", view_of(&Store<T>::values))
        .def_prop_ro("gradients", view_of(&Store<T>::gradients))
        .def("zero_grad", zero_grad<T>)
        .def("copy_from", copy_from<T>, any("call"), nb::arg("other"), any("tau"));

    using Self = BoundNetwork<T>;
    nb::class_<Self, Store<T>>(module, "Network")
        .def(
            "__init__",
            [](Self* self, const LoadedShape& shape, const Layers& description) {
                std::vector<drivers::Node> nodes;
                for (const auto& [kind, inputs, outputs, activation, previous, end] : description) {
                    nodes.push_back({{inputs, outputs, Activation(activation)},
                                     drivers::Kind(kind),
                                     previous,
                                     end});
                }
                new (self) Self(shape.as<Network<T>>(), drivers::Plan(std::move(nodes)));
            })
        .def_ro("forwards", &Self::forwards)
        .def("evaluate", &Self::evaluate, any("call"), any("x"), any("out"), any("state"),
             any("reset"))
        .def("step", &Self::step, any("call"), any("x"), any("state"), any("reset"))
        .def("forward", &Self::forward, any("call"), any("x"), any("state"), any("reset"))
        .def("backward", &Self::backward, any("call"), any("d_output"), any("skip"),
             any("input_gradient"));
}

}  // namespace

template <class T>
nb::object BoundNetwork<T>::evaluate(const char* call, nb::handle x, nb::handle out,
                                     nb::handle state, nb::handle reset) {
    Arguments<T> given(call, model.plan, false, x, state, reset);
    const Output<T> output({call, "out"}, out, given.leading.with(model.plan.outputs));
    output.keep_off(given.x, given.reset);
    infer(call, *this, given.with(output.data()));
    return output.object();
}

template <class T>
nb::object BoundNetwork<T>::step(const char* call, nb::handle x, nb::handle state,
                                 nb::handle reset) {
    Arguments<T> given(call, model.plan, true, x, state, reset);
    const Output<T> output(given.leading.with(model.plan.outputs));
    infer(call, *this, given.with(output.data()));
    return nb::make_tuple(output.object(), given.state);
}

template <class T>
nb::object BoundNetwork<T>::forward(const char* call, nb::handle x, nb::handle state,
                                    nb::handle reset) {
    Arguments<T> given(call, model.plan, false, x, state, reset);
    const Output<T> output(given.leading.with(model.plan.outputs));
    const Hold hold(call, *this);
    {
        LongCall long_call(model.work(given.rows.count));
        model.forward(workspace, given.with(output.data()), long_call);
    }
    rows = given.leading;
    forwards++;
    return output.object();
}

template <class T>
nb::object BoundNetwork<T>::backward(const char* call, nb::handle d_output, nb::handle skip,
                                     nb::handle input_gradient) {
    const Name name{call, "d_output"};
    const Input<T> gradient(name, d_output);
    const bool wants_input = to_flag({call, "input_gradient"}, input_gradient);
    const char* skipped = nullptr;
    if (!skip.is_none()) {
        const auto flags = nb::cast<nb::bytes>(skip);
        if (flags.size() != model.plan.trained_layers) Name{call, "skip"}.fail("does not fit.");
        skipped = flags.c_str();
    }
    const Hold hold(call, *this);
    if (!forwards) name.fail("has no pass to go back through: call forward first.");
    gradient.expect_rows(rows.with(model.plan.outputs), " It follows the last forward.");
    nb::object d_input =
        wants_input ? new_array(TYPE<T>, rows.with(model.plan.inputs)) : nb::none();
    T* d_inputs = wants_input ? static_cast<T*>(PyArray_DATA(numpy(d_input))) : nullptr;
    {
        LongCall long_call(2 * model.work(rows.size()));
        model.backward(workspace, gradient.data(), skipped, d_inputs, long_call);
    }
    return d_input;
}

void init_network(Modules modules) {
    bind<float>(modules.float32);
    bind<double>(modules.float64);
}

}  // namespace rltools_py::python
