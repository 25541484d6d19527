#include "rl/traced_environments.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <numeric>

#include "python/arrays.h"
#include "python/instantiations.h"
#include "python/program.h"

namespace rltools_py::python {
namespace {

using rl::Mujoco;
using rl::TracedType;

// The address of an mjData, and views of its controls and of each field.
using GivenWorkspace = std::tuple<uintptr_t, nb::handle, std::vector<nb::handle>>;

void make_mujoco(Mujoco* self, const nb::bytes& library, uintptr_t model,
                 const std::vector<GivenWorkspace>& given, const Mujoco::Settings& settings) {
    std::vector<Mujoco::Workspace> slots;
    for (const auto& [data, controls, fields] : given) {
        slots.push_back(
            {reinterpret_cast<void*>(data), memory_of<double>(controls, settings.controls), {}});
        for (size_t i = 0; i < fields.size(); i++)
            slots.back().fields.push_back(memory_of<double>(fields[i], settings.field_sizes.at(i)));
    }
    new (self) Mujoco(library.c_str(), reinterpret_cast<void*>(model), settings, std::move(slots));
}

void make_type(TracedType* self, const Program& reset, const Program& observe, const Program& step,
               bool step_draws, const std::vector<double>& low, const std::vector<double>& high,
               const std::array<std::string, 4>& names, std::shared_ptr<const Mujoco> physics) {
    TracedType made;
    made.reset = reset.plan, made.observe = observe.plan, made.step = step.plan;
    made.step_draws = step_draws, made.low = low, made.high = high;
    made.reset_name = names[0], made.step_name = names[1];
    made.reward_name = names[2], made.observe_name = names[3];
    made.physics = std::move(physics);
    new (self) TracedType(std::move(made));
}

}  // namespace

// Python keeps alive the programs, the model and the data that these are made from.
void init_traced_environments(nb::module_ module) {
    using nb::arg;
    nb::class_<Mujoco::Settings>(module, "MujocoSettings")
        .def(nb::init<size_t, size_t, size_t, int, int, std::vector<size_t>, bool, bool, double>(),
             arg("frame_skip"), arg("controls"), arg("integration_size"),
             arg("integration_signature"), arg("position_and_velocity_signature"),
             arg("field_sizes"), arg("needs_forces"), arg("needs_momenta"), arg("step_work"));
    nb::class_<Mujoco>(module, "Mujoco")
        .def("__init__", make_mujoco)
        .def("start", [](const Mujoco& self, nb::handle row) {
            const auto& sizes = self.settings.field_sizes;
            const size_t width =
                std::reduce(sizes.begin(), sizes.end(), self.settings.integration_size);
            return self.start(0, memory_of<double>(row, width));
        });
    nb::class_<TracedType>(module, "TracedType")
        .def("__init__", make_type, arg("reset"), arg("observe"), arg("step"), arg("step_draws"),
             arg("low"), arg("high"), arg("names"), arg("physics").none())
        .def_prop_ro("code", [](const TracedType& self) {
            return Instantiation{static_cast<const rl::EnvironmentType*>(&self)};
        });
}

}  // namespace rltools_py::python
