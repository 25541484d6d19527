// Scalar arguments. Plain Python values in range are read here; all else goes to `_checks`.
#pragma once

#include <limits>

#include "python/python.h"

namespace rltools_py::python {

// The largest that float32 holds.
inline constexpr double LARGEST = std::numeric_limits<float>::max();

inline double to_real(Name name, nb::handle value, double low, double high) {
    if (PyFloat_CheckExact(value.ptr())) {
        const double number = PyFloat_AS_DOUBLE(value.ptr());
        if (low <= number && number <= high) return number;
    }
    return nb::cast<double>(call_check("real", name, value, low, high));
}

inline size_t to_size(Name name, nb::handle value) {
    int overflow;
    const long size =
        PyLong_CheckExact(value.ptr()) ? PyLong_AsLongAndOverflow(value.ptr(), &overflow) : 0;
    return size >= 1 && size <= 1 << 30 ? size : nb::cast<size_t>(call_check("size", name, value));
}

inline bool to_flag(Name name, nb::handle value) {
    if (PyBool_Check(value.ptr())) return value.ptr() == Py_True;
    if (PyArray_IsScalar(value.ptr(), Bool)) return PyArrayScalar_VAL(value.ptr(), Bool);
    if (PyFloat_Check(value.ptr())) {
        const double number = PyFloat_AS_DOUBLE(value.ptr());
        if (number == 0 || number == 1) return number == 1;
    }
    return nb::cast<bool>(call_check("flag", name, value));
}

}  // namespace rltools_py::python
