// Arrays in and out, by NumPy's C API: it is several times faster than nb::ndarray.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <type_traits>

#include "core/dtype.h"
#include "core/memory.h"
#include "python/python.h"

namespace rltools_py::python {

template <class T>
inline constexpr int TYPE = std::is_same_v<T, float>      ? NPY_FLOAT32
                            : std::is_same_v<T, double>   ? NPY_FLOAT64
                            : std::is_same_v<T, int64_t>  ? NPY_INT64
                            : std::is_same_v<T, uint64_t> ? NPY_UINT64
                            : std::is_same_v<T, uint8_t>  ? NPY_BOOL
                                                          : NPY_NOTYPE;

constexpr int numpy_type(Dtype dtype) {
    constexpr int TYPES[] = {NPY_FLOAT32, NPY_FLOAT64, NPY_INT64,  NPY_BOOL,  NPY_UINT8,
                             NPY_INT8,    NPY_INT16,   NPY_UINT16, NPY_INT32, NPY_UINT32};
    return TYPES[static_cast<int>(dtype)];
}

inline PyArrayObject* numpy(nb::handle array) {
    return reinterpret_cast<PyArrayObject*>(array.ptr());
}

class Shape {
public:
    static constexpr int MOST = 16;

    Shape() {}
    // Most of the room is unused, and a small call makes many of these.
    Shape(const Shape& other) { *this = other; }
    Shape& operator=(const Shape& other) {
        ndim_ = other.ndim_;
        for (int i = 0; i < 2; i++) dims_[i] = i < ndim_ ? other.dims_[i] : 0;
        for (int i = 2; i < ndim_; i++) dims_[i] = other.dims_[i];
        return *this;
    }
    Shape(std::initializer_list<size_t> sizes) {
        for (size_t size : sizes) append(size);
    }
    Shape(Name name, PyArrayObject* array);

    int ndim() const { return ndim_; }
    const npy_intp* dims() const { return dims_; }
    size_t operator[](int axis) const { return size_t(dims_[axis]); }
    size_t size() const {
        size_t size = 1;
        for (int i = 0; i < ndim_; i++) size *= size_t(dims_[i]);
        return size;
    }

    void append(size_t last) { dims_[ndim_++] = npy_intp(last); }
    Shape with(size_t last) const {
        Shape longer = *this;
        longer.append(last);
        return longer;
    }
    Shape without_last() const {
        Shape shorter = *this;
        shorter.ndim_--;
        return shorter;
    }

    bool operator==(const Shape& other) const {
        if (ndim_ != other.ndim_) return false;
        for (int i = 0; i < ndim_; i++) {
            if (dims_[i] != other.dims_[i]) return false;
        }
        return true;
    }
    bool operator!=(const Shape& other) const { return !(*this == other); }
    std::string text() const;
    nb::object tuple() const { return checked(PyArray_IntTupleFromIntp(ndim_, dims_)); }

private:
    int ndim_ = 0;
    npy_intp dims_[MOST + 4];  // room for the axes that results add
};

// An ndarray, or a torch tensor's memory as one; null for all else.
nb::object shared_ndarray(nb::handle value);
// Any input that the API takes, as an ndarray of a real dtype. Shares memory where it can.
nb::object to_ndarray(Name name, nb::handle value);

inline bool is_plain(PyArrayObject* array, int type) {
    return PyArray_TYPE(array) == type && PyArray_ISCARRAY_RO(array);
}

// A function with no dtype of its own answers in float64 to these, and else in float32.
inline bool is_double(nb::handle array) {
    return PyArray_TYPE(numpy(array)) == NPY_FLOAT64 ||
           PyArray_TYPE(numpy(array)) == NPY_LONGDOUBLE;
}

// What the typed arrays below share.
class AnyArray {
public:
    Shape shape;

    size_t size() const { return shape.size(); }
    const nb::object& object() const { return owner_; }
    char* bytes() const { return static_cast<char*>(data_); }
    size_t byte_count() const { return size() * PyArray_ITEMSIZE(numpy(owner_)); }

    void expect(const Shape& expected) const;
    // As `expect`, but a scalar may be of shape (1,), and may stand for a row of width 1.
    void expect_rows(const Shape& expected, const char* hint = "") const;
    // The axes before the last, which must be `width` long.
    Shape leading(size_t width) const;
    bool overlaps(const void* memory, size_t bytes) const;
    // If the two overlap, continues on a copy.
    void keep_apart_from(const void* memory, size_t bytes);

protected:
    AnyArray() = default;
    explicit AnyArray(Name name) : name_(name) {}
    void adopt(nb::object array);
    void convert(nb::handle value, int type);

    Name name_{};
    nb::object owner_;
    void* data_ = nullptr;
};

// An argument as contiguous numbers of type T. Default-constructed, its data is null.
template <class T>
class Input : public AnyArray {
public:
    Input() = default;
    Input(Name name, nb::handle value) : AnyArray(name) { convert(value, TYPE<T>); }

    const T* data() const { return static_cast<const T*>(data_); }
};

// The same, for a type that is known only at run time.
class Converted : public AnyArray {
public:
    Converted(Name name, nb::handle value, int type) : AnyArray(name) { convert(value, type); }
    // For a stored field, which may also be complex. Floats may be rounded, but integers and bools
    // must fit.
    static Converted exactly(Name name, nb::handle value, int type);

private:
    using AnyArray::AnyArray;
};

// An argument of bools or of 0 and 1.
class Flags : public AnyArray {
public:
    Flags() = default;
    Flags(Name name, nb::handle value);

    const uint8_t* data() const { return static_cast<const uint8_t*>(data_); }
};

nb::object new_array(int type, const Shape& shape);
// `out` itself, if it can take a result of this type and shape.
nb::object reused_array(Name name, nb::handle out, int type, const Shape& shape);

// A result: fresh, or the caller's `out`.
class AnyOutput : public AnyArray {
public:
    AnyOutput(int type, const Shape& shape) { adopt(new_array(type, shape)); }
    AnyOutput(Name name, nb::handle out, int type, const Shape& shape) {
        adopt(out.is_none() ? new_array(type, shape) : reused_array(name, out, type, shape));
    }

    template <class... Inputs>
    void keep_off(Inputs&... inputs) const {
        (inputs.keep_apart_from(data_, byte_count()), ...);
    }
};

template <class T>
class Output : public AnyOutput {
public:
    explicit Output(const Shape& shape) : AnyOutput(TYPE<T>, shape) {}
    Output(Name name, nb::handle out, const Shape& shape) : AnyOutput(name, out, TYPE<T>, shape) {}
    T* data() const { return static_cast<T*>(data_); }
};

// An array on `data` that keeps `owner` alive.
nb::object view(nb::handle owner, int type, void* data, const Shape& shape);

template <class T>
nb::object view(nb::handle owner, T* data, const Shape& shape) {
    return view(owner, TYPE<T>, data, shape);
}

// The memory behind a view that the package made, and hands back to be written.
char* memory_of(nb::handle view, int type, size_t size);

template <class T>
T* memory_of(nb::handle view, size_t size) {
    return reinterpret_cast<T*>(memory_of(view, TYPE<T>, size));
}

}  // namespace rltools_py::python
