#include "python/arrays.h"

#include <nanobind/stl/vector.h>

#include "core/arrays.h"

namespace rltools_py::python {
namespace {

bool is_real(PyArrayObject* array) {
    const int type = PyArray_TYPE(array);
    return PyTypeNum_ISBOOL(type) || PyTypeNum_ISINTEGER(type) || PyTypeNum_ISFLOAT(type);
}

nb::object cast(nb::handle array, int type, int flags = 0) {
    return checked(parked_at_shutdown([&] {
        return PyArray_FromArray(numpy(array), PyArray_DescrFromType(type),
                                 NPY_ARRAY_IN_ARRAY | NPY_ARRAY_FORCECAST | flags);
    }));
}

std::string dtype_name(nb::handle dtype) {
    return nb::str(dtype).c_str();
}

}  // namespace

Shape::Shape(Name name, PyArrayObject* array) : ndim_(PyArray_NDIM(array)) {
    if (ndim_ > MOST) {
        name.fail("has " + std::to_string(ndim_) + " axes, expected at most " +
                  std::to_string(MOST) + ".");
    }
    std::copy_n(PyArray_DIMS(array), ndim_, dims_);
}

std::string Shape::text() const {
    std::string text = "(";
    for (int i = 0; i < ndim_; i++) text += (i ? ", " : "") + std::to_string(dims_[i]);
    return text + (ndim_ == 1 ? ",)" : ")");
}

nb::object shared_ndarray(nb::handle value) {
    if (PyArray_CheckExact(value.ptr())) return nb::borrow(value);
    if (std::strcmp(Py_TYPE(value.ptr())->tp_name, "Tensor")) return {};
    static PyObject* const method = PyUnicode_InternFromString("numpy");
    const nb::object array = nb::steal(
        parked_at_shutdown([&] { return PyObject_CallMethodNoArgs(value.ptr(), method); }));
    if (!array && !PyErr_ExceptionMatches(PyExc_Exception)) throw nb::python_error();
    PyErr_Clear();  // the slow path detaches the tensor, or says what is wrong with it
    return array && PyArray_CheckExact(array.ptr()) ? array : nb::object();
}

nb::object to_ndarray(Name name, nb::handle value) {
    nb::object array = shared_ndarray(value);
    if (array && is_real(numpy(array))) return array;
    array = call_check("array", name, value);
    if (!PyArray_Check(array.ptr())) name.fail("could not be read as an array.");
    return array;
}

void AnyArray::adopt(nb::object array) {
    shape = Shape(name_, numpy(array));
    data_ = PyArray_DATA(numpy(array));
    owner_ = std::move(array);
}

void AnyArray::convert(nb::handle value, int type) {
    nb::object array = to_ndarray(name_, value);
    adopt(is_plain(numpy(array), type) ? std::move(array) : cast(array, type));
}

void AnyArray::expect(const Shape& expected) const {
    if (shape != expected) {
        name_.fail("has shape " + shape.text() + ", expected " + expected.text() + ".");
    }
}

void AnyArray::expect_rows(const Shape& expected, const char* hint) const {
    if (shape == expected || shape.with(1) == expected) return;
    if (expected.ndim() == 0 && shape == Shape{1}) return;
    name_.fail("has shape " + shape.text() + ", expected " + expected.text() + "." + hint);
}

Shape AnyArray::leading(size_t width) const {
    if (shape.ndim() == 0 && width == 1) return {};
    if (shape.ndim() == 0 || shape[shape.ndim() - 1] != width) {
        const std::string row = std::to_string(width);
        name_.fail("has shape " + shape.text() + ", expected (" + row + ",) or (..., " + row +
                   ").");
    }
    return shape.without_last();
}

bool AnyArray::overlaps(const void* memory, size_t bytes) const {
    const auto ours = reinterpret_cast<uintptr_t>(data_),
               theirs = reinterpret_cast<uintptr_t>(memory);
    return data_ && ours < theirs + bytes && theirs < ours + PyArray_NBYTES(numpy(owner_));
}

void AnyArray::keep_apart_from(const void* memory, size_t bytes) {
    if (!overlaps(memory, bytes)) return;
    owner_ = cast(owner_, PyArray_TYPE(numpy(owner_)), NPY_ARRAY_ENSURECOPY);
    data_ = PyArray_DATA(numpy(owner_));
}

Converted Converted::exactly(Name name, nb::handle value, int type) {
    nb::object array = shared_ndarray(value);
    const bool same_type = array && PyArray_TYPE(numpy(array)) == type;
    const bool to_floats = array &&
                           (PyArray_ISFLOAT(numpy(array)) || PyArray_ISBOOL(numpy(array))) &&
                           PyTypeNum_ISFLOAT(type);
    if (!same_type && !to_floats) {
        const nb::object dtype = checked(reinterpret_cast<PyObject*>(PyArray_DescrFromType(type)));
        array = call_check("field", name, value, dtype);
    }
    if (!PyArray_Check(array.ptr())) name.fail("could not be read as an array.");
    Converted converted(name);
    converted.adopt(is_plain(numpy(array), type) ? nb::borrow(array) : cast(array, type));
    return converted;
}

Flags::Flags(Name name, nb::handle value) : AnyArray(name) {
    const nb::object array = to_ndarray(name, value);
    const auto narrow = [&](auto numbers) {
        using T = std::decay_t<decltype(*numbers.data())>;
        const Output<uint8_t> flags(numbers.shape);
        if (!Arrays<T>::to_flags(numbers.data(), numbers.size(), flags.data())) {
            const T* other = std::find_if(numbers.data(), numbers.data() + numbers.size() - 1,
                                          [](T x) { return x != 0 && x != 1; });
            name.fail("holds " + std::to_string(*other) + ", expected bools, or 0 and 1.");
        }
        adopt(flags.object());
    };
    switch (PyArray_TYPE(numpy(array))) {
        case NPY_BOOL:
            convert(array, NPY_BOOL);
            break;
        case NPY_FLOAT32:
            narrow(Input<float>(name, array));
            break;
        default:
            narrow(Input<double>(name, array));
    }
}

nb::object reused_array(Name name, nb::handle out, int type, const Shape& shape) {
    if (!PyArray_Check(out.ptr())) {
        PyErr_Format(PyExc_TypeError,
                     "%s: %s is a %s, expected a NumPy array from an earlier call.", name.call,
                     name.argument, Py_TYPE(out.ptr())->tp_name);
        throw nb::python_error();
    }
    PyArrayObject* array = numpy(out);
    if (const Shape given(name, array); given != shape) {
        name.fail("has shape " + given.text() + ", expected " + shape.text() + ".");
    }
    if (PyArray_TYPE(array) != type || !PyArray_ISNOTSWAPPED(array)) {
        const nb::object wanted = checked(reinterpret_cast<PyObject*>(PyArray_DescrFromType(type)));
        name.fail("has dtype " + dtype_name(out.attr("dtype")) + ", expected " +
                  dtype_name(wanted) + ".");
    }
    if (!PyArray_ISCARRAY(array)) {
        name.fail("is read-only or strided, expected a writable, contiguous array.");
    }
    return nb::borrow(out);
}

nb::object view(nb::handle owner, int type, void* data, const Shape& shape) {
    nb::object array = checked(PyArray_SimpleNewFromData(shape.ndim(), shape.dims(), type, data));
    if (PyArray_SetBaseObject(numpy(array), owner.inc_ref().ptr())) throw nb::python_error();
    return array;
}

char* memory_of(nb::handle view, int type, size_t size) {
    if (!PyArray_Check(view.ptr()) || !is_plain(numpy(view), type) ||
        size_t(PyArray_SIZE(numpy(view))) != size) {
        Name{"rltools_py", "a view"}.fail(
            "no longer has the size or the dtype that it was made with.");
    }
    return PyArray_BYTES(numpy(view));
}

namespace {

// These two check an argument ahead of its use, for a call that must change nothing if it fails.
Any rows_of(const char* call, const char* argument, nb::handle value, Dtype dtype, size_t width) {
    const Converted rows({call, argument}, value, numpy_type(dtype));
    const Shape shape = rows.leading(width).with(width);
    return shape == rows.shape ? rows.object()
                               : view(rows.object(), numpy_type(dtype), rows.bytes(), shape);
}

Any shaped(const char* call, const char* argument, nb::handle value, Dtype dtype,
           const std::vector<size_t>& sizes) {
    if (sizes.size() > Shape::MOST) Name{call, argument}.fail("has too many axes.");
    Shape shape;
    for (size_t size : sizes) shape.append(size);
    const Converted rows({call, argument}, value, numpy_type(dtype));
    rows.expect_rows(shape);
    return shape == rows.shape ? rows.object()
                               : view(rows.object(), numpy_type(dtype), rows.bytes(), shape);
}

constexpr const char* COMPONENT_MEMORY = "rltools_py.memory";

Any zero_bytes(size_t size) {
    auto* buffer = new Buffer<char>(size);
    const nb::capsule owner(buffer, COMPONENT_MEMORY,
                            [](void* old) noexcept { delete static_cast<Buffer<char>*>(old); });
    return view(owner, NPY_UINT8, buffer->data(), {size});
}

}  // namespace

void init_arrays(nb::module_ module) {
    using nb::arg;
    nb::enum_<Dtype>(module, "Dtype", nb::is_arithmetic())
        .value("FLOAT32", Dtype::FLOAT32)
        .value("FLOAT64", Dtype::FLOAT64)
        .value("INT64", Dtype::INT64)
        .value("BOOL", Dtype::BOOL)
        .value("UINT8", Dtype::UINT8)
        .value("INT8", Dtype::INT8)
        .value("INT16", Dtype::INT16)
        .value("UINT16", Dtype::UINT16)
        .value("INT32", Dtype::INT32)
        .value("UINT32", Dtype::UINT32);
    module.def("zero_bytes", zero_bytes);
    module.def(
        "owns_zero_bytes",
        [](nb::handle owner) { return bool(PyCapsule_IsValid(owner.ptr(), COMPONENT_MEMORY)); },
        any("owner"));
    module.def("rows", rows_of, arg("call"), arg("argument"), any("value"), arg("dtype"),
               arg("width"));
    module.def("shaped", shaped, arg("call"), arg("argument"), any("value"), arg("dtype"),
               arg("shape"));
}

}  // namespace rltools_py::python
