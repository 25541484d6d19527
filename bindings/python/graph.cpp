#include "python/graph.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "program/control.h"
#include "program/gradient.h"
#include "program/observer.h"
#include "python/attributes.h"
#include "python/program.h"

namespace rltools_py::python {
namespace {

using namespace program;

Type type_of(nb::handle array, size_t rows) {
    const Name name{"rltools_py", "a program's array"};
    if (!PyArray_Check(array.ptr())) name.fail("is not an array.");
    const size_t size = PyArray_SIZE(numpy(array));
    for (Dtype dtype{}; dtype <= Dtype::UINT32; dtype = Dtype(int(dtype) + 1)) {
        if (is_plain(numpy(array), numpy_type(dtype)) && rows && size % rows == 0)
            return {dtype, rows, size / rows};
    }
    name.fail("is strided, or has a dtype or a size that does not fit.");
}

// An op that the CPU has no kernel for. It can be planned, and another device then runs the plan.
struct DeviceOp final : ops::Op {
    void run(const ops::KernelCall&) const override {
        throw std::logic_error("an op is for another device");
    }
};

// With `rows`, it works row by row, on any tile.
Values add_device_op(BoundGraph& self, const std::string& name, const Values& inputs,
                     const nb::dict& attributes,
                     const std::vector<std::tuple<Dtype, size_t, size_t>>& outputs,
                     ops::Effect effect, size_t rows) {
    const auto op = std::make_shared<DeviceOp>();
    for (const auto& [dtype, count, width] : outputs) op->outputs.push_back({dtype, count, width});
    op->effect = effect;
    op->reach = rows ? ops::Reach::ROW : ops::Reach::ALL;
    op->rows = std::max<size_t>(rows, 1);
    return self.graph.add(name, op, inputs, to_attributes(self, attributes));
}

void init_exceptions(nb::module_ module) {
    const std::string name = nb::cast<std::string>(module.attr("__name__")) + ".NeedsUnrolling";
    PyObject* unrolling = PyErr_NewException(name.c_str(), PyExc_BaseException, nullptr);
    module.attr("NeedsUnrolling") = nb::borrow(unrolling);
    const auto translate = [](const std::exception_ptr& error, void* needs_unrolling) {
        try {
            std::rethrow_exception(error);
        } catch (const NeedsUnrolling& needed) {
            PyErr_SetObject(static_cast<PyObject*>(needs_unrolling), nb::cast(needed.loop).ptr());
        } catch (const ops::RowError& failed) {
            // A callback in Python may have caused it, and its exception says more.
            if (!PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, failed.located().c_str());
        } catch (const FoundNan& found) {
            PyErr_Format(PyExc_FloatingPointError, "debug_nans: %s", found.what());
        }
    };
    nb::register_exception_translator(translate, unrolling);
}

}  // namespace

void init_graph(nb::module_ module) {
    init_exceptions(module);
    nb::class_<Observer>(module, "Observer");
    nb::class_<Profiler, Observer>(module, "Profiler")
        .def(nb::init<>())
        .def("take", &Profiler::take);
    nb::class_<NanFinder, Observer>(module, "NanFinder").def(nb::init<>());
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

    nb::enum_<ops::Effect>(module, "Effect")
        .value("NONE", ops::Effect::NONE)
        .value("ORDERED", ops::Effect::ORDERED)
        .value("WRITES", ops::Effect::WRITES);

    using Self = BoundGraph;
    nb::class_<Self>(module, "Graph")
        .def(nb::init<>())
        .def_prop_rw(
            "source_line", [](const Self& self) { return self.graph.source_line; },
            [](Self& self, std::string line) { self.graph.source_line = std::move(line); })
        .def_prop_rw(
            "fuses", [](const Self& self) { return self.graph.fuses; },
            [](Self& self, bool fuses) { self.graph.fuses = fuses; })
        .def("use", &Self::use)
        .def_prop_ro(
            "components",
            [](const Self& self) {
                std::vector<Lock*> locks;
                for (const Claim& claim : self.claims) locks.push_back(claim.lock);
                return locks;
            },
            nb::rv_policy::reference)
        .def("type",
             [](const Self& self, Value value) {
                 const Type type = self.graph.type(value);
                 return std::tuple(type.dtype, type.rows, type.width);
             })
        .def("add_device_op", add_device_op)
        .def("include",
             [](Self& self, nb::pointer_and_handle<Program> other, const Values& inputs) {
                 self.owners.push_back(nb::borrow(other.h));
                 const Plan& plan = *other.p->plan;
                 return self.graph.include(plan.graph, plan.inputs, inputs, plan.outputs);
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
                const nb::dict& attributes) {
                 return self.graph.apply(name, inputs, to_attributes(self, attributes));
             })
        .def("observe",
             [](Self& self, std::shared_ptr<Observer> observer) {
                 self.graph.observer = std::move(observer);
                 self.graph.fuses = false;
             })
        // A copy that no other op is taken to be the same as.
        .def("distinct_copy",
             [](Self& self, Value value) {
                 return ops::find("copy")({self.graph, "copy", {value}, {}})[0];
             })
        // Whether each of the values has a gradient by any of the targets.
        .def(
            "depend_on",
            [](const Self& self, const Values& values, const Values& targets, const Values& stops) {
                const std::vector<bool> found = dependents(self.graph, targets, stops);
                std::vector<bool> flags;
                for (Value value : values) flags.push_back(found.at(value));
                return flags;
            })
        .def("gradient",
             [](Self& self, const Values& results, const Values& seeds, const Values& targets,
                const Values& outdated, const Values& stops, bool is_differentiable) {
                 return gradient(self.graph, results, seeds, targets,
                                 {outdated, stops, is_differentiable});
             });
}

}  // namespace rltools_py::python
