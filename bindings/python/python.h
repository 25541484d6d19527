// nanobind, NumPy's C API, and what every binding file uses.
#pragma once

#include <nanobind/nanobind.h>

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL rltools_py_numpy_api
#ifndef RLTOOLS_PY_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>

#include <chrono>
#include <stdexcept>
#include <string>
#include <thread>

namespace rltools_py::python {

namespace nb = nanobind;

// A result that the stubs call Any, so that the Python around it can give its type.
struct Any : nb::object {
    static constexpr auto Name = nb::detail::const_name("typing.Any");
    using nb::object::object;
    Any(nb::object value) : nb::object(std::move(value)) {}
};

// A parameter that takes any object, so that the error for a wrong one is ours.
inline auto any(const char* name) {
    return nb::arg(name).none();
}

// An argument, as errors name it.
struct Name {
    const char *call, *argument;

    [[noreturn]] void fail(const std::string& problem) const {
        throw std::invalid_argument(std::string(call) + ": " + argument + " " + problem);
    }
};

// Runs a C API call that may take the GIL. During shutdown, CPython ends a daemon thread there by
// unwinding its stack, which would run our destructors without the GIL and abort. Park it instead.
template <class Function>
auto parked_at_shutdown(Function function) {
    try {
        return function();
    } catch (...) {
        while (true) std::this_thread::sleep_for(std::chrono::hours(1));
    }
}

inline nb::object checked(PyObject* result) {
    if (!result) throw nb::python_error();
    return nb::steal(result);
}

template <class... Arguments>
nb::object call(nb::handle function, const Arguments&... arguments) {
    const nb::object tuple = nb::make_tuple(arguments...);
    return checked(
        parked_at_shutdown([&] { return PyObject_CallObject(function.ptr(), tuple.ptr()); }));
}

// Calls a function of `rltools_py._checks`, where the slow paths and their errors live.
template <class... Arguments>
nb::object call_check(const char* function, Name name, const Arguments&... arguments) {
    const nb::object check = nb::module_::import_("rltools_py._checks").attr(function);
    return call(check, name.call, name.argument, arguments...);
}

}  // namespace rltools_py::python
