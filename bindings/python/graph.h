#pragma once

#include "program/graph.h"
#include "python/threads.h"

namespace rltools_py::python {

// Whatever is made from it must keep its Python object alive.
struct BoundGraph {
    program::Graph graph;
    std::vector<nb::object> owners;  // of the memory that its ops use
    std::vector<Claim> claims;       // the components that a run must hold

    void use(Lock& component) {
        for (const Claim& claim : claims) {
            if (claim.lock == &component) return;
        }
        claims.push_back({&component});
        owners.push_back(nb::find(&component));
    }
};

}  // namespace rltools_py::python
