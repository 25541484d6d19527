// What every kernel needs of CUDA. Include this before any other header of ours.
#pragma once

#define RLTOOLS_PY_CUDA_LIBRARY

#include <cuda_runtime.h>

#include "cuda/interface.h"

namespace rltools_py::cuda {

inline constexpr int WARP = 32, WARPS = THREADS / WARP;
inline constexpr unsigned ALL_LANES = 0xffffffff;

// The tests' emulator has its own of these two.
#ifdef __CUDACC__
__device__ inline char* dynamic_shared() {
    extern __shared__ float4 memory[];
    return reinterpret_cast<char*>(memory);
}

#if __CUDA_ARCH__ >= 800
#define RLTOOLS_PY_TENSOR_CORES
__device__ inline void mma(float (&c)[4], const float (&a)[4], const float (&b)[2]) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
          "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}
#endif
#endif

// How a kernel reports bad numbers. The host reads its copy without waiting.
struct Faults {
    int *on_device, *on_host;

    __device__ void report(int fault) const {
        if (atomicCAS(on_device, 0, fault) == 0) *static_cast<volatile int*>(on_host) = fault;
    }
    __device__ bool any() const { return *static_cast<volatile int*>(on_device) != 0; }
};

}  // namespace rltools_py::cuda
