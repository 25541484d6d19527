// Loops and branches. Each is an op that owns the plan of its body.
#pragma once

#include "program/executor.h"

namespace rltools_py::program {

// A plan that an op runs.
class Block {
public:
    // From that attribute of the op's request.
    Block(const ops::Request& request, const char* attribute);

    const Plan& plan() const { return executor_.plan(); }
    Type output(size_t index) const { return plan().graph.type(plan().outputs.at(index)); }

    // With `is_repeated`, nothing but the block itself has changed any weights since its last run.
    void run(const Addresses& inputs, const Addresses& outputs, bool is_repeated,
             Progress& progress);
    // Makes the op's effect as strong as the strongest in here.
    void add_effects_to(ops::Op& op) const;

    const double work;

private:
    Executor executor_;
    ops::Effect effect_ = ops::Effect::NONE;
    bool must_run_ = false, prepares_each_run_ = false;
};

// The gradient rule of a loop of fixed length. Its tracer answers by writing out every turn.
struct NeedsUnrolling {
    size_t loop;  // its attribute `number`
};

}  // namespace rltools_py::program
