// Work on another device. Each method returns null, or what went wrong.
#pragma once

#include "kernels/recurrences.h"

namespace rltools_py {

// A model for a fixed number of rows, with staging memory that the host can read and write.
template <class T>
class StagedModel {
public:
    virtual const char* upload(const T* numbers) noexcept = 0;
    virtual T* inputs() noexcept = 0;
    // Returns once `outputs` is filled. `reset` and `state` are as in drivers::Rows.
    virtual const char* evaluate(const uint8_t* reset, T* state) noexcept = 0;
    virtual const T* outputs() noexcept = 0;
    virtual void destroy() noexcept = 0;

protected:
    ~StagedModel() = default;
};

template <class T>
class StagedModelType {
public:
    virtual const char* create(int device, size_t rows, StagedModel<T>** model) const noexcept = 0;

protected:
    ~StagedModelType() = default;
};

template <class T>
class DeviceAdvantages {
public:
    // Queues the kernel on the stream, and does not wait for it.
    virtual const char* launch(const kernels::Gae<T>& gae, kernels::Layout layout, int device,
                               void* stream) const noexcept = 0;

protected:
    ~DeviceAdvantages() = default;
};

}  // namespace rltools_py
