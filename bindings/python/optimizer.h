#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/instantiations.h"
#include "python/store.h"
#include "rl/optimizer.h"

namespace rltools_py::python {

// A parameter's name, store, offset and size, its weight decay, and its learning rate's factor.
using Slots = std::vector<std::tuple<std::string, Store*, size_t, size_t, double, double>>;
// A flag for each parameter, or nothing for all.
using Picks = std::optional<nb::bytes>;

class BoundOptimizer : public Lock {
public:
    BoundOptimizer(const std::string& name, const Instantiation& rule, const Slots& listed,
                   double lr, double beta1, double beta2, double epsilon);

    void step(const Picks& flags, bool wanted);
    void zero_grad();
    void reset();
    double clip_grad_norm(nb::handle max_norm, const Picks& flags);
    rl::Selection selection(const Picks& flags, bool wanted) const;

    const std::string& name() const { return name_; }

    std::unique_ptr<rl::Optimizer> optimizer;
    std::vector<Claim> claims{{this}};  // itself and its stores

private:
    std::string name_, clip_call_;
    std::vector<nb::object> owners_;
};

}  // namespace rltools_py::python
