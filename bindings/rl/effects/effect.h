// The components' calls as ops. Each runs once a call, on all its operands, in the order written.
#pragma once

#include <cmath>
#include <functional>

#include "ops/op.h"

namespace rltools_py::rl::effects {

using ops::Effect;
using ops::KernelCall;
using ops::Registration;
using ops::Request;
using ops::Type;
using ops::Values;

inline constexpr Type NUMBER{Dtype::FLOAT64, 1, 1};

class EffectOp final : public ops::Op {
public:
    using Kernel = std::function<void(const KernelCall&)>;

    EffectOp(const Request& request, Effect kind, ops::Types results, double total_work,
             Kernel kernel)
        : kernel_(std::move(kernel)), source_line_(request.builder.source_line) {
        outputs = std::move(results);
        work = total_work;
        effect = kind;
        reach = ops::Reach::ALL;
    }

    void run(const KernelCall& call) const override {
        try {
            kernel_(call);
        } catch (const std::invalid_argument& error) {
            if (source_line_.empty()) throw;
            throw std::invalid_argument(error.what() + (" " + source_line_));
        }
    }

    size_t most_threads() const override { return 1; }

private:
    Kernel kernel_;
    std::string source_line_;
};

inline Values emit(const Request& request, Effect kind, ops::Types results, double work,
                   EffectOp::Kernel kernel) {
    return request.add(
        std::make_shared<EffectOp>(request, kind, std::move(results), work, std::move(kernel)));
}

// For an op that changes nothing, and only reads a component at this point of the program.
inline Values emit_read(const Request& request, ops::Types results, double work,
                        EffectOp::Kernel kernel) {
    const auto op = std::make_shared<EffectOp>(request, Effect::ORDERED, std::move(results), work,
                                               std::move(kernel));
    op->is_droppable = true;
    return request.add(op);
}

// The float64 that is one of the op's inputs.
inline double checked_number(const KernelCall& call, const char* name, double low, double high,
                             size_t input = 0) {
    const double x = *call.at<double>(input);
    if (x >= low && x <= high) return x;
    throw std::invalid_argument(std::string(name) + " is " + std::to_string(x) +
                                ", expected a number from " + std::to_string(low) + " to " +
                                std::to_string(high) + ".");
}

}  // namespace rltools_py::rl::effects
