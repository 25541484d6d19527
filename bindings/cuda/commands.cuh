// Puts commands on a stream. Errors are thrown as text.
#pragma once

#include "cuda/conversion.cuh"
#include "cuda/program.cuh"
#include "cuda/scan.cuh"

#include <cublas_v2.h>

namespace rltools_py::cuda {

struct Error {
    const char* message;
};

inline void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // or a later call would report it again
    throw Error{status == cudaErrorMemoryAllocation ? OUT_OF_MEMORY : cudaGetErrorString(status)};
}

inline void check(cublasStatus_t status) {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    throw Error{status == CUBLAS_STATUS_ALLOC_FAILED ? OUT_OF_MEMORY
                                                     : cublasGetStatusString(status)};
}

template <class T>
T* pointer(Address address) {
    return reinterpret_cast<T*>(address);
}

struct Queue {
    cudaStream_t stream;
    Faults faults;
    cublasHandle_t cublas;  // which is set to that stream

    void operator()(const Launch& given) const {
        if (given.steps_quadrotors)
            return launch(step_quadrotors, parts(given.rows, QUADROTORS), QUADROTORS, 0, given,
                          faults);
        const size_t bytes = given.tile_bytes + (given.stages_code ? given.code_bytes : 0);
        launch(run_program, given.blocks, THREADS, bytes, given, faults);
    }

    // cuBLAS goes column by column, so it is asked for the transpose: b's times a's.
    void operator()(const Gemm& p) const {
        with_float(p.dtype, [&](auto zero) {
            const decltype(zero) one = 1, kept = p.adds;
            const bool is_double = p.dtype == Dtype::FLOAT64;
            const cudaDataType type = is_double ? CUDA_R_64F : CUDA_R_32F;
            const auto how = [](bool transposes) { return transposes ? CUBLAS_OP_T : CUBLAS_OP_N; };
            const cublasComputeType_t compute = is_double ? CUBLAS_COMPUTE_64F
                                                : p.tf32  ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                          : CUBLAS_COMPUTE_32F;
            if (p.count > 1) {
                return check(cublasGemmStridedBatchedEx(
                    cublas, how(p.transposes_b), how(p.transposes_a), p.columns, p.rows, p.depth,
                    &one, pointer<void>(p.b), type, p.b_stride, int64_t(p.depth) * p.columns,
                    pointer<void>(p.a), type, p.a_stride, int64_t(p.rows) * p.depth, &kept,
                    pointer<void>(p.c), type, p.c_stride, int64_t(p.rows) * p.columns, p.count,
                    compute, CUBLAS_GEMM_DEFAULT));
            }
            check(cublasGemmEx(cublas, how(p.transposes_b), how(p.transposes_a), p.columns, p.rows,
                               p.depth, &one, pointer<void>(p.b), type, p.b_stride,
                               pointer<void>(p.a), type, p.a_stride, &kept, pointer<void>(p.c),
                               type, p.c_stride, compute, CUBLAS_GEMM_DEFAULT));
        });
    }

    void operator()(const Conversion& c) const {
        int64_t count = 1;
        for (int axis = 0; axis < c.axes; axis++) count *= c.shape[axis];
        if (count)
            launch(convert, std::min<size_t>(parts(count, THREADS), 4096), THREADS, 0, c, count,
                   faults);
    }

    void operator()(const Advantages& a) const {
        with_float(a.dtype, [&](auto zero) {
            using T = decltype(zero);
            const rl::Gae<T> gae{a.rows,
                                 a.steps,
                                 pointer<T>(a.rewards),
                                 pointer<T>(a.values),
                                 pointer<uint8_t>(a.flags),
                                 pointer<uint8_t>(a.more_flags),
                                 pointer<T>(a.final_values),
                                 pointer<uint8_t>(a.mask),
                                 pointer<int64_t>(a.offsets),
                                 T(a.gamma),
                                 T(a.lambda),
                                 pointer<T>(a.advantages),
                                 pointer<T>(a.returns)};
            const Problem<T> problem{
                gae,     pointer<GaeTerm<T>>(a.chunks), faults,
                a.fault, pointer<double>(a.gamma_at),   pointer<double>(a.lambda_at)};
            if (a.layout == rl::Layout::TIME_FIRST && a.rows > 1) return scan_columns(problem);
            const int total = int(a.layout == rl::Layout::PACKED ? a.steps : a.rows * a.steps);
            for (const bool writes : {false, true}) {
                if (writes || total > CHUNK)
                    launch(gae_flat<T>, parts(total, CHUNK), THREADS, 0, problem, a.layout, total,
                           writes);
            }
        });
    }

private:
    static size_t parts(size_t count, size_t each) { return (count + each - 1) / each; }

    template <class... Arguments>
    void launch(void (*kernel)(Arguments...), size_t blocks, size_t threads, size_t bytes,
                Arguments... arguments) const {
        cudaLaunchConfig_t config{};
        config.gridDim = dim3(unsigned(blocks)), config.blockDim = dim3(unsigned(threads));
        config.dynamicSmemBytes = bytes, config.stream = stream;
        check(cudaLaunchKernelEx(&config, kernel, arguments...));
    }

    template <class T>
    void scan_columns(const Problem<T>& g) const {
        size_t width = WARP;  // narrower only while that leaves most of the GPU idle
        while (width > 1 && g.steps * width > 8 * 1024 &&
               (g.rows < width || parts(g.rows, width) < 128))
            width /= 2;
        const size_t most = parts(g.rows, width) < 1024 ? MOST_THREADS : THREADS;
        const size_t threads = std::min(most, parts(parts(g.steps, ITEMS) * width, WARP) * WARP);
        launch(gae_columns<T>, parts(g.rows, width), threads, 0, g, int(width));
    }
};

}  // namespace rltools_py::cuda
