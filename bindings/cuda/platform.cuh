// What every kernel needs of CUDA. Include this before any other header of ours.
#pragma once

#define RLTOOLS_PY_CUDA_LIBRARY

#include <cuda_runtime.h>
#include <dlfcn.h>

#include "cuda/interface.h"

namespace rltools_py::cuda {

inline constexpr int WARP = 32, WARPS = THREADS / WARP;
inline constexpr unsigned ALL_LANES = 0xffffffff;

// The tests' emulator has its own of these.
#ifdef __CUDACC__
// Null if the driver lacks it. The library is not linked to the driver, so that it loads without.
inline void* driver_function(const char* name) {
    static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
    return driver ? dlsym(driver, name) : nullptr;
}

__device__ inline char* dynamic_shared() {
    extern __shared__ float4 memory[];
    return reinterpret_cast<char*>(memory);
}

// Unlike atomicAdd, these never wait for the old value.
__device__ inline void add_in_global_memory(float* at, float x) {
    asm volatile("red.global.add.f32 [%0], %1;" ::"l"(__cvta_generic_to_global(at)), "f"(x));
}
__device__ inline void add_in_global_memory(double* at, double x) {
    asm volatile("red.global.add.f64 [%0], %1;" ::"l"(__cvta_generic_to_global(at)), "d"(x));
}

// For TF32. Without them, the next two functions are never called.
__device__ constexpr bool has_tensor_cores() {
#if __CUDA_ARCH__ >= 800
    return true;
#else
    return false;
#endif
}

// Rounding by integer arithmetic would carry a card's NaN, 0x7fffffff, into the sign.
__device__ inline float to_tf32(float x) {
    unsigned bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    return __uint_as_float(bits);
}

__device__ inline void mma(float (&c)[4], const float (&a)[4], const float (&b)[2]) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
          "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}
#endif

// An address that is known not to be shared memory. Its loads and atomics need not find out.
template <class T>
__device__ T* in_global_memory(T* at) {
    __builtin_assume(__isGlobal(at));
    return at;
}

// How a kernel reports bad numbers. The host reads its copy without waiting.
struct Faults {
    int *on_device, *on_host;

    __device__ void report(int fault) const {
        if (atomicCAS(in_global_memory(on_device), 0, fault) == 0)
            *static_cast<volatile int*>(on_host) = fault;
    }
    __device__ bool any() const { return *static_cast<volatile int*>(on_device) != 0; }
};

}  // namespace rltools_py::cuda
