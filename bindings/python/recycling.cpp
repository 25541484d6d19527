// New arrays. Large ones take the memory of earlier ones: given back, the system would have to
// clear its pages for the next call, which takes as long as filling them.
#include <algorithm>
#include <cstring>

#include "python/arrays.h"

namespace rltools_py::python {
namespace {

constexpr size_t LEAST = 64 << 10, MOST_KEPT = 64 << 20;

struct Block {
    void* data;
    size_t bytes;
};

// Oldest first. NumPy allocates and frees with the GIL held.
Block kept[MOST_KEPT / LEAST];
size_t count = 0, kept_bytes = 0;
PyDataMemAllocator numpys;

Block remove(size_t place) {
    const Block block = kept[place];
    std::copy(kept + place + 1, kept + count--, kept + place);
    kept_bytes -= block.bytes;
    return block;
}

void* take(void* context, size_t bytes) {
    for (size_t place = count; place-- > 0;) {
        if (kept[place].bytes == bytes) return remove(place).data;
    }
    return numpys.malloc(context, bytes);
}

void keep(void* context, void* data, size_t bytes) {
    if (!data || bytes < LEAST || bytes > MOST_KEPT) return numpys.free(context, data, bytes);
    while (kept_bytes + bytes > MOST_KEPT) {
        const Block oldest = remove(0);
        numpys.free(context, oldest.data, oldest.bytes);
    }
    kept[count++] = {data, bytes};
    kept_bytes += bytes;
}

PyObject* make_handler() {
    static PyDataMem_Handler handler;
    handler = *static_cast<PyDataMem_Handler*>(
        PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler"));
    numpys = handler.allocator;
    handler.allocator.malloc = take, handler.allocator.free = keep;
    std::strcpy(handler.name, "rltools_py");
    return checked(PyCapsule_New(&handler, "mem_handler", nullptr)).release().ptr();
}

}  // namespace

nb::object new_array(int type, const Shape& shape) {
    const auto make = [&] { return PyArray_SimpleNew(shape.ndim(), shape.dims(), type); };
    const size_t item = type == NPY_UINT8 || type == NPY_BOOL ? 1
                        : type == NPY_FLOAT32                 ? 4
                                                              : 8;  // roughly
    if (shape.size() * item < LEAST) return checked(make());
    static PyObject* const handler = make_handler();
    const nb::object before = checked(PyDataMem_SetHandler(handler));
    nb::object array = nb::steal(make());
    {
        const nb::error_scope pending;
        nb::steal(PyDataMem_SetHandler(before.ptr()));
    }
    return checked(array.release().ptr());
}

}  // namespace rltools_py::python
