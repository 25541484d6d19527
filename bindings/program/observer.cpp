#include "program/observer.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <set>

namespace rltools_py::program {
namespace {

using ops::KernelCall;

// To the executor it is the node's own op.
class Wrapper : public ops::Op {
public:
    explicit Wrapper(const Node& node) : Op(*node.op), node_(node) {}

    size_t scratch_bytes(size_t count, const ops::Counts& counts) const override {
        return node_.op->scratch_bytes(count, counts);
    }

protected:
    const Node& node_;
};

class Timed final : public Wrapper {
public:
    Timed(const Node& node, std::atomic<int64_t>& total) : Wrapper(node), total_(total) {}

    // A loop is not charged for the ops in its body.
    void run(const KernelCall& call) const override {
        thread_local int64_t charged = 0;
        const int64_t before = charged;
        const auto start = std::chrono::steady_clock::now();
        node_.op->run(call);
        const auto spent = std::chrono::nanoseconds(std::chrono::steady_clock::now() - start);
        total_ += spent.count() - (charged - before);
        charged = before + spent.count();
    }

private:
    std::atomic<int64_t>& total_;
};

// These compute nothing, and may carry the bits of integers, some of which look like NaN.
bool only_moves(const Node& node) {
    static const std::set<std::string> NAMES{"copy", "reshape", "repeat_rows", "view", "select",
                                             "take", "join",    "where",       "loop", "cond"};
    return NAMES.count(node.name);
}

std::string words_for(const Node& node) {
    return node.gradient_of.empty() ? node.name : "the gradient of " + node.gradient_of;
}

}  // namespace

std::shared_ptr<const ops::Op> Profiler::observed(const Graph&, const Node& node) {
    return std::make_shared<Timed>(node, nanoseconds_[node.source_line]);
}

std::map<std::string, double> Profiler::take() {
    std::map<std::string, double> seconds;
    for (auto& [line, total] : nanoseconds_) seconds[line] = 1e-9 * double(total.exchange(0));
    return seconds;
}

class NanFinder::Checked final : public Wrapper {
public:
    using Wrapper::Wrapper;

    void run(const KernelCall& call) const override {
        for (size_t i = 0; reach != ops::Reach::SUM && i < outputs.size(); i++)  // for its padding
            std::memset(output(call, i), 0, size(call, i) * item_bytes(outputs[i].dtype));
        node_.op->run(call);
        if (is_constant) return;
        bool has_nan = false, has_infinity = false;
        for (size_t i = 0; i < outputs.size(); i++) {
            if (!is_float(outputs[i].dtype)) continue;
            with_float(outputs[i].dtype, [&](auto zero) {
                const auto* numbers = reinterpret_cast<const decltype(zero)*>(output(call, i));
                for (size_t k = 0, count = size(call, i); k < count; k++) {
                    has_nan |= std::isnan(numbers[k]);
                    has_infinity |= std::isinf(numbers[k]);
                }
            });
        }
        const bool is_gradient = !node_.gradient_of.empty();
        if (has_infinity && is_gradient) gave_infinity_ = true;
        if (has_nan && !only_moves(node_)) report("NaN");
        if (has_infinity && is_gradient && reach == ops::Reach::SUM) report("infinity");
    }

    std::vector<const Checked*> sources;  // of its inputs, in the same plan

private:
    char* output(const KernelCall& call, size_t index) const {
        return call.operands[node_.inputs.size() + index];
    }

    size_t size(const KernelCall& call, size_t index) const {
        const Type& type = outputs[index];
        const bool is_tile = reach == ops::Reach::ROW && !type.is_shared();
        return (is_tile ? call.rows : call.counts.of(type.rows)) * type.width;
    }

    // A gradient's NaN is mostly 0 times an infinity that an earlier rule gave.
    const Checked& origin() const {
        const auto is_infinite = [](const Checked* op) { return op->gave_infinity_.load(); };
        for (const Checked* op = this;;) {
            const auto found = std::find_if(op->sources.begin(), op->sources.end(), is_infinite);
            if (found == op->sources.end()) return *op;
            op = *found;
        }
    }

    [[noreturn]] void report(const std::string& number) const {
        const Node& first = origin().node_;
        if (&first == &node_ || number != "NaN")
            throw FoundNan(words_for(first) + " gave " + number + ". " + first.source_line);
        throw FoundNan(words_for(first) + " gave infinity, which then became NaN. " +
                       first.source_line);
    }

    mutable std::atomic<bool> gave_infinity_{false};
};

std::shared_ptr<const ops::Op> NanFinder::observed(const Graph& graph, const Node& node) {
    const auto made = std::make_shared<Checked>(node);
    for (Value input : node.inputs) {
        if (const auto source = producers_[{&graph, input}].lock())
            made->sources.push_back(source.get());
    }
    for (Value output : node.outputs) producers_[{&graph, output}] = made;
    return made;
}

}  // namespace rltools_py::program
