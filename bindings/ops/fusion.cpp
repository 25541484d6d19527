// A block of numbers goes through all the ops before the next block starts. Each op leaves its
// result in registers for the next one, and stores it only if another op needs it too.
#include "ops/fusion.h"

#include <algorithm>
#include <array>

#include "core/simd.h"
#include "ops/arithmetic.h"

namespace rltools_py::ops {
namespace {

using namespace simd;

template <class T>
constexpr size_t BLOCK = 8 * LANES<T>;

template <class T>
struct Step {
    using V = Vector<T>;
    // Each step ends by calling the next. The vectors are the block that the last one made.
    using Function = void (*)(const Step*, T* const* blocks, V, V, V, V, V, V, V, V);

    Function function;
    uint8_t inputs[3], output;  // indices of `blocks`
    bool stores;
};

// The input HELD is the block in registers. If it is F::INPUTS, none is.
template <class T, class F, size_t HELD, class V, size_t... I>
[[gnu::always_inline]] inline void apply(const Step<T>& step, T* const* blocks, V (&block)[8],
                                         std::index_sequence<I...>) {
    const T* from[] = {blocks[step.inputs[I]]...};
#pragma GCC unroll 8
    for (size_t k = 0; k < 8; k++)
        block[k] = F::value((I == HELD ? block[k] : load(from[I] + k * LANES<T>))...);
    if (!step.stores) return;
    T* to = blocks[step.output];
#pragma GCC unroll 8
    for (size_t k = 0; k < 8; k++) store(to + k * LANES<T>, block[k]);
}

template <class T, class F, size_t HELD, class V = Vector<T>>
void run_step(const Step<T>* step, T* const* blocks, V a, V b, V c, V d, V e, V f, V g, V h) {
    V x[] = {a, b, c, d, e, f, g, h};
    apply<T, F, HELD>(*step, blocks, x, std::make_index_sequence<F::INPUTS>{});
    step[1].function(step + 1, blocks, x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]);
}

template <class T, class V = Vector<T>>
void last_step(const Step<T>*, T* const*, V, V, V, V, V, V, V, V) {}

// By the input that is held.
template <class T>
using Variants = std::array<typename Step<T>::Function, 4>;

template <class T, class F>
Variants<T> variants() {
    return {run_step<T, F, 0>, run_step<T, F, 1>, run_step<T, F, std::min<size_t>(2, F::INPUTS)>,
            run_step<T, F, F::INPUTS>};
}

template <class T>
const std::map<std::string, Variants<T>>& fusable() {
    using namespace functions;
    static const std::map<std::string, Variants<T>> all{{"negative", variants<T, Negative>()},
                                                        {"absolute", variants<T, Absolute>()},
                                                        {"sign", variants<T, Sign>()},
                                                        {"square", variants<T, Square>()},
                                                        {"add", variants<T, Add>()},
                                                        {"subtract", variants<T, Subtract>()},
                                                        {"multiply", variants<T, Multiply>()},
                                                        {"divide", variants<T, Divide>()},
                                                        {"minimum", variants<T, Minimum>()},
                                                        {"maximum", variants<T, Maximum>()},
                                                        {"where", variants<T, Where>()},
                                                        {"less", variants<T, Less>()},
                                                        {"less_equal", variants<T, LessEqual>()},
                                                        {"equal", variants<T, Equal>()}};
    return all;
}

size_t index_of(const Values& values, Value value) {
    return size_t(std::find(values.begin(), values.end(), value) - values.begin());
}

template <class T>
class Fused final : public Op {
public:
    // `operands` are the inputs, and then the outputs.
    Fused(const Builder& builder, const std::vector<const Node*>& nodes, const Values& operands)
        : width_(nodes[0]->op->outputs[0].width) {
        for (Value operand : operands) types_.push_back(builder.type(operand));
        Values blocks = operands;
        for (size_t i = 0; i < nodes.size(); i++) {
            const Node& node = *nodes[i];
            const Value made = node.outputs[0];
            const size_t held = index_of(node.inputs, i ? nodes[i - 1]->outputs[0] : NONE);
            Step<T> step{fusable<T>().at(node.name)[held], {}, 0, false};
            for (size_t k = 0; k < node.inputs.size(); k++)
                step.inputs[k] = uint8_t(k == held ? 0 : index_of(blocks, node.inputs[k]));
            if (index_of(blocks, made) == blocks.size() && is_read_from_memory(nodes, i))
                blocks.push_back(made);
            step.output = uint8_t(index_of(blocks, made));
            step.stores = step.output < blocks.size();
            steps_.push_back(step);
            work += node.op->work;
        }
        steps_.push_back({last_step<T>, {}, 0, false});
        block_count_ = blocks.size();
        rows = nodes[0]->op->rows;
    }

    size_t scratch_bytes(size_t, const Counts&) const override {
        return block_count_ * BLOCK<T> * sizeof(T);
    }

    void run(const KernelCall& call) const override {
        T *blocks[4 * MOST_FUSED], *scratch = static_cast<T*>(call.scratch);
        uint8_t moving[4 * MOST_FUSED];
        size_t moving_count = 0;
        bool by_row = false;  // since an input is one row for all
        for (size_t i = 0; i < block_count_; i++) {
            if (i < types_.size() && !types_[i].is_scalar()) {
                moving[moving_count++] = uint8_t(i);
                by_row |= types_[i].is_shared();
                continue;
            }
            blocks[i] = scratch + i * BLOCK<T>;
            if (i < types_.size()) std::fill_n(blocks[i], BLOCK<T>, *call.at<T>(i));
        }
        const size_t count = by_row ? width_ : call.rows * width_;
        for (size_t first = 0; first < call.rows * width_; first += count) {
            for (size_t k = 0; k < moving_count; k++)
                blocks[moving[k]] =
                    call.at<T>(moving[k]) + (types_[moving[k]].is_shared() ? 0 : first);
            // The last block overlaps the one before it.
            for (size_t left = count - BLOCK<T>;;) {
                const Vector<T> zero{};
                steps_[0].function(steps_.data(), blocks, zero, zero, zero, zero, zero, zero, zero,
                                   zero);
                if (!left) break;
                const size_t advance = std::min(left, BLOCK<T>);
                for (size_t k = 0; k < moving_count; k++) blocks[moving[k]] += advance;
                left -= advance;
            }
        }
    }

private:
    // The next op gets one copy of a result in registers.
    static bool is_read_from_memory(const std::vector<const Node*>& nodes, size_t index) {
        for (size_t later = index + 1; later < nodes.size(); later++) {
            const Values& inputs = nodes[later]->inputs;
            const auto reads = std::count(inputs.begin(), inputs.end(), nodes[index]->outputs[0]);
            if (reads > (later == index + 1)) return true;
        }
        return false;
    }

    size_t width_, block_count_;
    Types types_;
    std::vector<Step<T>> steps_;
};

}  // namespace

bool can_fuse(const Node& node) {
    return fusable<float>().count(node.name) &&
           node.op->outputs[0].row_bytes() >= BLOCK<float> * sizeof(float);
}

Node fuse(const Builder& builder, const std::vector<const Node*>& nodes, const Values& kept) {
    Values inputs, made;
    std::string names;
    for (const Node* node : nodes) {
        for (Value input : node->inputs) {
            if (index_of(inputs, input) == inputs.size() && index_of(made, input) == made.size())
                inputs.push_back(input);
        }
        made.push_back(node->outputs[0]);
        names += (names.empty() ? "" : " ") + node->name;
    }
    Values operands = inputs;
    operands.insert(operands.end(), kept.begin(), kept.end());
    const Type type = nodes[0]->op->outputs[0];
    const auto op = with_float(type.dtype, [&](auto zero) -> std::shared_ptr<Op> {
        return std::make_shared<Fused<decltype(zero)>>(builder, nodes, operands);
    });
    op->outputs.assign(kept.size(), type);
    return {"fused", op, inputs, kept, {{"ops", names}}, ""};
}

}  // namespace rltools_py::ops
