// The CUDA library's interface for Python. Addresses are plain numbers, which _devices/cuda/ keeps
// valid.
#include <nanobind/stl/array.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "cuda/interface.h"
#include "ops/function_list.h"
#include "python/arrays.h"
#include "python/instantiations.h"
#include "python/threads.h"

namespace rltools_py::python {
namespace {

using namespace cuda;

void check(const char* error) {
    if (!error) return;
    if (!std::strcmp(error, OUT_OF_MEMORY)) {
        PyErr_SetString(PyExc_MemoryError, "The GPU is out of memory. Nothing was changed.");
    } else {
        const nb::object type = nb::module_::import_("rltools_py._errors").attr("DeviceError");
        PyErr_Format(type.ptr(), "The device failed: %s.", error);
    }
    throw nb::python_error();
}

// For a call that may block.
template <class Function>
void without_the_gil(Function function) {
    const char* error;
    {
        const LongCall waiting(HUGE_VAL);
        error = function();
    }
    check(error);
}

struct BoundGpu {
    Gpu* gpu;

    BoundGpu(const Instantiation& library, int index) {
        check(library.as<Gpus>().open(index, &gpu));
    }
};

PyArrayObject* contiguous(nb::handle array) {
    if (!PyArray_Check(array.ptr()) || !PyArray_IS_C_CONTIGUOUS(numpy(array)))
        throw std::invalid_argument("a strided array");
    return numpy(array);
}

void bind_commands(nb::module_ module) {
    using nb::arg;
    using A = Address;
    nb::class_<Launch>(module, "Launch")
        .def(nb::init<A, int, A, int, int, int, int, int, int, bool, int, A, bool>(), arg("code"),
             arg("code_bytes"), arg("arguments"), arg("blocks"), arg("rows"), arg("tile_rows"),
             arg("tile_bytes"), arg("first_step"), arg("steps"), arg("stages_code"),
             arg("tail_bytes"), arg("finished"), arg("steps_quadrotors"));
    nb::class_<Gemm>(module, "Gemm")
        .def(nb::init<Dtype, bool, bool, bool, bool, int, int, int, int, A, int, A, int, A, int>());
    nb::class_<Strided>(module, "Strided").def(nb::init<A, char, int, Axes>());
    nb::class_<Conversion>(module, "Conversion")
        .def(nb::init<Strided, Strided, int, Axes, A, int>());
    nb::class_<Advantages>(module, "Advantages")
        .def(nb::init<Dtype, rl::Layout, size_t, size_t, A, A, A, A, A, A, A, A, A, A, double,
                      double, int, A, A>());

#define RLTOOLS_PY_KIND(name) #name,
#define RLTOOLS_PY_FUNCTION(name, Type) #name,
    module.attr("CUDA_INSTRUCTIONS") = std::vector{RLTOOLS_PY_INSTRUCTIONS(RLTOOLS_PY_KIND)};
    module.attr("CUDA_FUNCTIONS") = std::vector{RLTOOLS_PY_FUNCTIONS(RLTOOLS_PY_FUNCTION)};
    module.attr("CUDA_THREADS") = THREADS;
    module.attr("CUDA_CHUNK") = CHUNK;
    module.attr("CUDA_AXES") = MOST_AXES;
}

}  // namespace

void init_cuda(nb::module_ module) {
    using Self = BoundGpu;
    bind_commands(module);
    // What frees something reports no error: nothing could be done about it.
    nb::class_<Self>(module, "Gpu")
        .def(nb::init<const Instantiation&, int>())
        .def_prop_ro("multiprocessors", [](Self& self) { return self.gpu->multiprocessors; })
        .def_prop_ro("shared_bytes", [](Self& self) { return self.gpu->shared_bytes; })
        .def_prop_ro("has_tf32", [](Self& self) { return self.gpu->has_tf32; })
        .def_prop_ro("fault", [](Self& self) { return self.gpu->fault(); })
        .def("forget_fault",
             [](Self& self) { without_the_gil([&] { return self.gpu->forget_fault(); }); })
        .def("allocate",
             [](Self& self, size_t bytes, bool pinned) {
                 Address made;
                 return check(self.gpu->allocate(bytes, pinned, &made)), made;
             })
        .def("release", [](Self& self, Address memory, size_t bytes,
                           bool pinned) { self.gpu->release(memory, bytes, pinned); })
        .def("clear", [](Self& self, Address memory,
                         size_t bytes) { check(self.gpu->clear(memory, bytes)); })
        .def("upload",
             [](Self& self, Address target, nb::handle array) {
                 check(self.gpu->upload(target, PyArray_DATA(contiguous(array)),
                                        PyArray_NBYTES(numpy(array))));
             })
        .def("download",
             [](Self& self, nb::handle array, Address source) {
                 void* target = PyArray_DATA(contiguous(array));
                 const size_t bytes = PyArray_NBYTES(numpy(array));
                 without_the_gil([&] { return self.gpu->download(target, source, bytes); });
             })
        .def("run", [](Self& self, const Command& command,
                       Address stream) { check(self.gpu->run(command, stream)); })
        .def("record",
             [](Self& self, const std::vector<Command>& commands) {
                 Address made;
                 return check(self.gpu->record(commands.data(), commands.size(), &made)), made;
             })
        .def("replay",
             [](Self& self, Address graph) {
                 without_the_gil([&] { return self.gpu->replay(graph); });
             })
        .def("drop_graph", [](Self& self, Address graph) { self.gpu->drop_graph(graph); })
        .def("mark", [](Self& self, Address stream,
                        Address event) { return check(self.gpu->mark(stream, &event)), event; })
        .def("is_done",
             [](Self& self, Address event) {
                 bool done;
                 return check(self.gpu->is_done(event, &done)), done;
             })
        .def("wait", [](Self& self,
                        Address event) { without_the_gil([&] { return self.gpu->wait(event); }); })
        .def("make_wait", [](Self& self, Address stream,
                             Address event) { check(self.gpu->make_wait(stream, event)); })
        .def("join_streams",
             [](Self& self) { without_the_gil([&] { return self.gpu->join_streams(); }); })
        .def("drop_event", [](Self& self, Address event) { self.gpu->drop_event(event); });
    // The host's bytes at an address, which `owner` keeps valid.
    module.def(
        "bytes_at",
        [](nb::handle owner, Address address, size_t count) -> Any {
            return view(owner, NPY_UINT8, reinterpret_cast<void*>(address), {count});
        },
        any("owner"), nb::arg("address"), nb::arg("count"));
}

}  // namespace rltools_py::python
