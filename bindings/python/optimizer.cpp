#include "python/optimizer.h"

#include "python/arrays.h"
#include "python/scalars.h"

namespace rltools_py::python {

BoundOptimizer::BoundOptimizer(const std::string& name, const Instantiation& rule,
                               const Slots& listed, double lr, double beta1, double beta2,
                               double epsilon)
    : name_(name), clip_call_(name + ".clip_grad_norm") {
    std::vector<rl::Optimizer::Target> slots;
    for (const auto& [label, store, offset, size, decay, factor] : listed) {
        slots.push_back({label, store, offset, size, decay, factor});
        if (claims.back().lock == store) continue;
        claims.push_back({store});
        owners_.push_back(nb::find(store));
    }
    optimizer = rl::Optimizer::make(name, rule.instance, slots, {lr, beta1, beta2, epsilon});
}

void BoundOptimizer::step(const Picks& flags, bool wanted) {
    const rl::Selection chosen = selection(flags, wanted);
    const Claimed claimed(name_.c_str(), claims);
    const LongCall long_call(optimizer->work);
    optimizer->step(chosen);
}

void BoundOptimizer::zero_grad() {
    const Claimed claimed(name_.c_str(), claims);
    optimizer->zero_grad();
}

void BoundOptimizer::reset() {
    const Claimed claimed(name_.c_str(), claims);
    optimizer->reset();
}

double BoundOptimizer::clip_grad_norm(nb::handle max_norm, const Picks& flags) {
    const double limit = to_real({clip_call_.c_str(), "max_norm"}, max_norm, 0, HUGE_VAL);
    const Claimed claimed(name_.c_str(), claims);
    return optimizer->clip_grad_norm(limit, selection(flags, true));
}

rl::Selection BoundOptimizer::selection(const Picks& flags, bool wanted) const {
    if (flags && flags->size() != optimizer->slots.size()) throw std::out_of_range("flags");
    return {flags ? flags->c_str() : nullptr, wanted};
}

namespace {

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
        .def_prop_ro("lr_view",
                     [](nb::pointer_and_handle<Self> self) -> Any {
                         return view(self.h, NPY_FLOAT64, &self.p->optimizer->settings.lr, {1});
                     })
        .def_prop_ro("age_view",
                     [](nb::pointer_and_handle<Self> self) -> Any {
                         return view(self.h, &self.p->optimizer->age, {1});
                     })
        .def_prop_ro("settings",
                     [](const Self& self) -> Any {
                         const rl::Hyperparameters& settings = self.optimizer->settings;
                         return nb::make_tuple(settings.beta1, settings.beta2, settings.epsilon);
                     })
        .def_prop_ro(
            "slots",
            [](const Self& self) {
                Slots listed;
                for (const auto& [label, store, offset, size, decay, factor] :
                     self.optimizer->slots)
                    listed.emplace_back(label, static_cast<Store*>(store), offset, size, decay,
                                        factor);
                return listed;
            },
            nb::rv_policy::reference)
        .def_prop_ro("name", &Self::name)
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
