// An update rule on a list of parameters, of which each call may select some.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "rl/parameters.h"
#include "rl/update_rule.h"

namespace rltools_py::rl {

// A flag for each parameter, of which those that equal `wanted` are selected; null for all.
struct Selection {
    const char* flags = nullptr;
    bool wanted = true;

    bool has(size_t index) const { return !flags || bool(flags[index]) == wanted; }
};

class Optimizer {
public:
    struct Target {
        std::string label;
        Parameters* store;
        size_t offset, size;  // in numbers
        double weight_decay, lr_factor;
    };

    // `rule` is an UpdateRule for the stores' one dtype.
    static std::unique_ptr<Optimizer> make(const std::string& name, const void* rule,
                                           const std::vector<Target>& slots,
                                           const Hyperparameters& settings);
    virtual ~Optimizer() = default;

    // If a selected gradient is not finite, it throws and changes nothing.
    virtual void step(Selection selection) = 0;
    virtual void zero_grad() = 0;
    // Returns the joint norm before.
    virtual double clip_grad_norm(double limit, Selection selection) = 0;
    virtual void reset() = 0;
    virtual std::pair<void*, void*> moments(size_t slot) const = 0;

    std::vector<Target> slots;
    Hyperparameters settings;
    uint64_t age = 0;
    double work = 0;
};

}  // namespace rltools_py::rl
