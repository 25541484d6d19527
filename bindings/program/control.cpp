#include "program/control.h"

#include <cstring>

#include "ops/backward.h"
#include "program/gradient.h"

namespace rltools_py::program {

using ops::Effect;
using ops::KernelCall;
using ops::Request;
using SharedPlan = std::shared_ptr<const Plan>;

Block::Block(const Request& request, const char* attribute)
    : work(request.target<SharedPlan>(attribute)->work({}) + 1000),  // as Program's
      executor_(request.target<SharedPlan>(attribute)) {
    for (const Stage& stage : plan().stages) {
        for (const PlannedOp& planned : stage.ops) {
            effect_ = std::max(effect_, planned.op->effect);
            must_run_ |= planned.op->effect != Effect::NONE && !planned.op->is_droppable;
        }
    }
    prepares_each_run_ = effect_ == Effect::WRITES;
    const Values& outputs = plan().outputs;
    for (const PlannedOp& planned : plan().stages[0].ops) {
        for (Value made : planned.node->outputs)
            prepares_each_run_ |= std::count(outputs.begin(), outputs.end(), made) > 0;
    }
}

void Block::run(const Addresses& inputs, const Addresses& outputs, bool is_repeated,
                Progress& progress) {
    // Ctrl-C waits for the end of a run with effects that takes some milliseconds.
    constexpr double SHORT_RUN = 2e8;
    Unstoppable unstoppable;
    Progress& within = must_run_ && work < SHORT_RUN ? unstoppable : progress;
    if (is_repeated && !prepares_each_run_) {
        executor_.run_prepared(inputs, outputs, {}, within);
    } else {
        executor_.run(inputs, outputs, {}, within);
    }
}

void Block::add_effects_to(ops::Op& op) const {
    op.is_droppable = !must_run_ && (op.effect == Effect::NONE || op.is_droppable);
    op.effect = std::max(op.effect, effect_);
}

namespace {

size_t bytes_of(const Type& type) {
    return checked_product(type.rows, type.row_bytes());
}

// A body's inputs among its op's, from `first` on. After them come the arrays of components that it
// reads as the values `reads`. Those are inputs only so that a gradient sees what it depends on.
struct BodyInputs {
    size_t first;
    Values values;

    BodyInputs(const Request& request, const Block& body, size_t first, const char* reads)
        : first(first), values(body.plan().inputs) {
        for (int64_t value : request.get<ops::Integers>(reads)) values.push_back(Value(value));
        request.require(end() <= request.inputs.size(), "all the inputs of its body");
    }

    size_t end() const { return first + values.size(); }

    // Whether a gradient of the op's outputs leads through the body to an input that wants one.
    bool is_reached(const ops::Backward& b, const Block& body, size_t carries) const {
        const Plan& plan = body.plan();
        std::vector<bool> wanted(b.wanted.begin() + first, b.wanted.begin() + end()), depends;
        for (bool has_grown = true; has_grown;) {
            Values targets;
            for (size_t i = 0; i < values.size(); i++) {
                if (wanted[i]) targets.push_back(values[i]);
            }
            depends = dependents(plan.graph, targets);
            has_grown = false;
            for (size_t i = 0; i < carries; i++) {
                if (depends[plan.outputs[i]] && !wanted[i]) wanted[i] = has_grown = true;
            }
        }
        for (size_t i = 0; i < plan.outputs.size(); i++) {
            if (b.d_outputs[i] != NONE && (i < carries ? wanted[i] : depends[plan.outputs[i]]))
                return true;
        }
        return false;
    }
};

[[noreturn]] void refuse_gradient(const char* name) {
    throw std::invalid_argument(std::string("the gradient reaches rlt.") + name +
                                ", which has none. Cut it off with rlt.stop_gradient, or use "
                                "rlt.scan or np.where");
}

// loop(carries..., sequences..., others...; body, reads, carries, sequences, length, reverse,
// stacks, number). The body takes the carries, one of the `length` slices of each sequence, and the
// others. It gives the next carries, and then results, which are stacked, or else the last turn's.
//
// Without a `length`, it turns as long as its first carry, a bool, is true.
class Loop final : public ops::Op {
public:
    explicit Loop(const Request& request)
        : body_(request, "body"),
          inputs_(request, body_, 0, "reads"),
          operands_(request.inputs.size()),
          carries_(request.size("carries")),
          is_while_(!request.has("length")),
          length_(is_while_ ? SIZE_MAX : request.size("length")),
          number_(request.size("number")),
          reverse_(request.get<bool>("reverse")),
          from_(body_.plan().inputs.size()),
          to_(body_.plan().outputs.size()) {
        const size_t sliced_end = carries_ + request.size("sequences");
        request.require(length_ && sliced_end <= from_.size() && carries_ <= to_.size(),
                        "a body that fits");
        for (size_t i = 0; i < from_.size(); i++) {
            const Type own = body_.plan().graph.type(body_.plan().inputs[i]);
            const bool is_sliced = i >= carries_ && i < sliced_end;
            request.require(bytes_of(request.type(i)) == bytes_of(own) * (is_sliced ? length_ : 1),
                            "inputs that fit its body");
            input_steps_.push_back(is_sliced ? bytes_of(own) : 0);
        }
        for (size_t i = 0; i < to_.size(); i++) {
            const Type own = body_.output(i);
            const bool is_stacked = i >= carries_ && request.get<bool>("stacks");
            outputs.push_back(is_stacked ? own.with_rows(checked_product(own.rows, length_)) : own);
            output_steps_.push_back(is_stacked ? bytes_of(own) : 0);
            if (i >= carries_) continue;
            request.expect(i, own);
            carry_bytes_ += aligned(bytes_of(own));
        }
        if (is_while_) request.expect(0, {Dtype::BOOL, 1, 1});
        work = is_while_ ? 1e15 : body_.work * double(length_);
        reach = ops::Reach::ALL;
        effect = is_while_ ? Effect::ORDERED : Effect::NONE;
        body_.add_effects_to(*this);
    }

    size_t scratch_bytes(size_t, const ops::Counts&) const override { return 2 * carry_bytes_; }

    // The turns write their carries to the two halves of the scratch memory in alternation.
    void run(const KernelCall& call) const override {
        char* const* results = call.operands + operands_;
        std::copy_n(call.operands, carries_, from_.begin());
        for (size_t turn = 0; turn < length_; turn++) {
            if (is_while_ && !*static_cast<const char*>(from_[0])) break;
            const size_t index = reverse_ ? length_ - 1 - turn : turn;
            char* next = static_cast<char*>(call.scratch) + turn % 2 * carry_bytes_;
            for (size_t i = 0; i < carries_; next += aligned(bytes_of(outputs[i++]))) to_[i] = next;
            for (size_t i = carries_; i < from_.size(); i++)
                from_[i] = call.operands[i] + index * input_steps_[i];
            for (size_t i = carries_; i < to_.size(); i++)
                to_[i] = results[i] + index * output_steps_[i];
            if (turn) call.progress.advance(body_.work);
            body_.run(from_, to_, turn > 0, call.progress);
            std::copy_n(to_.begin(), carries_, from_.begin());
        }
        for (size_t i = 0; i < carries_; i++)
            std::memcpy(results[i], from_[i], bytes_of(outputs[i]));
    }

    void gradient(ops::Backward& b) const override {
        if (!inputs_.is_reached(b, body_, carries_)) return;
        if (is_while_) refuse_gradient("while_loop");
        throw NeedsUnrolling{number_};
    }

private:
    mutable Block body_;  // the program's lock guards all that is mutable
    BodyInputs inputs_;
    size_t operands_, carries_;
    bool is_while_;
    size_t length_, number_, carry_bytes_ = 0;
    bool reverse_;
    std::vector<size_t> input_steps_, output_steps_;  // in bytes, from one turn to the next
    mutable std::vector<void*> from_, to_;
};

// cond(predicate, inputs of the first..., of the second...; if_true, true_reads, if_false,
// false_reads) runs one of the two bodies.
class Cond final : public ops::Op {
public:
    explicit Cond(const Request& request)
        : if_true_(request, "if_true"),
          if_false_(request, "if_false"),
          true_inputs_(request, if_true_, 1, "true_reads"),
          false_inputs_(request, if_false_, true_inputs_.end(), "false_reads") {
        request.expect(0, {Dtype::BOOL, 1, 1});
        for (size_t i = 0; i < if_true_.plan().outputs.size(); i++) {
            outputs.push_back(if_true_.output(i));
            request.require(outputs[i] == if_false_.output(i), "bodies whose results are alike");
        }
        work = std::max(if_true_.work, if_false_.work);
        reach = ops::Reach::ALL;
        if_true_.add_effects_to(*this);
        if_false_.add_effects_to(*this);
    }

    void run(const KernelCall& call) const override {
        const bool is_true = *call.operands[0];
        const BodyInputs& inputs = is_true ? true_inputs_ : false_inputs_;
        const auto* operands = reinterpret_cast<const void* const*>(call.operands);
        (is_true ? if_true_ : if_false_)
            .run({operands + inputs.first, inputs.values.size()},
                 {operands + false_inputs_.end(), outputs.size()}, false, call.progress);
    }

    void gradient(ops::Backward& b) const override {
        if (true_inputs_.is_reached(b, if_true_, 0) || false_inputs_.is_reached(b, if_false_, 0))
            refuse_gradient("cond");
    }

private:
    mutable Block if_true_, if_false_;
    BodyInputs true_inputs_, false_inputs_;
};

template <class Kind>
Values add(const Request& request) {
    return request.add(std::make_shared<Kind>(request));
}

const ops::Registration ALL[] = {{"loop", add<Loop>}, {"cond", add<Cond>}};

}  // namespace
}  // namespace rltools_py::program
