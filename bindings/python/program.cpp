#include "python/program.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace rltools_py::python {

using program::Type;
using program::Values;

Program::Program(nb::pointer_and_handle<BoundGraph> graph, const Values& inputs,
                 const Values& outputs, const std::vector<std::vector<size_t>>& shapes)
    : executor(std::make_shared<program::Plan>(graph.p->graph, inputs, outputs)),
      claims(graph.p->claims),
      work(executor.plan().work({}) + 1000),  // even an empty program takes a moment
      graph_(nb::borrow(graph.h)) {
    claims.push_back({this});
    for (const std::vector<size_t>& sizes : shapes) {
        if (sizes.size() > Shape::MOST) Name{"jit", "a result"}.fail("has too many axes.");
        Shape& shape = shapes_.emplace_back();
        for (size_t size : sizes) shape.append(size);
    }
}

std::vector<Program::Argument> Program::read(const char* call, const nb::list& given) const {
    const program::Plan& plan = executor.plan();
    const Name name{call, "an argument"};
    if (given.size() != plan.inputs.size()) name.fail("is missing.");
    std::vector<Argument> arguments(given.size());
    for (size_t i = 0; i < arguments.size(); i++) {
        const Type type = plan.graph.type(plan.inputs[i]);
        const nb::handle value = PyList_GET_ITEM(given.ptr(), i);
        if (PyFloat_Check(value.ptr()) && type.dtype == Dtype::FLOAT64 && type.is_scalar()) {
            arguments[i].number = PyFloat_AS_DOUBLE(value.ptr());
            continue;
        }
        const Converted array(name, value, numpy_type(type.dtype));
        if (array.size() != type.rows * type.width) name.fail("has changed its size.");
        arguments[i].array = array.object();
    }
    return arguments;
}

void Program::set_inputs(const std::vector<Argument>& arguments) {
    for (size_t i = 0; i < arguments.size(); i++) {
        const Argument& each = arguments[i];
        executor.set_input(i, each.array ? PyArray_DATA(numpy(each.array)) : &each.number);
    }
}

void Program::run_once(Progress& progress) {
    // Ctrl-C waits for the end of a call that takes under a second or so, which keeps it whole.
    constexpr double SHORT_CALL = 2e10;
    Unstoppable unstoppable;
    executor.run({}, work < SHORT_CALL ? unstoppable : progress);
}

Any Program::run(const char* call, size_t count, const nb::list& given) {
    const program::Plan& plan = executor.plan();
    const std::vector<Argument> arguments = read(call, given);
    nb::list results;
    for (size_t i = 0; i < shapes_.size(); i++)
        results.append(new_array(numpy_type(plan.graph.type(plan.outputs[i]).dtype), shapes_[i]));
    {
        const Claimed claimed(call, claims);
        set_inputs(arguments);
        for (size_t i = 0; i < shapes_.size(); i++)
            executor.set_output(i, PyArray_DATA(numpy(PyList_GET_ITEM(results.ptr(), i))));
        LongCall long_call(work * double(count));
        for (size_t done = 0; done < count; done++) {
            if (done) long_call.advance(work);
            run_once(long_call);
        }
    }
    for (size_t i = 0; i < shapes_.size(); i++) {
        if (!shapes_[i].ndim()) results[i] = nb::object(nb::object(results[i])[nb::tuple()]);
    }
    return results;
}

namespace {

// Each stage's rows, the rows of its tiles, and its ops' names, inputs, outputs and attributes.
auto stages(const Program& self) {
    using Listed = std::vector<std::tuple<std::string, Values, Values, ops::Attributes>>;
    std::vector<std::tuple<size_t, size_t, Listed>> listed;
    for (const program::Stage& stage : self.executor.plan().stages) {
        Listed ops;
        for (const program::Instruction& each : stage.instructions)
            ops.emplace_back(each.node->name, each.node->inputs, each.node->outputs,
                             each.node->attributes);
        if (!ops.empty()) listed.emplace_back(stage.rows, stage.tile_rows, ops);
    }
    return listed;
}

}  // namespace

void init_program(nb::module_ module) {
    nb::class_<Program, Lock>(module, "Program")
        .def(nb::init<nb::pointer_and_handle<BoundGraph>, const Values&, const Values&,
                      const std::vector<std::vector<size_t>>&>())
        .def("run", &Program::run)
        .def("stages", stages)
        .def("outputs", [](const Program& self) { return self.executor.plan().outputs; })
        // A value's dtype, rows and width, and its address if that is fixed, or else 0.
        .def("describe", [](const Program& self, program::Value value) {
            const program::Plan& plan = self.executor.plan();
            const Type type = plan.graph.type(value);
            return std::tuple(type.dtype, type.rows, type.width,
                              reinterpret_cast<uintptr_t>(plan.addresses.at(value)));
        });
}

}  // namespace rltools_py::python
