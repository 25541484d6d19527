#pragma once

#include "program/graph.h"
#include "python/python.h"

namespace rltools_py::python {

// Whatever is made from it must keep its Python object alive.
struct BoundGraph {
    program::Graph graph;
    std::vector<nb::object> arrays;  // whose memory it reads
};

}  // namespace rltools_py::python
