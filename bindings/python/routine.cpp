// A program for any number of rows, as a function of arrays: a loss, or a policy's distribution.
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "program/executor.h"
#include "python/arrays.h"
#include "python/graph.h"
#include "python/random.h"
#include "python/scalars.h"

namespace rltools_py::python {
namespace {

using program::Type;
using program::Value;

// How an argument or a result is laid out. The first argument sets the leading axes.
enum class Form {
    SCALARS,  // [...]
    VECTORS,  // [..., width]
    COLUMN,   // an argument that is [...] or [..., 1]
    SHARED,   // [width]
    NUMBER,   // a Python float
    NOISE,    // a Generator, which draws standard normal VECTORS
};

// A name, a value, a form, and a number's least and greatest value.
using Argument = std::tuple<std::string, Value, Form, double, double>;
using Result = std::tuple<Value, Form>;

class Routine : public Lock {
public:
    Routine(nb::pointer_and_handle<BoundGraph> graph, const std::vector<Argument>& arguments,
            const std::vector<Result>& results, bool needs_rows)
        : graph_(nb::borrow(graph.h)),
          executor_(plan_of(graph.p->graph, arguments, results)),
          needs_rows_(needs_rows) {
        for (const auto& [name, value, form, low, high] : arguments) {
            arguments_.push_back({name, graph.p->graph.type(value), form, low, high});
        }
        for (const auto& [value, form] : results)
            results_.push_back({"", graph.p->graph.type(value), form, 0, 0});
        row_work_ = executor_.plan().work({2}) - executor_.plan().work({1});
    }

    Any run(const char* call, const nb::tuple& given) {
        if (given.size() != arguments_.size())
            Name{call, "its arguments"}.fail("are too many or too few.");
        std::vector<Operand> operands(arguments_.size() + results_.size());
        Shape leading;
        Generator* generator = nullptr;
        for (size_t i = 0; i < arguments_.size(); i++) {
            const nb::handle value = PyTuple_GET_ITEM(given.ptr(), i);
            if (arguments_[i].form == Form::NOISE) generator = nb::cast<Generator*>(value);
            read({call, arguments_[i].name.c_str()}, i, value, leading, operands[i]);
        }
        Operand* outputs = operands.data() + arguments_.size();
        for (size_t i = 0; i < results_.size(); i++) {
            if (results_[i].form != Form::NUMBER) outputs[i].adopt(fresh(results_[i], leading));
        }
        {
            const Guard guard(call, *this, generator);
            LongCall long_call(row_work_ * double(leading.size()));
            compute(operands, leading.size(), generator, long_call);
        }
        nb::object tuple = checked(PyTuple_New(results_.size()));
        for (size_t i = 0; i < results_.size(); i++) {
            if (!outputs[i].array)
                outputs[i].array = nb::float_(outputs[i].number(results_[i].type.dtype));
            PyTuple_SET_ITEM(tuple.ptr(), i, outputs[i].array.release().ptr());
        }
        return tuple;
    }

    // For a function with no dtype of its own: runs `doubles` instead if the first argument is
    // float64.
    Any run_or_doubles(Routine& doubles, const char* call, const nb::tuple& given) {
        const nb::object first =
            to_ndarray({call, arguments_.at(0).name.c_str()}, nb::object(given[0]));
        return (is_double(first) ? doubles : *this).run(call, given);
    }

private:
    struct Slot {
        std::string name;
        Type type;
        Form form;
        double low, high;
    };

    // An array, or else one number.
    struct Operand {
        nb::object array;
        alignas(8) char cell[8];
        char* data = cell;

        void adopt(nb::object given) {
            data = PyArray_BYTES(numpy(given));
            array = std::move(given);
        }
        double number(Dtype dtype) const {
            return with_float(dtype, [&](auto zero) -> double {
                return *reinterpret_cast<const decltype(zero)*>(cell);
            });
        }
    };

    static std::shared_ptr<program::Plan> plan_of(const program::Graph& graph,
                                                  const std::vector<Argument>& arguments,
                                                  const std::vector<Result>& results) {
        program::Values inputs, outputs;
        for (const Argument& argument : arguments) inputs.push_back(std::get<Value>(argument));
        for (const Result& result : results) outputs.push_back(std::get<Value>(result));
        return std::make_shared<program::Plan>(graph, inputs, outputs);
    }

    static nb::object fresh(const Slot& slot, const Shape& leading) {
        const int type = numpy_type(slot.type.dtype);
        if (slot.form == Form::SCALARS) return new_array(type, leading);
        return new_array(type, slot.form == Form::SHARED ? Shape{slot.type.width}
                                                         : leading.with(slot.type.width));
    }

    void read(Name name, size_t index, nb::handle value, Shape& leading, Operand& operand) const {
        const Slot& slot = arguments_[index];
        if (slot.form == Form::NOISE) return operand.adopt(fresh(slot, leading));
        if (slot.form == Form::NUMBER) {
            const double number = to_real(name, value, slot.low, slot.high);
            return with_float(slot.type.dtype, [&](auto zero) {
                *reinterpret_cast<decltype(zero)*>(operand.cell) = decltype(zero)(number);
            });
        }
        const auto check = [&](const AnyArray& array) {
            if (index == 0) {
                leading = slot.form == Form::VECTORS ? array.leading(slot.type.width) : array.shape;
                if (needs_rows_ && !array.size())
                    name.fail("has shape " + array.shape.text() + ", expected at least one row.");
            } else if (slot.form == Form::SHARED) {
                array.expect({slot.type.width});
            } else if (slot.form == Form::VECTORS) {
                array.expect_rows(leading.with(slot.type.width));
            } else if (slot.form == Form::SCALARS || array.shape != leading.with(1)) {
                array.expect_rows(leading);
            }
            operand.adopt(array.object());
        };
        if (slot.type.dtype == Dtype::BOOL) return check(Flags(name, value));
        check(Converted(name, value, numpy_type(slot.type.dtype)));
    }

    void compute(const std::vector<Operand>& operands, size_t rows, Generator* generator,
                 Progress& progress) {
        Noise noise;
        if (generator) noise = generator->noise;
        for (size_t i = 0; i < arguments_.size(); i++) {
            executor_.set_input(i, operands[i].data);
            if (arguments_[i].form != Form::NOISE) continue;
            with_float(arguments_[i].type.dtype, [&](auto zero) {
                noise.draw(reinterpret_cast<decltype(zero)*>(operands[i].data),
                           rows * arguments_[i].type.width, progress);
            });
        }
        for (size_t i = 0; i < results_.size(); i++)
            executor_.set_output(i, operands[arguments_.size() + i].data);
        executor_.run({rows}, progress);
        if (generator) generator->noise = noise;
    }

    nb::object graph_;
    program::Executor executor_;
    std::vector<Slot> arguments_, results_;
    bool needs_rows_;
    double row_work_;
};

}  // namespace

void init_routine(nb::module_ module) {
    nb::enum_<Form>(module, "Form")
        .value("SCALARS", Form::SCALARS)
        .value("VECTORS", Form::VECTORS)
        .value("COLUMN", Form::COLUMN)
        .value("SHARED", Form::SHARED)
        .value("NUMBER", Form::NUMBER)
        .value("NOISE", Form::NOISE);
    nb::class_<Routine, Lock>(module, "Routine")
        .def(nb::init<nb::pointer_and_handle<BoundGraph>, const std::vector<Argument>&,
                      const std::vector<Result>&, bool>())
        .def("run", &Routine::run)
        .def("run_or_doubles", &Routine::run_or_doubles);
}

}  // namespace rltools_py::python
