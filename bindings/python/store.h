#pragma once

#include "python/threads.h"
#include "rl/parameters.h"

namespace rltools_py::python {

struct Store : Lock, rl::Parameters {
    using rl::Parameters::Parameters;
};

// What a `copy_from` moves. Its maker keeps the stores alive.
struct Following {
    struct Move {
        Store *target, *source;
        Store::Run run;
    };
    std::vector<Move> moves;
    std::vector<Claim> claims;
    double work = 0;

    void follow(double tau) const {
        for (const Move& move : moves) move.target->follow(*move.source, move.run, tau);
    }
};

}  // namespace rltools_py::python
