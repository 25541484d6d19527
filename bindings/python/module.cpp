// The extension. It is built once for each instruction set, as RLTOOLS_PY_MODULE.
#define RLTOOLS_PY_IMPORTS_NUMPY
#include "python/python.h"

namespace rltools_py::python {
void init_advantages(Modules);
void init_arrays(Modules);
void init_categorical(Modules);
void init_devices(Modules);
void init_environment(Modules);
void init_export(Modules);
void init_gaussian(Modules);
void init_losses(Modules);
void init_network(Modules);
void init_normalizer(Modules);
void init_optimizer(Modules);
void init_random(Modules);
void init_replay(Modules);
void init_runner(Modules);
void init_shapes(Modules);
void init_squashed(Modules);
void init_storage(Modules);
void init_table(Modules);
void init_threads(Modules);
}  // namespace rltools_py::python

NB_MODULE(RLTOOLS_PY_MODULE, module) {
    using namespace rltools_py::python;
    if (_import_array() < 0) throw nb::python_error();
    nb::set_leak_warnings(false);  // views may rightly outlive the interpreter's last collection

    module.attr("FLAGS") = RLTOOLS_PY_FLAGS;
    module.attr("HEADER_DIGEST") = RLTOOLS_PY_HEADER_DIGEST;
    const Modules modules{module, module.def_submodule("float32"), module.def_submodule("float64")};
    init_threads(modules);
    init_shapes(modules);
    init_arrays(modules);
    init_random(modules);
    init_network(modules);
    init_export(modules);
    init_gaussian(modules);
    init_squashed(modules);
    init_categorical(modules);
    init_devices(modules);
    init_optimizer(modules);
    init_normalizer(modules);
    init_environment(modules);
    init_runner(modules);
    init_advantages(modules);
    init_losses(modules);
    init_storage(modules);
    init_replay(modules);
    init_table(modules);
}
