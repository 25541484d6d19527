// What a traced function checks at each call: what its arguments are like, and its variables.
#include "python/arrays.h"

namespace rltools_py::python {
namespace {

// What values of a type are to a trace. See _trace/trees.py.
enum class TypeRole { FIXED, IDENTITY, SEQUENCE, CONTAINER, CONVERTED, ON_DEVICE };

class Describer {
public:
    // `roles` maps a type to its TypeRole and a function. That gives a container's names and items,
    // converts a value to an array or a float, or says what a GPU's array is like.
    Describer(nb::handle call, nb::handle roles, nb::list leaves)
        : call_(call), roles_(roles), leaves_(std::move(leaves)) {}

    void add(nb::handle value, nb::list& key, int depth = 0) {
        if (PyArray_CheckExact(value.ptr())) {
            PyArrayObject* array = numpy(value);
            key.append(nb::handle(reinterpret_cast<PyObject*>(PyArray_DESCR(array))));
            key.append(nb::bytes(PyArray_DIMS(array), PyArray_NDIM(array) * sizeof(npy_intp)));
            return leaves_.append(value);
        }
        if (PyFloat_CheckExact(value.ptr())) {
            key.append(value.type());
            return leaves_.append(value);
        }
        if (depth > DEEPEST)
            throw nb::value_error("jit: an argument contains itself, or nests too deeply.");
        const nb::object entry = checked(PyObject_GetItem(roles_.ptr(), value.type().ptr()));
        const nb::object function = entry[1];
        const TypeRole role = nb::cast<TypeRole>(entry[0]);
        if (role != TypeRole::CONVERTED) key.append(value.type());
        switch (role) {
            case TypeRole::FIXED:
                return key.append(value);
            case TypeRole::IDENTITY:
                return key.append(nb::int_(uintptr_t(value.ptr())));
            case TypeRole::SEQUENCE:
                return add_all(value, key, depth);
            case TypeRole::CONTAINER: {
                const nb::object contents = call(function, value);
                key.append(contents[0]);
                return add_all(contents[1], key, depth);
            }
            case TypeRole::ON_DEVICE:
                key.append(call(function, value));
                return leaves_.append(value);
            case TypeRole::CONVERTED:
                return add(call(function, call_, value), key, depth + 1);
        }
    }

private:
    static constexpr int DEEPEST = 100;

    void add_all(nb::handle items, nb::list& key, int depth) {
        const nb::object tuple = checked(PySequence_Tuple(items.ptr()));
        key.append(nb::len(tuple));
        for (const nb::handle item : nb::borrow<nb::tuple>(tuple)) add(item, key, depth + 1);
    }

    nb::handle call_, roles_;
    nb::list leaves_;
};

// A key that two calls share if one trace serves both. Run-time values are added to `leaves`.
Any describe(nb::handle call, nb::handle value, nb::handle roles, nb::list leaves) {
    nb::list key;
    Describer(call, roles, std::move(leaves)).add(value, key);
    return checked(PyList_AsTuple(key.ptr()));
}

// The index of the first (holder, name, value) from `start` on whose variable is bound to something
// else, or -1. Holders are as in `Binding` of _trace/names.py. A list may have been emptied.
ptrdiff_t first_rebound(const nb::list& variables, size_t start, nb::handle unbound) {
    for (size_t i = start; i < variables.size(); i++) {
        PyObject* entry = PyList_GET_ITEM(variables.ptr(), i);
        PyObject *holder = PyTuple_GET_ITEM(entry, 0), *name = PyTuple_GET_ITEM(entry, 1);
        PyObject *old = PyTuple_GET_ITEM(entry, 2), *now;
        if (PyCell_Check(holder)) {
            now = PyCell_GET(holder);
        } else if (PyDict_Check(holder)) {
            now = PyDict_GetItem(holder, name);
        } else if (PyList_Check(holder)) {
            const Py_ssize_t index = PyLong_AsSsize_t(name);
            now = index >= 0 && index < PyList_GET_SIZE(holder) ? PyList_GET_ITEM(holder, index)
                                                                : old;
        } else {
            now = nb::getattr(holder, name, unbound).ptr();  // of which only the address is used
        }
        if ((now ? now : unbound.ptr()) != old) return ptrdiff_t(i);
    }
    return -1;
}

}  // namespace

void init_signature(nb::module_ module) {
    nb::enum_<TypeRole>(module, "TypeRole")
        .value("FIXED", TypeRole::FIXED)
        .value("IDENTITY", TypeRole::IDENTITY)
        .value("SEQUENCE", TypeRole::SEQUENCE)
        .value("CONTAINER", TypeRole::CONTAINER)
        .value("CONVERTED", TypeRole::CONVERTED)
        .value("ON_DEVICE", TypeRole::ON_DEVICE);
    module.def("first_rebound", first_rebound);
    module.def("describe", describe, nb::arg("call"), any("value"), nb::arg("roles"),
               nb::arg("leaves"));
}

}  // namespace rltools_py::python
