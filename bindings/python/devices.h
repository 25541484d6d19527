// Models on other devices, and their errors.
#pragma once

#include <memory>

#include "interfaces/accelerator.h"
#include "python/python.h"

namespace rltools_py::python {

// Becomes rlt.DeviceError.
struct DeviceFailure : std::runtime_error {
    using std::runtime_error::runtime_error;
};

inline void check_device(const char* error) {
    if (error) throw DeviceFailure(std::string("The device failed: ") + error + ".");
}

template <class T>
struct Staged {
    struct Destroy {
        void operator()(StagedModel<T>* model) const { model->destroy(); }
    };
    std::unique_ptr<StagedModel<T>, Destroy> model;
    size_t rows, inputs, outputs, numbers, state_size;
};

}  // namespace rltools_py::python
