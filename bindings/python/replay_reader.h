// Reads the arguments of `add` and `extend`. The usual kinds take a few nanoseconds each.
#pragma once

#include <vector>

#include "core/arrays.h"
#include "python/arrays.h"
#include "python/scalars.h"

namespace rltools_py::python {

template <class T>
class ReplayReader {
public:
    // Inputs that overlap `storage` are copied, since writing could change them.
    ReplayReader(const char* call, const Shape& leading, const char* storage, size_t bytes,
                 bool takes_num_envs = true)
        : call_(call),
          leading_(leading),
          storage_(uintptr_t(storage)),
          bytes_(bytes),
          takes_num_envs_(takes_num_envs) {}

    // [leading..., width]; a width of 0 stands for a scalar.
    [[gnu::always_inline]] const T* numbers(const char* argument, nb::handle value, size_t width) {
        PyObject* object = value.ptr();
        if (PyArray_CheckExact(object) && fits(numpy(value), width)) {
            const void* data = PyArray_DATA(numpy(value));
            const size_t size = width ? rows_ * width : rows_;
            if (is_plain(numpy(value), TYPE<T>) && uintptr_t(data) - storage_ >= bytes_) {
                return static_cast<const T*>(data);
            }
            if (is_plain(numpy(value), NPY_FLOAT64) && size <= SPARE - used_) {
                Arrays<T>::convert(static_cast<const double*>(data), size, spare_ + used_);
                return spare_ + std::exchange(used_, used_ + size);
            }
        } else if (width <= 1 && !leading_.ndim() && used_ < SPARE) {
            if (PyFloat_Check(object)) return &(spare_[used_++] = T(PyFloat_AS_DOUBLE(object)));
            if (PyArray_IsScalar(object, Float))
                return &(spare_[used_++] = PyArrayScalar_VAL(object, Float));
        }
        return converted(argument, value, width);
    }

    // An array of any type and shape.
    const char* shaped(const char* argument, nb::handle value, int type, const Shape& shape) {
        const Name name{call_, argument};
        Converted array = Converted::exactly(name, value, type);
        if (array.shape != shape) call_check("refuse_shape", name, array.object(), shape.tuple());
        array.keep_apart_from(reinterpret_cast<const void*>(storage_), bytes_);
        kept_.push_back(array.object());
        return array.bytes();
    }

    const uint8_t* flags(const char* argument, nb::handle value) {
        static constexpr uint8_t BOTH[] = {0, 1};
        if (!leading_.ndim()) return BOTH + to_flag({call_, argument}, value);
        if (PyArray_CheckExact(value.ptr()) && fits(numpy(value), 0) &&
            is_plain(numpy(value), NPY_BOOL)) {
            return static_cast<const uint8_t*>(PyArray_DATA(numpy(value)));
        }
        return keep(Flags({call_, argument}, value), 0).data();
    }

    const T* flags_as_numbers(const char* argument, nb::handle value) {
        if (!leading_.ndim()) return ZERO_AND_ONE + to_flag({call_, argument}, value);
        const uint8_t* given = flags(argument, value);
        T* numbers = room();
        for (size_t i = 0; i < rows_; i++) numbers[i] = given[i] != 0;
        return numbers;
    }

    const T* zeros() {
        if (rows_ == 1) return ZERO_AND_ONE;
        T* numbers = room();
        for (size_t i = 0; i < rows_; i++) numbers[i] = 0;
        return numbers;
    }

private:
    [[gnu::noinline]] const T* converted(const char* argument, nb::handle value, size_t width) {
        return keep(Input<T>({call_, argument}, value), width).data();
    }

    // For a number a row.
    T* room() {
        if (rows_ <= SPARE - used_) return spare_ + std::exchange(used_, used_ + rows_);
        const Output<T> array({rows_});
        kept_.push_back(array.object());
        return array.data();
    }

    static constexpr T ZERO_AND_ONE[] = {0, 1};
    static constexpr size_t SPARE = 2048;

    bool fits(PyArrayObject* array, size_t width) const {
        const int axes = leading_.ndim();
        if (PyArray_NDIM(array) != axes + (width > 0)) return false;
        for (int axis = 0; axis < axes; axis++) {
            if (size_t(PyArray_DIM(array, axis)) != leading_[axis]) return false;
        }
        return !width || size_t(PyArray_DIM(array, axes)) == width;
    }

    template <class Array>
    Array keep(Array array, size_t width) {
        const Shape expected = width ? leading_.with(width) : leading_;
        const bool batched =
            takes_num_envs_ && !leading_.ndim() && array.shape.ndim() == expected.ndim() + 1;
        const std::string hint =
            batched
                ? " For several environments, pass num_envs=" + std::to_string(array.shape[0]) + "."
                : "";
        if (width || array.shape != expected.with(1)) array.expect_rows(expected, hint.c_str());
        array.keep_apart_from(reinterpret_cast<const void*>(storage_), bytes_);
        kept_.push_back(array.object());
        return array;
    }

    const char* call_;
    const Shape& leading_;
    size_t rows_ = leading_.size();
    uintptr_t storage_;
    size_t bytes_, used_ = 0;
    bool takes_num_envs_;
    std::vector<nb::object> kept_;
    T spare_[SPARE];
};

}  // namespace rltools_py::python
