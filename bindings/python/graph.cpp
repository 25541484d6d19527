#include "python/graph.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "core/activation.h"
#include "program/gradient.h"
#include "python/arrays.h"

namespace rltools_py::python {
namespace {

using namespace program;

Type type_of(nb::handle array, size_t rows) {
    const Name name{"rltools_py", "a program's array"};
    if (!PyArray_Check(array.ptr())) name.fail("is not an array.");
    const size_t size = PyArray_SIZE(numpy(array));
    for (const Dtype dtype : {Dtype::FLOAT32, Dtype::FLOAT64, Dtype::INT64, Dtype::BOOL}) {
        if (is_plain(numpy(array), numpy_type(dtype)) && rows && size % rows == 0)
            return {dtype, rows, size / rows};
    }
    name.fail("is strided, or has a dtype or a size that does not fit.");
}

}  // namespace

void init_graph(nb::module_ module) {
    module.attr("ANY_ROWS") = ops::ANY_ROWS;
    module.attr("ANY_SEQUENCES") = ops::ANY_SEQUENCES;
    nb::enum_<Activation>(module, "Activation", nb::is_arithmetic())
        .value("IDENTITY", Activation::IDENTITY)
        .value("RELU", Activation::RELU)
        .value("TANH", Activation::TANH)
        .value("FAST_TANH", Activation::FAST_TANH)
        .value("SIGMOID", Activation::SIGMOID)
        .value("RL_TOOLS_GELU", Activation::RL_TOOLS_GELU)
        .value("SILU", Activation::SILU)
        .value("ELU", Activation::ELU)
        .value("LEAKY_RELU", Activation::LEAKY_RELU)
        .value("MISH", Activation::MISH)
        .value("GELU", Activation::GELU);

    using Self = BoundGraph;
    nb::class_<Self> graph(module, "Graph");
    init_effects(graph);
    graph.def(nb::init<>())
        .def_rw("place", &Self::place)
        .def("use", &Self::use)
        .def("accumulate",
             [](Self& self, Value value, nb::object array) {
                 type_of(array, 1);
                 self.owners.push_back(array);
                 self.graph.accumulate(value, PyArray_DATA(numpy(array)));
             })
        .def("input", [](Self& self, Dtype dtype, size_t rows,
                         size_t width) { return self.graph.input({dtype, rows, width}); })
        .def("memory",
             [](Self& self, nb::object array, size_t rows) {
                 const Type type = type_of(array, rows);
                 self.owners.push_back(array);
                 return self.graph.memory(type, PyArray_DATA(numpy(array)));
             })
        .def("constant",
             [](Self& self, nb::handle array, size_t rows) {
                 const Type type = type_of(array, rows);
                 return self.graph.constant(type, PyArray_DATA(numpy(array)));
             })
        .def("number", [](Self& self, Dtype dtype,
                          double number) { return self.graph.constant(dtype, number); })
        .def("apply",
             [](Self& self, const std::string& name, const Values& inputs,
                const ops::Attributes& attributes) {
                 return self.graph.apply(name, inputs, attributes);
             })
        .def("gradient", [](Self& self, const Values& results, const Values& seeds,
                            const Values& targets, const Values& outdated) {
            return gradient(self.graph, results, seeds, targets, outdated);
        });
}

}  // namespace rltools_py::python
