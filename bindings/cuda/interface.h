// Work on another device. Each method returns null, or what went wrong.
#pragma once

#include "rl/kernels/recurrences.h"

namespace rltools_py {

// A model for a fixed number of rows, with pinned memory that the host can read and write.
class DeviceModel {
public:
    virtual const char* upload(const void* numbers) noexcept = 0;
    virtual void* inputs() noexcept = 0;
    // Returns once `outputs` is filled.
    virtual const char* evaluate() noexcept = 0;
    virtual const void* outputs() noexcept = 0;
    virtual void destroy() noexcept = 0;

protected:
    ~DeviceModel() = default;
};

class DeviceModelType {
public:
    virtual const char* create(int device, size_t rows, DeviceModel** model) const noexcept = 0;

protected:
    ~DeviceModelType() = default;
};

template <class T>
class DeviceAdvantages {
public:
    // Queues the kernel on the stream, and does not wait for it.
    virtual const char* launch(const rl::Gae<T>& gae, rl::Layout layout, int device,
                               void* stream) const noexcept = 0;

protected:
    ~DeviceAdvantages() = default;
};

}  // namespace rltools_py
