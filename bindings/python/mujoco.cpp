#include "rl/mujoco.h"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/attributes.h"
#include "python/threads.h"

namespace rltools_py::python {
namespace {

using rl::Mujoco;
using Arrays = std::vector<nb::handle>;

struct BoundMujoco final : Lock, Mujoco {
    using Mujoco::Mujoco;
};

// The addresses of an mjModel and an mjData, and views of the varied arrays, of what is derived
// from those, and of the fields.
using GivenSlot = std::tuple<uintptr_t, uintptr_t, Arrays, Arrays, Arrays>;
using GivenField = std::tuple<nb::bytes, bool, bool>;

std::vector<Mujoco::Bytes> bytes_of(const Arrays& arrays) {
    std::vector<Mujoco::Bytes> found;
    for (nb::handle array : arrays) {
        const ops::ArrayView view = array_view(array);
        found.push_back({view.data, view.size() * view.item_bytes});
    }
    return found;
}

void make(BoundMujoco* self, const nb::bytes& library, const std::vector<GivenSlot>& given,
          const std::vector<GivenField>& fields, size_t state_size, size_t moving_size,
          int signature, double step_work) {
    Mujoco::Settings settings{state_size, moving_size, signature, {}, step_work};
    for (const auto& [blank, needs_forces, needs_momenta] : fields)
        settings.fields.push_back({{blank.c_str(), blank.size()}, needs_forces, needs_momenta});
    std::vector<Mujoco::Slot> slots;
    for (const auto& [model, data, varied, derived, arrays] : given) {
        slots.push_back({reinterpret_cast<void*>(model),
                         reinterpret_cast<void*>(data),
                         bytes_of(varied),
                         bytes_of(derived),
                         {}});
        for (nb::handle array : arrays) slots.back().fields.push_back(array_view(array));
    }
    new (self) BoundMujoco(library.c_str(), std::move(settings), std::move(slots));
}

}  // namespace

// Python keeps alive the models and the data.
void init_mujoco(nb::module_ module) {
    using nb::arg;
    nb::class_<BoundMujoco, Lock>(module, "Mujoco")
        .def("__init__", make, arg("library"), arg("slots"), arg("fields"), arg("state_size"),
             arg("moving_size"), arg("signature"), arg("step_work"));
}

}  // namespace rltools_py::python
