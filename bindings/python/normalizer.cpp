#include "python/normalizer.h"

#include <nanobind/stl/vector.h>

#include "python/arrays.h"
#include "python/instantiations.h"

namespace rltools_py::python {
namespace {

// Calls function(input) with `value` in float32 if both it and the normalizer are, and else in
// float64.
template <class Function>
auto with_input(const BoundNormalizer& self, Name name, nb::handle value, Function function) {
    const nb::object array = to_ndarray(name, value);
    if (self.dtype == Dtype::FLOAT32 && PyArray_TYPE(numpy(array)) == NPY_FLOAT32) {
        return function(Input<float>(name, array));
    }
    return function(Input<double>(name, array));
}

void update(BoundNormalizer& self, nb::handle x, bool any_size) {
    const Name name{"RunningNormalizer.update", "x"};
    with_input(self, name, x, [&](const auto& input) {
        const size_t rows = input.leading(self.dim).size();
        if (self.batch_size && rows != self.batch_size && !any_size) {
            name.fail("has " + std::to_string(rows) + " rows, expected batch_size, " +
                      std::to_string(self.batch_size) + ", under the rule \"batch_average\".");
        }
        rl::Moments batch(self.dim);
        {
            LongCall call(input.size() * MOVE);
            batch.add(input.data(), rows, call);
        }
        const Guard guard(name.call, self);
        if (!self.update(batch)) {
            name.fail(
                "holds NaN, infinity or a number too large, expected finite numbers. Nothing was "
                "changed.");
        }
    });
}

template <bool INVERSE, class In, class Out>
void map_rows(const rl::ColumnMap& map, size_t rows, size_t dim, const In* x, Out* y) {
    if constexpr (sizeof(In) >= sizeof(Out)) {
        LongCall long_call(rows * dim * MOVE);
        long_call.in_runs(rows, dim * MOVE, [&](size_t first, size_t count) {
            const size_t at = first * dim;
            INVERSE ? map.invert(x + at, count, y + at) : map.apply(x + at, count, y + at);
        });
    }
}

template <bool INVERSE>
Any transform(BoundNormalizer& self, nb::handle x, nb::handle out) {
    const char* call = INVERSE ? "RunningNormalizer.denormalize" : "RunningNormalizer.normalize";
    return with_input(self, {call, "x"}, x, [&](auto input) {
        const Shape leading = input.leading(self.dim);
        const AnyOutput output({call, "out"}, out, numpy_type(self.dtype), leading.with(self.dim));
        output.keep_off(input);
        const Guard guard(call, self);
        with_float(self.dtype, [&](auto zero) {
            map_rows<INVERSE>(self.map(), leading.size(), self.dim, input.data(),
                              reinterpret_cast<decltype(zero)*>(output.bytes()));
        });
        return output.object();
    });
}

void merge(BoundNormalizer& self, BoundNormalizer& other) {
    const Name name{"RunningNormalizer.merge", "other"};
    if (other.dim != self.dim) name.fail("has another dim.");
    const Guard guard(name.call, self, &other);
    if (!self.merge(other)) name.fail("has statistics that are not finite. Nothing was changed.");
}

}  // namespace

void init_normalizer(nb::module_ module) {
    using Self = BoundNormalizer;
    nb::class_<Self, Lock>(module, "Normalizer")
        .def(
            "__init__",
            [](Self* self, Dtype dtype, size_t dim, double epsilon, double clip, size_t batch_size,
               const Instantiation* rule) {
                new (self) Self(dtype, dim, epsilon, clip, batch_size,
                                rule ? &rule->as<rl::AveragingRule>() : nullptr);
            },
            nb::arg("dtype"), nb::arg("dim"), nb::arg("epsilon"), nb::arg("clip"),
            nb::arg("batch_size"), any("rule"))
        .def("update", update, any("x"), nb::arg("any_size"))
        .def("normalize", transform<false>, any("x"), any("out"))
        .def("denormalize", transform<true>, any("x"), any("out"))
        .def("merge", merge)
        .def("forget_map", &Self::forget_map)
        .def_ro("batch_size", &Self::batch_size)
        .def_rw("count", &Self::count)
        .def_rw("batches", &Self::batches)
        .def("exact", &Self::exact)
        .def("restore",
             [](Self& self, nb::handle exact) {
                 self.restore(memory_of<double>(exact, 2 * self.dim));
             })
        // Views of the exact statistics, and of the two counts.
        .def_prop_ro("memory",
                     [](nb::pointer_and_handle<Self> self) -> Any {
                         return nb::make_tuple(view(self.h, self.p->memory(), {2 * self.p->dim}),
                                               view(self.h, &self.p->count, {2}));
                     })
        // The means, and then the deviations.
        .def_prop_ro("shown", [](nb::pointer_and_handle<Self> self) -> Any {
            return view(self.h, numpy_type(self.p->dtype), self.p->shown.data(), {2, self.p->dim});
        });
}

}  // namespace rltools_py::python
