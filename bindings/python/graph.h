#pragma once

#include "program/graph.h"
#include "python/threads.h"

namespace rltools_py::python {

// Whatever is made from it must keep its Python object alive.
struct BoundGraph {
    program::Graph graph;
    std::vector<nb::object> owners;  // of the memory that its ops use
    std::vector<Claim> claims;       // the components that a run must hold
    std::string place;               // the user's line, for the errors of the next effects

    void use(Lock& component) {
        for (const Claim& claim : claims) {
            if (claim.lock == &component) return;
        }
        claims.push_back({&component});
        owners.push_back(nb::find(&component));
    }
};

void init_effects(nb::class_<BoundGraph> graph);

}  // namespace rltools_py::python
