// Stands in for cuBLAS, as far as we use it, with the rules of its documents.
#pragma once

#include "cuda_runtime.h"

enum cublasStatus_t {
    CUBLAS_STATUS_SUCCESS,
    CUBLAS_STATUS_ALLOC_FAILED,
    CUBLAS_STATUS_INVALID_VALUE
};
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T };
enum cudaDataType { CUDA_R_32F, CUDA_R_64F };
enum cublasComputeType_t { CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32, CUBLAS_COMPUTE_64F };
enum cublasGemmAlgo_t { CUBLAS_GEMM_DEFAULT };

struct cublasContext {
    cudaStream_t stream = cudaStreamLegacy;
    bool has_workspace = false;
};
using cublasHandle_t = cublasContext*;

inline const char* cublasGetStatusString(cublasStatus_t) {
    return "CUBLAS_STATUS_INVALID_VALUE";
}

inline cublasStatus_t cublasCreate(cublasHandle_t* made) {
    if (emulator::is_capturing()) return CUBLAS_STATUS_INVALID_VALUE;
    return *made = new cublasContext, CUBLAS_STATUS_SUCCESS;
}
// It also goes back to cuBLAS's own workspace.
inline cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    return *handle = {stream, false}, CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* memory, size_t bytes) {
    if (size_t(memory) % 256 || !emulator::is_on_device(memory, bytes))
        return CUBLAS_STATUS_INVALID_VALUE;
    return handle->has_workspace = true, CUBLAS_STATUS_SUCCESS;
}

// Column by column. With a beta of 0, c is not read.
inline cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t on_a,
                                   cublasOperation_t on_b, int m, int n, int k, const void* alpha,
                                   const void* a, cudaDataType type, int lda, const void* b,
                                   cudaDataType, int ldb, const void* beta, void* c, cudaDataType,
                                   int ldc, cublasComputeType_t compute, cublasGemmAlgo_t) {
    const auto on = [&](auto zero) {
        using T = decltype(zero);
        const auto fits = [](const void* at, int rows, int columns, int leading) {
            return leading >= rows &&
                   emulator::is_on_device(at, (size_t(columns - 1) * leading + rows) * sizeof(T));
        };
        if (!fits(a, on_a ? k : m, on_a ? m : k, lda) ||
            !fits(b, on_b ? n : k, on_b ? k : n, ldb) || !fits(c, m, n, ldc) ||
            (handle->stream->capture && !handle->has_workspace) ||
            (compute == CUBLAS_COMPUTE_64F) != (type == CUDA_R_64F))
            return CUBLAS_STATUS_INVALID_VALUE;
        emulator::enqueue(*handle->stream, [=, scale = *static_cast<const T*>(alpha),
                                            kept = *static_cast<const T*>(beta)] {
            const auto read = [&](const void* matrix, size_t at) {
                const T x = static_cast<const T*>(matrix)[at];
                return compute == CUBLAS_COMPUTE_32F_FAST_TF32
                           ? __uint_as_float(__float_as_uint(float(x)) & 0xffffe000)
                           : x;
            };
            emulator::controls.products++;
            for (size_t j = 0; j < size_t(n); j++) {
                for (size_t i = 0; i < size_t(m); i++) {
                    T sum = 0, &result = static_cast<T*>(c)[j * ldc + i];
                    for (size_t d = 0; d < size_t(k); d++)
                        sum += read(a, on_a ? i * lda + d : d * lda + i) *
                               read(b, on_b ? d * ldb + j : j * ldb + d);
                    result = scale * sum + (kept == 0 ? 0 : kept * result);
                }
            }
        });
        return CUBLAS_STATUS_SUCCESS;
    };
    return type == CUDA_R_64F ? on(double{}) : on(float{});
}

// It counts as one product.
inline cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b, int m, int n, int k,
    const void* alpha, const void* a, cudaDataType type, int lda, long long a_step, const void* b,
    cudaDataType, int ldb, long long b_step, const void* beta, void* c, cudaDataType, int ldc,
    long long c_step, int count, cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
    const auto at = [&](const void* first, long long numbers) {
        return const_cast<char*>(static_cast<const char*>(first)) +
               numbers * (type == CUDA_R_64F ? 8 : 4);
    };
    for (int i = 0; i < count; i++) {
        const cublasStatus_t status = cublasGemmEx(
            handle, on_a, on_b, m, n, k, alpha, at(a, i * a_step), type, lda, at(b, i * b_step),
            type, ldb, beta, at(c, i * c_step), type, ldc, compute, algorithm);
        if (status != CUBLAS_STATUS_SUCCESS) return status;
    }
    emulator::enqueue(*handle->stream, [=] { emulator::controls.products -= count - 1; });
    return CUBLAS_STATUS_SUCCESS;
}
