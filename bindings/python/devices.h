// A GPU's errors.
#pragma once

#include "python/python.h"

namespace rltools_py::python {

// Becomes rlt.DeviceError.
struct DeviceFailure : std::runtime_error {
    using std::runtime_error::runtime_error;
};

inline void check_device(const char* error) {
    if (error) throw DeviceFailure(std::string("The device failed: ") + error + ".");
}

}  // namespace rltools_py::python
