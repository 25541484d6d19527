#include "python/instantiations.h"

#include <dlfcn.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include "core/instantiation.h"
#include "python/python.h"

namespace rltools_py::python {
namespace {

std::map<std::string, Instantiation> built_in() {
    std::map<std::string, Instantiation> all;
    for (const BuiltIn* table : {PORTABLE, TUNED}) {
        for (const BuiltIn* entry = table; entry->name; entry++) all[entry->name] = {entry->get()};
    }
    return all;
}

// A library is never closed: components may use it until the process ends.
Instantiation load(const nb::bytes& path) {
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* symbol = library ? dlsym(library, "rltools_py_instance") : nullptr;
    if (!symbol) {
        PyErr_Format(PyExc_OSError, "%s", dlerror());
        throw nb::python_error();
    }
    return {reinterpret_cast<const void* (*)()>(symbol)()};
}

}  // namespace

void init_instantiations(nb::module_ module) {
    nb::class_<Instantiation>(module, "Instantiation");
    module.def("built_in", built_in);
    module.def("load_library", load);
}

}  // namespace rltools_py::python
