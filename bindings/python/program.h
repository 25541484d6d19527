// A plan as a function of Python's arrays. Whatever runs a plan gets it from one of these.
#pragma once

#include <optional>

#include "program/executor.h"
#include "python/arrays.h"
#include "python/graph.h"

namespace rltools_py::python {

// How an argument or a result is laid out. A program takes either FIXED arrays, or any number of
// rows, whose leading axes its first argument sets.
enum class Form {
    FIXED,    // the shape that it was traced with
    SCALARS,  // [...]
    VECTORS,  // [..., width]
    COLUMN,   // an argument that is [...] or [..., 1]
    SHARED,   // [width]
    NUMBER,   // a Python float
};

// An input or an output of a program.
struct Port {
    program::Value value;
    Form form;
    std::string name;           // of an argument, for errors
    std::vector<size_t> shape;  // of a FIXED result
    double low, high;           // the range of an argument that is a NUMBER
};

class Program : public Lock {
public:
    // An array, or else one number.
    struct Operand {
        nb::object array;
        alignas(8) char number[8];

        char* data() { return array ? PyArray_BYTES(numpy(array)) : number; }
    };

    // One call's operands: the inputs, and then room for the outputs.
    struct Arguments {
        std::vector<Operand> operands;
        Shape leading;
    };

    // With `needs_rows`, an empty first argument is an error.
    Program(nb::pointer_and_handle<BoundGraph> graph, std::vector<Port> inputs,
            std::vector<Port> outputs, bool needs_rows);

    // Runs it `count` times on a list or a tuple; returns a tuple of the last run's outputs.
    Any run(const char* call, nb::handle given, size_t count);

    // The two halves of `run`, for a native loop that supplies some of the addresses itself. The
    // second needs the claims.
    Arguments read(const char* call, nb::handle given) const;
    void run_once(const program::Addresses& inputs, const program::Addresses& outputs, size_t rows,
                  Progress& progress);

    double work(size_t rows) const { return fixed_work_ + row_work_ * double(rows); }
    const BoundGraph& graph() const { return nb::cast<const BoundGraph&>(graph_); }

    const std::vector<Port> inputs, outputs;
    const std::shared_ptr<const program::Plan> plan;
    std::vector<Claim> claims;  // its components, and itself

private:
    void read_input(const char* call, size_t index, nb::handle value, Arguments& arguments) const;
    void allocate_output(size_t index, Arguments& arguments) const;
    nb::object result(size_t index, Operand& operand) const;

    nb::object graph_;
    std::optional<program::Executor> executor_;  // made at the first run
    std::vector<void*> addresses_;
    double fixed_work_, row_work_;
    bool needs_rows_;
};

}  // namespace rltools_py::python
