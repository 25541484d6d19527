#include "python/environment.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>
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
    AnyOutput plain, privileged, masks;

    explicit Observations(const Self& self)
        : plain(numpy_type(self.info.observation_dtype),
                for_agents(self, self.info.observation_dim)),
          privileged(numpy_type(self.info.dtype), {self.count, self.info.privileged_dim}),
          masks(NPY_BOOL, {self.count, self.info.mask_dim}) {}

    rl::Observed memory() const {
        return {plain.bytes(), privileged.bytes(), reinterpret_cast<uint8_t*>(masks.bytes())};
    }
    nb::object arrays() const {
        return nb::make_tuple(plain.object(), privileged.object(), masks.object());
    }
};

// Returns the observations, the privileged ones and the masks.
Any reset(Self& self, const char* call, std::optional<uint64_t> seed) {
    const Observations first(self);
    const Guard guard(call, self);
    {
        const LongCall long_call(self.work());
        self.has_started = false;
        if (seed) self.instances->seed(*seed);
        self.reset(first.memory());
        self.has_started = true;
    }
    return first.arrays();
}

// Returns what `reset` does, the rewards, the two flags, which have one entry for all the agents of
// an environment, and unless no episode ended, the final observations and the infos.
Any step(Self& self, const char* call, nb::handle given) {
    const Name name{call, "actions"};
    const int type = numpy_type(self.info.dtype);
    const Converted actions(name, given, type);
    actions.expect_rows(for_agents(self, self.info.action_dim));
    const size_t columns = self.info.columns, count = self.count / columns;
    const Observations next(self), final(self);
    const AnyOutput rewards(type, {self.count}), flags(type, {2, self.count});
    const AnyOutput terminated(NPY_BOOL, {count}), truncated(NPY_BOOL, {count});
    const Output<double> infos({self.count, self.info.info_dim});
    const Guard guard(call, self);
    {
        const LongCall long_call(self.work());
        self.step_all(call, actions.bytes(),
                      {next.memory(), final.memory(), rewards.bytes(), flags.bytes(),
                       flags.bytes() + flags.byte_count() / 2, infos.data()});
    }
    const size_t ended = with_float(self.info.dtype, [&](auto zero) {
        const auto *first = reinterpret_cast<const decltype(zero)*>(flags.bytes()),
                   *second = first + self.count;
        char *is_terminated = terminated.bytes(), *is_truncated = truncated.bytes();
        size_t found = 0;
        for (size_t i = 0; i < count; i++) {
            found += is_terminated[i] = first[i * columns] != 0;
            found += is_truncated[i] = second[i * columns] != 0;
        }
        return found;
    });
    const nb::object last =
        ended ? nb::make_tuple(final.arrays(), infos.object()) : nb::object(nb::none());
    return nb::make_tuple(next.arrays(), rewards.object(), terminated.object(), truncated.object(),
                          last);
}

// The part's bytes; None if its type is more than its bytes.
Any part_bytes(nb::pointer_and_handle<Self> self, rl::Part part) {
    const rl::PartMemory memory = self.p->instances->memory(part);
    if (!memory.is_plain) return nb::none();
    return view(self.h, NPY_UINT8, memory.data,
                {self.p->count / self.p->info.columns, memory.item_bytes});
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
        .def_ro("mask_dim", &EnvironmentInfo::mask_dim)
        .def_ro("step_limit", &EnvironmentInfo::step_limit)
        .def_ro("instance_bytes", &EnvironmentInfo::instance_bytes);
    module.def("is_address", is_address);
    module.def("environment_info",
               [](const Instantiation& code) { return code.as<rl::EnvironmentType>().info(); });
    nb::class_<Self, Lock>(module, "Environments")
        .def("__init__",
             [](Self* self, const Instantiation& code, size_t count, size_t step_limit,
                const std::vector<size_t>& choices, bool is_thread_safe, uint64_t seed) {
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
