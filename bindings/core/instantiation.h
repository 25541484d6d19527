// How an instantiation of a template is found: by name in the extension's table, or as the one
// symbol of a library that was compiled later.
#pragma once

namespace rltools_py {

// The one object of the class, as a pointer to its interface.
template <class Component>
const void* instance() {
    static Component component;
    return static_cast<const typename Component::Interface*>(&component);
}

struct BuiltIn {
    const char* name;  // the C++ type; null ends a table
    const void* (*get)();
};

// The portable ones have no hot loop, so one build of them serves every instruction set.
extern const BuiltIn PORTABLE[], TUNED[];

}  // namespace rltools_py

#define RLTOOLS_PY_EXPORT(...)                                                            \
    extern "C" __attribute__((visibility("default"))) const void* rltools_py_instance() { \
        return rltools_py::instance<__VA_ARGS__>();                                       \
    }
