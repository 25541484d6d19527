#pragma once

#include "drivers/model.h"
#include "python/arrays.h"
#include "python/threads.h"

namespace rltools_py::python {

// Parameters and their gradients, each end to end in one array. Constants follow the values.
template <class T>
struct Store : Lock {
    drivers::Buffer<T> values, gradients;

    explicit Store(size_t parameters, size_t constants = 0)
        : values(parameters + constants), gradients(parameters) {}
};

template <class T>
struct BoundNetwork : Store<T> {
    drivers::Model<T> model;
    typename drivers::Model<T>::Workspace workspace;
    uint64_t forwards = 0;
    Shape rows;  // the leading axes of the last forward

    BoundNetwork(const Network<T>& network, const drivers::Plan& plan)
        : Store<T>(plan.parameters, plan.constants),
          model(network, plan, this->values.data(), this->gradients.data()) {}

    nb::object evaluate(const char* call, nb::handle x, nb::handle out, nb::handle state,
                        nb::handle reset);
    nb::object step(const char* call, nb::handle x, nb::handle state, nb::handle reset);
    nb::object forward(const char* call, nb::handle x, nb::handle state, nb::handle reset);
    nb::object backward(const char* call, nb::handle d_output, nb::handle skip,
                        nb::handle input_gradient);
};

}  // namespace rltools_py::python
