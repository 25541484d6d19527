#include "rl/traced_environments.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/instantiations.h"
#include "python/program.h"

namespace rltools_py::python {

// Python keeps alive the programs that a type is made from.
void init_traced_environments(nb::module_ module) {
    using nb::arg;
    using rl::TracedType;
    using Sizes = std::vector<size_t>;
    using Numbers = std::vector<double>;
    using Text = std::string;
    nb::class_<TracedType::Layout>(module, "TracedLayout")
        .def(nb::init<size_t, size_t, Sizes, Sizes, bool, bool, Sizes, bool, bool, Numbers, Numbers,
                      Text, Text, Text, Text>(),
             arg("leaves"), arg("agents"), arg("changed"), arg("checked"), arg("has_privileged"),
             arg("has_infos"), arg("masked_choices"), arg("step_draws"), arg("is_live"), arg("low"),
             arg("high"), arg("reset"), arg("step"), arg("reward"), arg("observe"));
    nb::class_<TracedType>(module, "TracedType")
        .def("__init__",
             [](TracedType* self, const Program& reset, const Program& step,
                const TracedType::Layout& layout) {
                 new (self) TracedType(*reset.plan, *step.plan, layout);
             })
        .def_prop_ro("code", [](const TracedType& self) {
            return Instantiation{static_cast<const rl::EnvironmentType*>(&self)};
        });
}

}  // namespace rltools_py::python
