#include "python/normalizer.h"

#include <nanobind/stl/vector.h>

#include "python/arrays.h"

namespace rltools_py::python {
namespace {

// Calls function(input) with `value` in T if that loses nothing, and else in float64.
template <class T, class Function>
auto with_input(Name name, nb::handle value, Function function) {
    const nb::object array = to_ndarray(name, value);
    if (PyArray_TYPE(numpy(array)) == TYPE<T>) return function(Input<T>(name, array));
    return function(Input<double>(name, array));
}

template <class T>
void update(BoundNormalizer<T>& self, nb::handle x, bool any_size) {
    const Name name{"RunningNormalizer.update", "x"};
    with_input<T>(name, x, [&](const auto& input) {
        const size_t rows = input.leading(self.dim).size();
        if (self.batch_size && rows != self.batch_size && !any_size) {
            name.fail("has " + std::to_string(rows) + " rows, expected batch_size, " +
                      std::to_string(self.batch_size) + ", under the rule \"batch_average\".");
        }
        kernels::Moments batch(self.dim);
        {
            LongCall call(input.size() * drivers::MOVE);
            call.in_runs(rows, self.dim * drivers::MOVE, [&](size_t first, size_t count) {
                batch.add(input.data() + first * self.dim, count);
            });
        }
        const Hold hold(name.call, self);
        if (!self.update(batch)) {
            name.fail(
                "holds NaN, infinity or a number too large, expected finite numbers. "
                "Nothing was changed.");
        }
    });
}

template <class T, bool INVERSE>
nb::object transform(BoundNormalizer<T>& self, nb::handle x, nb::handle out) {
    const char* call = INVERSE ? "RunningNormalizer.denormalize" : "RunningNormalizer.normalize";
    return with_input<T>({call, "x"}, x, [&](auto input) {
        const Shape leading = input.leading(self.dim);
        const Output<T> output({call, "out"}, out, leading.with(self.dim));
        output.keep_off(input);
        const Hold hold(call, self);
        const kernels::ColumnMap& map = self.map();
        {
            LongCall long_call(input.size() * drivers::MOVE);
            long_call.in_runs(leading.size(), self.dim * drivers::MOVE,
                              [&](size_t first, size_t count) {
                                  const size_t at = first * self.dim;
                                  if (INVERSE) {
                                      map.invert(input.data() + at, count, output.data() + at);
                                  } else {
                                      map.apply(input.data() + at, count, output.data() + at);
                                  }
                              });
        }
        return output.object();
    });
}

template <class T>
void merge(BoundNormalizer<T>& self, BoundNormalizer<T>& other) {
    const Name name{"RunningNormalizer.merge", "other"};
    if (other.dim != self.dim) name.fail("has another dim.");
    const Hold hold(name.call, self, &other);
    if (!self.merge(other)) name.fail("has statistics that are not finite. Nothing was changed.");
}

template <class T>
void bind(nb::module_ module) {
    using Self = BoundNormalizer<T>;
    using Owned = nb::pointer_and_handle<Self>;
    nb::class_<Self, Lock>(module, "Normalizer")
        .def(nb::init<size_t, double, double, size_t>())
        .def("update", update<T>, any("x"), any("any_size"))
        .def("normalize", transform<T, false>, any("x"), any("out"))
        .def("denormalize", transform<T, true>, any("x"), any("out"))
        .def("merge", merge<T>)
        .def_rw("count", &Self::count)
        .def_rw("batches", &Self::batches)
        .def("exact", &Self::exact)
        .def("restore",
             [](Self& self, nb::handle exact) {
                 self.restore(memory_of<double>(exact, 2 * self.dim));
             })
        .def_prop_ro("mean",
                     [](Owned self) { return view(self.h, self.p->mean.data(), {self.p->dim}); })
        .def_prop_ro("std", [](Owned self) {
            return view(self.h, self.p->deviation.data(), {self.p->dim});
        });
}

}  // namespace

void init_normalizer(Modules modules) {
    bind<float>(modules.float32);
    bind<double>(modules.float64);
}

}  // namespace rltools_py::python
