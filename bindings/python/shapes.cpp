#include "python/shapes.h"

#include <dlfcn.h>

#include <cstring>

#include "interfaces/shape.h"
#include "python/python.h"

namespace rltools_py::python {
namespace {

nb::object built_in(const char* name) {
    for (const BuiltInShape* table : {PORTABLE_SHAPES, TUNED_SHAPES}) {
        for (const BuiltInShape* shape = table; shape->name; shape++) {
            if (!std::strcmp(shape->name, name)) return nb::cast(LoadedShape{shape->get()});
        }
    }
    return nb::none();
}

// A library is never closed: components may use it until the process ends.
LoadedShape load(const nb::bytes& path) {
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* symbol = library ? dlsym(library, "rltools_py_shape") : nullptr;
    if (!symbol) {
        PyErr_Format(PyExc_OSError, "%s", dlerror());
        throw nb::python_error();
    }
    return {reinterpret_cast<const void* (*)()>(symbol)()};
}

}  // namespace

void init_shapes(Modules modules) {
    nb::class_<LoadedShape>(modules.root, "Shape");
    modules.root.def("built_in_shape", built_in);
    modules.root.def("load_shape", load);
}

}  // namespace rltools_py::python
