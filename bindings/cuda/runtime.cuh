// CUDA's errors as text, since no exception may leave a library and nothing may exit.
#pragma once

#include <cuda_runtime.h>

namespace rltools_py::cuda {

struct Error {
    const char* message;
};

inline void check(cudaError_t status) {
    if (status != cudaSuccess) throw Error{cudaGetErrorString(status)};
}

// Runs `function` on a device, and leaves the thread on the one that it had.
template <class Function>
const char* on_device(int device, Function function) noexcept {
    int before = -1;
    const char* error = nullptr;
    try {
        int count = 0;
        check(cudaGetDeviceCount(&count));
        check(cudaGetDevice(&before));
        check(cudaSetDevice(device));
        function();
    } catch (const Error& failure) {
        error = failure.message;
    } catch (...) {
        error = "out of host memory";
    }
    if (before >= 0 && before != device) cudaSetDevice(before);
    return error;
}

}  // namespace rltools_py::cuda
