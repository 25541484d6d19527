#include "python/environment.h"

#include <nanobind/stl/optional.h>
#include <sys/mman.h>
#include <unistd.h>

#include "python/arrays.h"
#include "python/instantiations.h"

namespace rltools_py::python {
namespace {

using Self = BoundEnvironments;

// [environments, width], or with several agents [environments, agents, an agent's width].
Shape for_agents(const Self& self, size_t width) {
    const size_t agents = self.info.agents;
    return agents > 1 ? Shape{self.count, agents, width / agents} : Shape{self.count, width};
}

struct Observations {
    AnyOutput plain, privileged;

    explicit Observations(const Self& self)
        : plain(numpy_type(self.info.dtype), for_agents(self, self.info.observation_dim)),
          privileged(numpy_type(self.info.dtype), {self.count, self.info.privileged_dim}) {}

    rl::Observed memory() const { return {plain.bytes(), privileged.bytes()}; }
};

Any reset(Self& self, const char* call, std::optional<uint64_t> seed) {
    const Observations first(self);
    const Guard guard(call, self);
    {
        const LongCall long_call(self.work());
        if (seed) self.instances->seed(*seed);
        self.reset(first.memory());
    }
    return nb::make_tuple(first.plain.object(), first.privileged.object());
}

// Returns the observations, the privileged and the final ones, the rewards and the two flags.
Any step(Self& self, const char* call, nb::handle given) {
    const Name name{call, "actions"};
    const int type = numpy_type(self.info.dtype);
    const Converted actions(name, given, type);
    actions.expect_rows(for_agents(self, self.info.action_dim));
    const Observations next(self), final(self);
    const AnyOutput rewards(type, {self.count}), terminated(type, {self.count}),
        truncated(type, {self.count});
    const Guard guard(call, self);
    {
        const LongCall long_call(self.work());
        self.step_all(call, actions.bytes(),
                      {next.memory(), final.memory(), rewards.bytes(), terminated.bytes(),
                       truncated.bytes()});
    }
    return nb::make_tuple(next.plain.object(), next.privileged.object(), final.plain.object(),
                          rewards.object(), terminated.object(), truncated.object());
}

// The part's bytes; None if its type is more than its bytes.
Any part_bytes(nb::pointer_and_handle<Self> self, rl::Part part) {
    const rl::PartMemory memory = self.p->instances->memory(part);
    if (!memory.is_plain) return nb::none();
    return view(self.h, NPY_UINT8, memory.data, {self.p->count, memory.item_bytes});
}

// Whether the process has memory there.
bool is_address(uintptr_t number) {
    const auto page = uintptr_t(sysconf(_SC_PAGESIZE));
    return msync(reinterpret_cast<void*>(number / page * page), 1, MS_ASYNC) == 0;
}

}  // namespace

void init_environment(nb::module_ module) {
    using rl::EnvironmentInfo;
    using rl::Part;
    nb::enum_<Part>(module, "Part")
        .value("STATES", Part::STATES)
        .value("PARAMETERS", Part::PARAMETERS)
        .value("INSTANCES", Part::INSTANCES)
        .value("EPISODE_STEPS", Part::EPISODE_STEPS)
        .value("GENERATORS", Part::GENERATORS);
    nb::class_<EnvironmentInfo>(module, "EnvironmentInfo")
        .def_ro("observation_dim", &EnvironmentInfo::observation_dim)
        .def_ro("privileged_dim", &EnvironmentInfo::privileged_dim)
        .def_ro("action_dim", &EnvironmentInfo::action_dim)
        .def_ro("agents", &EnvironmentInfo::agents)
        .def_ro("step_limit", &EnvironmentInfo::step_limit)
        .def_ro("instance_bytes", &EnvironmentInfo::instance_bytes);
    module.def("is_address", is_address);
    module.def("environment_info",
               [](const Instantiation& code) { return code.as<rl::EnvironmentType>().info(); });
    nb::class_<Self, Lock>(module, "Environments")
        .def("__init__",
             [](Self* self, const Instantiation& code, size_t count, size_t step_limit,
                size_t choices, bool is_thread_safe, uint64_t seed) {
                 new (self) Self(code.as<rl::EnvironmentType>(), count, step_limit, choices,
                                 is_thread_safe);
                 self->instances->seed(seed);
             })
        .def("reset", reset, nb::arg("call"), any("seed"))
        .def("step", step, nb::arg("call"), any("actions"))
        .def_rw("has_started", &Self::has_started)
        .def("part", part_bytes);
}

}  // namespace rltools_py::python
