// The extension. It is built once for each instruction set, as RLTOOLS_PY_MODULE.
#define RLTOOLS_PY_IMPORTS_NUMPY
#include "python/python.h"

namespace rltools_py::python {

void init_advantages(nb::module_);
void init_arrays(nb::module_);
void init_collector(nb::module_);
void init_cuda(nb::module_);
void init_dlpack(nb::module_);
void init_environment(nb::module_);
void init_export(nb::module_);
void init_fields(nb::module_);
void init_graph(nb::module_);
void init_instantiations(nb::module_);
void init_model(nb::module_);
void init_normalizer(nb::module_);
void init_objects(nb::module_);
void init_optimizer(nb::module_);
void init_program(nb::module_);
void init_random(nb::module_);
void init_replay(nb::module_);
void init_signature(nb::module_);
void init_table(nb::module_);
void init_threads(nb::module_);
void init_traced_environments(nb::module_);
void init_mujoco(nb::module_);

}  // namespace rltools_py::python

NB_MODULE(RLTOOLS_PY_MODULE, module) {
    using namespace rltools_py::python;
    if (_import_array() < 0) throw nb::python_error();
    nb::set_leak_warnings(false);  // views may rightly outlive the interpreter's last collection
    module.attr("FLAGS") = RLTOOLS_PY_FLAGS;
    module.attr("HEADER_DIGEST") = RLTOOLS_PY_HEADER_DIGEST;
    // A base class comes before those that derive from it.
    for (const auto init : {init_threads,     init_instantiations,
                            init_arrays,      init_random,
                            init_graph,       init_program,
                            init_model,       init_signature,
                            init_export,      init_dlpack,
                            init_optimizer,   init_normalizer,
                            init_environment, init_traced_environments,
                            init_mujoco,      init_advantages,
                            init_table,       init_replay,
                            init_fields,      init_collector,
                            init_objects,     init_cuda}) {
        init(module);
    }
}
