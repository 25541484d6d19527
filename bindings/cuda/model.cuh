// A chain of dense layers on rl-tools' CUDA device.
#pragma once

// Each group of rl-tools' operations must come after the one before it, for both devices.
// clang-format off
#include <rl_tools/operations/cpu/group_1.h>
#include <rl_tools/operations/cuda/group_1.h>
#include <rl_tools/operations/cpu/group_2.h>
#include <rl_tools/operations/cuda/group_2.h>
#include <rl_tools/operations/cpu/group_3.h>
#include <rl_tools/operations/cuda/group_3.h>
#include <rl_tools/nn/layers/dense/layer.h>
#include <rl_tools/nn/layers/dense/operations_cuda.h>
// clang-format on

#include <algorithm>
#include <new>
#include <tuple>

#include "cuda/interface.h"
#include "cuda/runtime.cuh"

namespace rltools_py::cuda {

namespace rlt = rl_tools;
using namespace rlt::nn::activation_functions;

struct Specification : rlt::devices::DefaultCUDASpecification {};
using Device = rlt::devices::CUDA<Specification>;
using Index = Device::index_t;

// rl-tools exits the process on an error. These overloads for our device throw instead.
inline void check_cublas(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS) throw Error{cublasGetStatusString(status)};
}
RL_TOOLS_FUNCTION_PLACEMENT inline void check_status(Device&) {
    RL_TOOLS_HOST_ONLY(check(cudaGetLastError()));
}
RL_TOOLS_FUNCTION_PLACEMENT inline void check_cublas_call(Device&, cublasStatus_t status,
                                                          const char*) {
    RL_TOOLS_HOST_ONLY(check_cublas(status));
}

inline constexpr Index TILE = 1024;

template <Index INPUT_DIM, Index OUTPUT_DIM, ActivationFunction FUNCTION>
struct Dense {
    static constexpr size_t INPUTS = INPUT_DIM, OUTPUTS = OUTPUT_DIM, SIZE = (INPUTS + 1) * OUTPUTS;

    template <class T>
    static void evaluate(Device& device, T* numbers, T* inputs, T* outputs) {
        namespace dense = rlt::nn::layers::dense;
        dense::Layer<
            dense::Configuration<rlt::numeric_types::Policy<T>, Index, OUTPUT_DIM, FUNCTION>,
            rlt::nn::capability::Forward<>, rlt::tensor::Shape<Index, TILE, INPUT_DIM>>
            layer;
        layer.weights.parameters._data = numbers;
        layer.biases.parameters._data = numbers + INPUTS * OUTPUTS;
        rlt::Matrix<rlt::matrix::Specification<T, Index, TILE, INPUT_DIM>> input{{inputs}};
        rlt::Matrix<rlt::matrix::Specification<T, Index, TILE, OUTPUT_DIM>> output{{outputs}};
        dense::Buffer buffer;
        int rng = 0;
        rlt::evaluate(device, layer, input, output, buffer, rng);
    }
};

template <class T, class... Layers>
class Instance final : public DeviceModel {
    static constexpr size_t SIZE = (Layers::SIZE + ...), OUTPUTS = (Layers::OUTPUTS, ...);
    static constexpr size_t INPUTS = std::tuple_element_t<0, std::tuple<Layers...>>::INPUTS;
    static constexpr size_t WIDEST = std::max({INPUTS, Layers::OUTPUTS...});

public:
    Instance(int index, size_t rows) : index_(index), rows_(rows) {}

    const char* allocate() {
        return on_device(index_, [&] {
            check(cudaStreamCreateWithFlags(&device_.stream, cudaStreamNonBlocking));
            check_cublas(cublasCreate(&device_.handle));
            check_cublas(cublasSetStream(device_.handle, device_.stream));
            check(cudaMallocHost(&staging_, rows_ * (INPUTS + OUTPUTS) * sizeof(T)));
            check(cudaMalloc(&numbers_, SIZE * sizeof(T)));
            check(cudaMalloc(&hidden_, 2 * TILE * WIDEST * sizeof(T)));
            check(cudaMemsetAsync(hidden_, 0, 2 * TILE * WIDEST * sizeof(T), device_.stream));
        });
    }

    const char* upload(const void* numbers) noexcept override {
        return on_device(index_, [&] {
            copy(numbers_, static_cast<const T*>(numbers), SIZE, cudaMemcpyHostToDevice);
            check(cudaStreamSynchronize(device_.stream));
        });
    }

    const char* evaluate() noexcept override {
        return on_device(index_, [&] {
            for (size_t first = 0; first < rows_; first += TILE) {
                const size_t count = std::min<size_t>(TILE, rows_ - first);
                T *numbers = numbers_, *from = hidden_, *to = hidden_ + TILE * WIDEST;
                copy(from, staging_ + first * INPUTS, count * INPUTS, cudaMemcpyHostToDevice);
                ((Layers::evaluate(device_, numbers, from, to), numbers += Layers::SIZE,
                  std::swap(from, to)),
                 ...);
                copy(staging_ + rows_ * INPUTS + first * OUTPUTS, from, count * OUTPUTS,
                     cudaMemcpyDeviceToHost);
            }
            check(cudaStreamSynchronize(device_.stream));
        });
    }

    void* inputs() noexcept override { return staging_; }
    const void* outputs() noexcept override { return staging_ + rows_ * INPUTS; }

    void destroy() noexcept override {
        on_device(index_, [&] {
            cudaFree(hidden_), cudaFree(numbers_), cudaFreeHost(staging_);
            if (device_.handle) cublasDestroy(device_.handle);
            if (device_.stream) cudaStreamDestroy(device_.stream);
        });
        delete this;
    }

private:
    void copy(T* to, const T* from, size_t count, cudaMemcpyKind kind) {
        check(cudaMemcpyAsync(to, from, count * sizeof(T), kind, device_.stream));
    }

    int index_;
    size_t rows_;
    Device device_;
    T *staging_ = nullptr, *numbers_ = nullptr, *hidden_ = nullptr;  // the staging memory is pinned
};

template <class T, class... Layers>
class Model final : public DeviceModelType {
public:
    using Interface = DeviceModelType;

    const char* create(int device, size_t rows, DeviceModel** model) const noexcept override {
        auto* instance = new (std::nothrow) Instance<T, Layers...>(device, rows);
        const char* error = instance ? instance->allocate() : "out of host memory";
        if (instance && error) instance->destroy();
        *model = error ? nullptr : instance;
        return error;
    }
};

}  // namespace rltools_py::cuda
