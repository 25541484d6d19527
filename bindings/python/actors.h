// What acts for an off-policy runner, where that is no policy.
#pragma once

#include "python/program.h"
#include "rl/collector.h"

namespace rltools_py::python {

// A traced function, with the inputs of a FunctionActor. It holds the program's components.
class ProgramActor final : public rl::FunctionActor {
public:
    ProgramActor(const char* call, Program& program, const nb::list& given)
        : program_(program), arguments_(program.read(call, given)), claimed_(call, program.claims) {
        for (Program::Operand& operand : arguments_.operands) inputs_.push_back(operand.data());
    }

    double work(size_t) const override { return program_.work(1); }

    void act(const rl::Acting& acting, Progress& progress) override {
        set_inputs(acting, inputs_);
        program_.run_once(inputs_, {acting.actions}, 1, progress);
    }

private:
    Program& program_;
    Program::Arguments arguments_;
    std::vector<void*> inputs_;
    Claimed claimed_;
};

// Python code, from new arrays of those inputs to the actions.
class PythonActor final : public rl::FunctionActor {
public:
    PythonActor(const char* call, nb::handle function, const rl::Sizes& sizes)
        : name_{call, "act's result"}, function_(function), sizes_(sizes) {}

    double work(size_t) const override { return 0; }

    void act(const rl::Acting& acting, Progress&) override {
        const AnyOutput seen(numpy_type(sizes_.observation_dtype),
                             {acting.rows, sizes_.observation});
        std::memcpy(seen.bytes(), acting.observations, seen.byte_count());
        const AnyOutput masks(NPY_BOOL, {acting.rows, sizes_.mask}), reset(NPY_BOOL, {acting.rows});
        std::copy_n(acting.masks, masks.byte_count(), masks.bytes());
        std::copy_n(acting.reset, reset.byte_count(), reset.bytes());
        const Converted actions(name_,
                                call(function_, seen.object(), masks.object(), reset.object()),
                                numpy_type(sizes_.dtype));
        actions.expect_rows({acting.rows, sizes_.action});
        std::memcpy(acting.actions, actions.bytes(), actions.byte_count());
    }

private:
    Name name_;
    nb::handle function_;
    const rl::Sizes& sizes_;
};

}  // namespace rltools_py::python
