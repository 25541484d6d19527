// A shape's one instance, as Python passes it around.
#pragma once

namespace rltools_py::python {

struct LoadedShape {
    const void* instance;

    template <class Interface>
    const Interface& as() const {
        return *static_cast<const Interface*>(instance);
    }
};

}  // namespace rltools_py::python
