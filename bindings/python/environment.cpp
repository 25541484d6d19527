#include "python/environment.h"

#include <nanobind/stl/optional.h>

#include "kernels/arrays.h"
#include "python/arrays.h"
#include "python/shapes.h"

namespace rltools_py::python {
namespace {

template <class T>
struct Observations {
    Output<T> plain, privileged;

    explicit Observations(const NativeWorld<T>& world)
        : plain(world.info.agents > 1 ? Shape{world.count, world.info.agents,
                                              world.info.observation_dim / world.info.agents}
                                      : Shape{world.count, world.info.observation_dim}),
          privileged({world.count, world.info.privileged_dim}) {}

    Observed<T> memory() const { return {plain.data(), privileged.data()}; }
    nb::object object() const { return nb::make_tuple(plain.object(), privileged.object()); }
};

template <class T>
nb::object reset(NativeWorld<T>& world, const char* call, std::optional<uint64_t> seed) {
    const Observations<T> first(world);
    const Hold hold(call, world);
    {
        const LongCall long_call(world.work());
        if (seed) world.environments->seed(*seed);
        world.reset(first.memory());
    }
    return first.object();
}

template <class T>
nb::object step(NativeWorld<T>& world, const char* call, nb::handle actions_array) {
    const Name name{call, "actions"};
    const Input<T> actions(name, actions_array);
    const size_t agents = world.info.agents;
    actions.expect_rows(agents > 1 ? Shape{world.count, agents, world.info.action_dim / agents}
                                   : Shape{world.count, world.info.action_dim});
    const size_t bad = kernels::Arrays<T>::find_beyond(actions.data(), actions.size());
    if (bad != actions.size()) {
        name.fail("holds " + std::to_string(actions.data()[bad]) + " for environment " +
                  std::to_string(bad / world.info.action_dim) + ", expected finite numbers.");
    }
    const Observations<T> next(world), final(world);
    const Output<T> rewards({world.count}), terminated({world.count}), truncated({world.count});
    const Hold hold(call, world);
    {
        const LongCall long_call(world.work());
        world.step(
            {0, 0, world.count}, actions.data(),
            {next.memory(), final.memory(), rewards.data(), terminated.data(), truncated.data()},
            nullptr);
    }
    return nb::make_tuple(next.object(), final.object(), rewards.object(), terminated.object(),
                          truncated.object(), nb::none());
}

template <class T>
void bind(nb::module_ module) {
    using Self = NativeWorld<T>;
    module.def("environment_info",
               [](const LoadedShape& shape) { return shape.as<EnvironmentType<T>>().info(); });
    nb::class_<Self, Lock>(module, "Environments")
        .def_rw("spreads", &Self::spreads)
        .def("__init__",
             [](Self* self, const LoadedShape& shape, size_t count, size_t step_limit,
                uint64_t seed) {
                 new (self) Self(shape.as<EnvironmentType<T>>(), count, step_limit);
                 self->environments->seed(seed);
             })
        .def("reset", reset<T>, any("call"), any("seed"))
        .def("step", step<T>, any("call"), any("actions"))
        // The bytes of each Part; None for one that is more than its bytes.
        .def_prop_ro("parts", [](nb::pointer_and_handle<Self> self) {
            nb::list parts;
            for (int part = 0; part <= int(Part::GENERATORS); part++) {
                const PartMemory memory = self.p->environments->memory(Part(part));
                parts.append(memory.is_plain ? view(self.h, NPY_UINT8, memory.data,
                                                    {self.p->count, memory.item_bytes})
                                             : nb::none());
            }
            return parts;
        });
}

}  // namespace

void init_environment(Modules modules) {
    nb::class_<EnvironmentInfo>(modules.root, "EnvironmentInfo")
        .def_ro("observation_dim", &EnvironmentInfo::observation_dim)
        .def_ro("privileged_dim", &EnvironmentInfo::privileged_dim)
        .def_ro("action_dim", &EnvironmentInfo::action_dim)
        .def_ro("agents", &EnvironmentInfo::agents)
        .def_ro("step_limit", &EnvironmentInfo::step_limit)
        .def_ro("instance_bytes", &EnvironmentInfo::instance_bytes);
    bind<float>(modules.float32);
    bind<double>(modules.float64);
}

}  // namespace rltools_py::python
