// An instantiation's one object, as Python passes it around.
#pragma once

namespace rltools_py::python {

struct Instantiation {
    const void* instance;

    template <class Interface>
    const Interface& as() const {
        return *static_cast<const Interface*>(instance);
    }
};

}  // namespace rltools_py::python
