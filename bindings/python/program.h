// A traced function's program, at fixed sizes.
#pragma once

#include "program/executor.h"
#include "python/arrays.h"
#include "python/graph.h"

namespace rltools_py::python {

class Program : public Lock {
public:
    // Each output comes with its shape.
    Program(nb::pointer_and_handle<BoundGraph> graph, const program::Values& inputs,
            const program::Values& outputs, const std::vector<std::vector<size_t>>& shapes);

    // Runs it `count` times on these arrays and floats; returns a list of the last run's outputs.
    Any run(const char* call, size_t count, const nb::list& given);

    // An input in its dtype, or else one number.
    struct Argument {
        nb::object array;
        double number;
    };
    std::vector<Argument> read(const char* call, const nb::list& given) const;
    // These two need the claims.
    void set_inputs(const std::vector<Argument>& arguments);
    void run_once(Progress& progress);

    program::Executor executor;
    std::vector<Claim> claims;
    double work;

private:
    nb::object graph_;
    std::vector<Shape> shapes_;
};

}  // namespace rltools_py::python
