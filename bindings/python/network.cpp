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

using Layers = std::vector<std::tuple<size_t, size_t, int>>;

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
        .def("__init__",
             [](Self* self, const LoadedShape& shape, const Layers& description) {
                 std::vector<LayerShape> layers;
                 for (const auto& [inputs, outputs, activation] : description) {
                     layers.push_back({inputs, outputs, Activation(activation)});
                 }
                 new (self) Self(shape.as<Network<T>>(), layers);
             })
        .def_ro("forwards", &Self::forwards)
        .def("evaluate", &Self::evaluate, any("call"), any("x"), any("out"))
        .def("forward", &Self::forward, any("call"), any("x"))
        .def("backward", &Self::backward, any("call"), any("d_output"), any("skip"),
             any("input_gradient"));
}

}  // namespace

template <class T>
nb::object BoundNetwork<T>::evaluate(const char* call, nb::handle x, nb::handle out) {
    Input<T> input({call, "x"}, x);
    const Shape leading = input.leading(model.inputs());
    const Output<T> output({call, "out"}, out, leading.with(model.outputs()));
    output.keep_off(input);
    const Hold hold(call, *this);
    {
        LongCall long_call(model.work(leading.size()));
        model.prepare(workspace, leading.size());
        model.evaluate(workspace, leading.size(), input.data(), output.data(), long_call);
    }
    return output.object();
}

template <class T>
nb::object BoundNetwork<T>::forward(const char* call, nb::handle x) {
    const Input<T> input({call, "x"}, x);
    const Shape leading = input.leading(model.inputs());
    const Output<T> output(leading.with(model.outputs()));
    const Hold hold(call, *this);
    {
        LongCall long_call(model.work(leading.size()));
        model.forward(workspace, leading.size(), input.data(), output.data(), long_call);
    }
    rows = leading;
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
        if (flags.size() != model.layer_count()) Name{call, "skip"}.fail("does not fit.");
        skipped = flags.c_str();
    }
    const Hold hold(call, *this);
    if (!forwards) name.fail("has no pass to go back through: call forward first.");
    gradient.expect_rows(rows.with(model.outputs()), " It follows the last forward.");
    nb::object d_input = wants_input ? new_array(TYPE<T>, rows.with(model.inputs())) : nb::none();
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
