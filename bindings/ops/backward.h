// What a gradient rule is written with.
#pragma once

#include "ops/op.h"

namespace rltools_py::ops {

// A value whose operators emit ops.
struct Term {
    // Another value, or a number.
    struct TermOrNumber {
        Value value = NONE;
        double number = 0;
        TermOrNumber(const Term& term) : value(term.value) {}
        TermOrNumber(double number) : number(number) {}
    };

    Builder* builder;
    Value value;

    Type type() const { return builder->type(value); }
    // The op's first output, with this as its first input.
    Term apply(const char* name, const std::vector<TermOrNumber>& others = {},
               const Attributes& attributes = {}) const;
    Term number(double x) const { return {builder, builder->constant(type().dtype, x)}; }

    Term operator-() const { return apply("negative"); }
    Term operator+(TermOrNumber other) const { return apply("add", {other}); }
    Term operator-(TermOrNumber other) const { return apply("subtract", {other}); }
    Term operator*(TermOrNumber other) const { return apply("multiply", {other}); }
    Term operator/(TermOrNumber other) const { return apply("divide", {other}); }
    Term operator<(TermOrNumber other) const { return apply("less", {other}); }
    Term operator<=(TermOrNumber other) const { return apply("less_equal", {other}); }
    Term operator==(TermOrNumber other) const { return apply("equal", {other}); }
    // On a condition.
    Term where(TermOrNumber yes, TermOrNumber no) const { return apply("where", {yes, no}); }
};

// One node's step of the backward pass.
struct Backward {
    Builder& builder;
    const Node node;
    Values d_outputs;  // NONE where nothing reached one
    std::vector<bool> wanted;
    Values d_inputs;
    bool is_differentiable;  // whether the ops that it emits should have gradient rules too

    Term input(size_t index) const { return {&builder, node.inputs[index]}; }
    Term output(size_t index = 0) const { return {&builder, node.outputs[index]}; }
    Term d() const { return {&builder, d_outputs[0]}; }
    // What no result needs is dropped later, so a rule may give more than is wanted.
    void give(size_t input, const Term& gradient) {
        if (wanted[input]) d_inputs[input] = gradient.value;
    }
};

}  // namespace rltools_py::ops
