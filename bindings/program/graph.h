// The list of ops, in the order in which they were written.
#pragma once

#include <map>
#include <tuple>

#include "core/memory.h"
#include "ops/op.h"

namespace rltools_py::program {

using ops::Node;
using ops::NONE;
using ops::Type;
using ops::Value;
using ops::Values;

class Observer;

class Graph final : public ops::Builder {
public:
    // A value that each call supplies.
    Value input(const Type& type);
    // A value that is read from this address whenever an op needs it. The caller keeps it alive.
    Value memory(const Type& type, void* address);
    Value constant(const Type& type, const void* numbers);
    Value constant(Dtype dtype, double number) override;
    bool is_number(Value value, double number) const override;

    Values add(const std::string& name, std::shared_ptr<const ops::Op> op, const Values& inputs,
               const ops::Attributes& attributes = {}) override;
    Values apply(const std::string& name, const Values& inputs,
                 const ops::Attributes& attributes = {}) override;
    // Copies another graph's ops, which have no effects, with its `inputs` replaced by `given`.
    // Returns what its `outputs` have become. The caller keeps it alive.
    Values include(const Graph& other, const Values& inputs, const Values& given,
                   const Values& outputs);

    // The effects so far have taken place, so plans that are made from here on leave them out.
    void settle_effects() { settled_ = nodes_.size(); }
    bool must_run(const Node& node) const {
        return node.op->effect != ops::Effect::NONE && !node.op->is_droppable &&
               size_t(&node - nodes_.data()) >= settled_;
    }

    Type type(Value value) const override { return values_.at(value).type; }
    const Node* producer(Value value) const override;
    // Null unless it is memory or a constant.
    char* address(Value value) const { return values_.at(value).address; }
    size_t value_count() const { return values_.size(); }
    const std::vector<Node>& nodes() const { return nodes_; }

    bool fuses = true;  // whether its plans join runs of elementwise ops, as only the CPU can
    std::shared_ptr<Observer> observer;  // of the ops of its plans; usually null

private:
    struct Entry {
        Type type;
        ptrdiff_t node;  // -1 if no op made it
        char* address;
    };

    std::vector<Entry> values_;
    std::vector<Node> nodes_;
    size_t settled_ = 0;
    std::vector<std::shared_ptr<Buffer<char>>> constants_;
    std::map<std::pair<Dtype, uint64_t>, Value> numbers_;
    std::map<std::tuple<std::string, Values, ops::Attributes>, Values> emitted_;
};

// accumulate(x; into) adds a shared value to a contiguous array outside the program.
struct Accumulate final : ops::Op {
    explicit Accumulate(const ops::Request& request);
    void run(const ops::KernelCall& call) const override;

    Type type;
    char* address;
};

// target += source, for `count` floats of that dtype.
void add_to(Dtype dtype, char* target, const char* source, size_t count);

}  // namespace rltools_py::program
