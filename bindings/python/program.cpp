#include "python/program.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/attributes.h"
#include "python/scalars.h"

namespace rltools_py::python {

using program::Type;
using program::Values;

namespace {

Values values_of(const std::vector<Port>& ports) {
    Values values;
    for (const Port& port : ports) values.push_back(port.value);
    return values;
}

}  // namespace

Program::Program(nb::pointer_and_handle<BoundGraph> graph, std::vector<Port> given_inputs,
                 std::vector<Port> given_outputs, bool needs_rows)
    : inputs(std::move(given_inputs)),
      outputs(std::move(given_outputs)),
      plan(std::make_shared<program::Plan>(graph.p->graph, values_of(inputs), values_of(outputs))),
      claims(graph.p->claims),
      graph_(nb::borrow(graph.h)),
      addresses_(inputs.size() + outputs.size()),
      fixed_work_(plan->work({0}) + 1000),  // even an empty program takes a moment
      row_work_(plan->work({1}) - plan->work({0})),
      needs_rows_(needs_rows) {
    claims.push_back({this});
    for (const Port& output : outputs) {
        if (output.shape.size() > Shape::MOST) Name{"jit", "a result"}.fail("has too many axes.");
    }
}

void Program::read_input(const char* call, size_t index, nb::handle value,
                         Arguments& arguments) const {
    const Port& port = inputs[index];
    const Name name{call, port.name.c_str()};
    const Type type = plan->graph.type(port.value);
    Operand& operand = arguments.operands[index];
    Shape& leading = arguments.leading;
    const auto take_number = [&](double number) {
        with_float(type.dtype, [&](auto zero) {
            const auto rounded = decltype(zero)(number);
            std::memcpy(operand.number, &rounded, sizeof(rounded));
        });
    };
    const auto take_rows = [&](const AnyArray& array) {
        if (index == 0) {
            leading = port.form == Form::VECTORS ? array.leading(type.width) : array.shape;
            if (needs_rows_ && !array.size())
                name.fail("has shape " + array.shape.text() + ", expected at least one row.");
        } else if (port.form == Form::SHARED) {
            array.expect({type.width});
        } else if (port.form == Form::VECTORS) {
            array.expect_rows(leading.with(type.width));
        } else if (port.form == Form::SCALARS || array.shape != leading.with(1)) {
            array.expect_rows(leading);
        }
        operand.array = array.object();
    };

    if (port.form == Form::NUMBER) return take_number(to_real(name, value, port.low, port.high));
    if (port.form != Form::FIXED) {
        if (type.dtype == Dtype::BOOL) return take_rows(Flags(name, value));
        return take_rows(Converted(name, value, numpy_type(type.dtype)));
    }
    if (PyFloat_Check(value.ptr()) && type.dtype == Dtype::FLOAT64 && type.is_scalar())
        return take_number(PyFloat_AS_DOUBLE(value.ptr()));
    const Converted array(name, value, numpy_type(type.dtype));
    if (array.size() != type.size()) name.fail("has changed its size.");
    operand.array = array.object();
}

Program::Arguments Program::read(const char* call, nb::handle given) const {
    const nb::object items = checked(PySequence_Fast(given.ptr(), "expected a list"));
    if (size_t(PySequence_Fast_GET_SIZE(items.ptr())) != inputs.size())
        Name{call, "its arguments"}.fail("are too many or too few.");
    Arguments arguments{std::vector<Operand>(inputs.size() + outputs.size()), {}};
    for (size_t i = 0; i < inputs.size(); i++)
        read_input(call, i, PySequence_Fast_GET_ITEM(items.ptr(), i), arguments);
    return arguments;
}

void Program::allocate_output(size_t index, Arguments& arguments) const {
    const Port& port = outputs[index];
    if (port.form == Form::NUMBER) return;
    const Type type = plan->graph.type(port.value);
    const bool has_rows = port.form == Form::SCALARS || port.form == Form::VECTORS;
    Shape shape = has_rows ? arguments.leading : Shape{};
    if (port.form == Form::VECTORS || port.form == Form::SHARED) shape.append(type.width);
    for (size_t size : port.shape) shape.append(size);
    arguments.operands[inputs.size() + index].array = new_array(numpy_type(type.dtype), shape);
}

nb::object Program::result(size_t index, Operand& operand) const {
    const Port& port = outputs[index];
    if (port.form == Form::FIXED && port.shape.empty()) return operand.array[nb::tuple()];
    if (port.form != Form::NUMBER) return std::move(operand.array);
    return with_float(plan->graph.type(port.value).dtype, [&](auto number) {
        std::memcpy(&number, operand.number, sizeof(number));
        return nb::object(nb::float_(double(number)));
    });
}

void Program::run_once(const program::Addresses& input_addresses,
                       const program::Addresses& output_addresses, size_t rows,
                       Progress& progress) {
    // Ctrl-C waits for the end of a call with effects that takes under a second or so, which keeps
    // the call whole.
    constexpr double SHORT_CALL = 2e10;
    const bool stays_whole = claims.size() > 1 && work(rows) < SHORT_CALL;
    Unstoppable unstoppable;
    if (!executor_) executor_.emplace(plan);
    executor_->run(input_addresses, output_addresses, {rows}, stays_whole ? unstoppable : progress);
}

Any Program::run(const char* call, nb::handle given, size_t count) {
    Arguments arguments = read(call, given);
    for (size_t i = 0; i < outputs.size(); i++) allocate_output(i, arguments);
    {
        const Claimed claimed(call, claims);
        for (size_t i = 0; i < addresses_.size(); i++) addresses_[i] = arguments.operands[i].data();
        const size_t rows = arguments.leading.size();
        LongCall long_call(work(rows) * double(count));
        for (size_t done = 0; done < count; done++) {
            if (done) long_call.advance(work(rows));
            run_once({addresses_.data(), inputs.size()},
                     {addresses_.data() + inputs.size(), outputs.size()}, rows, long_call);
        }
    }
    nb::object results = checked(PyTuple_New(outputs.size()));
    for (size_t i = 0; i < outputs.size(); i++) {
        nb::object item = result(i, arguments.operands[inputs.size() + i]);
        PyTuple_SET_ITEM(results.ptr(), i, item.release().ptr());
    }
    return results;
}

namespace {

// For a function with no dtype of its own: runs `doubles` if the first argument is float64.
Any run_or_doubles(Program& singles, Program& doubles, const char* call, const nb::tuple& given) {
    const Name name{call, singles.inputs.at(0).name.c_str()};
    const bool wants_doubles = is_double(to_ndarray(name, nb::object(given[0])));
    return (wants_doubles ? doubles : singles).run(call, given, 1);
}

// Each stage's rows, the rows of its tiles, and its ops: their names, inputs, outputs, attributes
// and source lines.
auto stages(const Program& self) {
    using Listed = std::vector<std::tuple<std::string, Values, Values, nb::dict, std::string>>;
    std::vector<std::tuple<size_t, size_t, Listed>> listed;
    for (const program::Stage& stage : self.plan->stages) {
        Listed ops;
        for (const program::PlannedOp& each : stage.ops) {
            const program::Node& node = *each.node;
            ops.emplace_back(node.name, node.inputs, node.outputs, to_dict(node.attributes),
                             node.source_line);
        }
        if (!ops.empty()) listed.emplace_back(stage.rows, stage.tile_rows, ops);
    }
    return listed;
}

}  // namespace

void init_program(nb::module_ module) {
    using nb::arg;
    nb::enum_<Form>(module, "Form")
        .value("FIXED", Form::FIXED)
        .value("SCALARS", Form::SCALARS)
        .value("VECTORS", Form::VECTORS)
        .value("COLUMN", Form::COLUMN)
        .value("SHARED", Form::SHARED)
        .value("NUMBER", Form::NUMBER);
    nb::class_<Port>(module, "Port")
        .def(nb::init<program::Value, Form, std::string, std::vector<size_t>, double, double>());
    nb::class_<Program, Lock>(module, "Program")
        .def(nb::init<nb::pointer_and_handle<BoundGraph>, std::vector<Port>, std::vector<Port>,
                      bool>(),
             arg("graph"), arg("inputs"), arg("outputs"), arg("needs_rows"))
        .def("run", &Program::run, arg("call"), arg("arguments"), arg("count") = 1)
        .def("run_or_doubles", run_or_doubles)
        .def("stages", stages)
        .def_prop_ro("inputs", [](const Program& self) { return self.plan->inputs; })
        .def_prop_ro("outputs", [](const Program& self) { return self.plan->outputs; })
        // A value's dtype, rows and width, and its address if that is fixed, or else 0.
        .def("describe", [](const Program& self, program::Value value) {
            const Type type = self.plan->graph.type(value);
            return std::tuple(type.dtype, type.rows, type.width,
                              reinterpret_cast<uintptr_t>(self.plan->addresses.at(value)));
        });
}

}  // namespace rltools_py::python
