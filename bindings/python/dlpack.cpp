// DLPack's capsules for memory on a GPU, by nanobind's own arrays.
#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include "python/python.h"

namespace rltools_py::python {
namespace {

// It keeps the producer's memory alive.
struct Imported {
    nb::ndarray<nb::ro> array;
};

// The strides count numbers. The result has `__dlpack__`, which makes a capsule that keeps `owner`.
Any exported(nb::handle owner, uintptr_t address, const std::vector<size_t>& shape,
             const std::vector<int64_t>& strides, uint8_t code, uint8_t bits, int device) {
    nb::ndarray<nb::array_api> array(reinterpret_cast<void*>(address), shape.size(), shape.data(),
                                     owner, strides.data(), {code, bits, 1},
                                     nb::device::cuda::value, device);
    return array.cast(nb::rv_policy::reference);
}

}  // namespace

void init_dlpack(nb::module_ module) {
    module.def("exported", exported);
    nb::class_<Imported>(module, "Imported")
        .def("__init__",
             [](Imported* self, nb::handle capsule) {
                 new (self) Imported{nb::cast<nb::ndarray<nb::ro>>(capsule)};
             })
        // The address, the shape, the strides in numbers, and the type's code, bits and lanes.
        .def("layout", [](const Imported& self) -> Any {
            const auto& array = self.array;
            const auto listed = [&](const int64_t* numbers) {
                return std::vector<int64_t>(numbers, numbers + array.ndim());
            };
            const nb::dlpack::dtype type = array.dtype();
            return nb::make_tuple(reinterpret_cast<uintptr_t>(array.data()),
                                  listed(array.shape_ptr()), listed(array.stride_ptr()), type.code,
                                  type.bits, type.lanes);
        });
}

}  // namespace rltools_py::python
