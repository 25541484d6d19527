#include "rl/optimizer.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/arrays.h"
#include "python/instantiations.h"
#include "python/scalars.h"
#include "python/store.h"

namespace rltools_py::python {
namespace {

// A parameter's name, store, offset and size, its weight decay, and its learning rate's factor.
using Slots = std::vector<std::tuple<std::string, Store*, size_t, size_t, double, double>>;
using Picks = std::optional<nb::bytes>;

class BoundOptimizer : public Lock {
public:
    BoundOptimizer(const std::string& name, const Instantiation& rule, const Slots& listed,
                   double lr, double beta1, double beta2, double epsilon)
        : name_(name), clip_call_(name + ".clip_grad_norm") {
        std::vector<rl::Optimizer::Slot> slots;
        for (const auto& [label, store, offset, size, decay, factor] : listed) {
            slots.push_back({label, store, offset, size, decay, factor});
            if (claims_.back().lock == store) continue;
            claims_.push_back({store});
            owners_.push_back(nb::find(store));
        }
        optimizer = rl::Optimizer::make(name, rule.instance, slots, {lr, beta1, beta2, epsilon});
    }

    void step(const Picks& flags, bool wanted) {
        const rl::Selection chosen = selection(flags, wanted);
        const Claimed claimed(name_.c_str(), claims_);
        const LongCall long_call(optimizer->work);
        optimizer->step(chosen);
    }

    void zero_grad() {
        const Claimed claimed(name_.c_str(), claims_);
        optimizer->zero_grad();
    }

    void reset() {
        const Claimed claimed(name_.c_str(), claims_);
        optimizer->reset();
    }

    double clip_grad_norm(nb::handle max_norm, const Picks& flags) {
        const double limit = to_real({clip_call_.c_str(), "max_norm"}, max_norm, 0, HUGE_VAL);
        const Claimed claimed(name_.c_str(), claims_);
        return optimizer->clip_grad_norm(limit, selection(flags, true));
    }

    rl::Selection selection(const Picks& flags, bool wanted) const {
        if (flags && flags->size() != optimizer->slots.size()) throw std::out_of_range("flags");
        return {flags ? flags->c_str() : nullptr, wanted};
    }

    std::unique_ptr<rl::Optimizer> optimizer;

private:
    std::string name_, clip_call_;
    std::vector<nb::object> owners_;
    std::vector<Claim> claims_{{this}};
};

// Each parameter's first and second moment.
Any moments(nb::pointer_and_handle<BoundOptimizer> self) {
    const rl::Optimizer& optimizer = *self.p->optimizer;
    nb::list views;
    for (size_t i = 0; i < optimizer.slots.size(); i++) {
        const auto of = [&](void* data) {
            return view(self.h, numpy_type(optimizer.slots[i].store->dtype), data,
                        {optimizer.slots[i].size});
        };
        views.append(
            nb::make_tuple(of(optimizer.moments(i).first), of(optimizer.moments(i).second)));
    }
    return views;
}

}  // namespace

void init_optimizer(nb::module_ module) {
    using Self = BoundOptimizer;
    nb::class_<Self, Lock>(module, "Optimizer")
        .def(nb::init<const std::string&, const Instantiation&, const Slots&, double, double,
                      double, double>())
        .def("step", &Self::step, any("flags"), nb::arg("wanted"))
        .def("zero_grad", &Self::zero_grad)
        .def("reset", &Self::reset)
        .def("clip_grad_norm", &Self::clip_grad_norm, any("max_norm"), any("flags"))
        .def_prop_ro("moments", moments)
        .def_prop_rw(
            "age", [](const Self& self) { return self.optimizer->age; },
            [](Self& self, uint64_t age) { self.optimizer->age = age; })
        .def_prop_rw(
            "lr", [](const Self& self) { return self.optimizer->settings.lr; },
            [](Self& self, double lr) {
                const Guard guard("lr", self);
                self.optimizer->settings.lr = lr;
            });
}

}  // namespace rltools_py::python
