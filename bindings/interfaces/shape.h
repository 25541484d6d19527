// How a shape is found: by name in the extension's table, or as a library's one symbol.
#pragma once

namespace rltools_py {

// The one instance of a component, as a pointer to its interface.
template <class Component>
const void* shape() {
    static Component component;
    return static_cast<const typename Component::Interface*>(&component);
}

struct BuiltInShape {
    const char* name;  // the component's C++ type; null ends a table
    const void* (*get)();
};

// Networks borrow their kernels, so one build of them serves every instruction set.
extern const BuiltInShape PORTABLE_SHAPES[], TUNED_SHAPES[];

}  // namespace rltools_py

#define RLTOOLS_PY_EXPORT_SHAPE(...)                                                   \
    extern "C" __attribute__((visibility("default"))) const void* rltools_py_shape() { \
        return rltools_py::shape<__VA_ARGS__>();                                       \
    }
