// Runs CUDA kernels on the CPU: a block's threads are fibers that switch at barriers and warp
// operations. Shared memory starts as NaN, and the threads can run in reverse, so that a missing
// barrier shows. Static __shared__ arrays keep what the last block left.
#pragma once

#undef _FORTIFY_SOURCE  // which forbids a jump to another stack
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __builtin_assume(condition) \
    ((condition) ? void() : emulator::fail("an assumption is false: " #condition))

using std::min;
struct alignas(16) float4 {
    float x, y, z, w;
};
struct dim3 {
    unsigned x;
    dim3(unsigned x = 1) : x(x) {}
};
inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

// What the tests set and read.
struct Controls {
    int64_t backwards, eager, skips_barriers, skips_waits, memory_limit = 1 << 30;
    // A card keeps these as they are when it is first used.
    int64_t multiprocessors = 2, shared_bytes = 99 << 10, major = 9;
    int64_t driver_version = 13000;
    int64_t other_library_captures;
    int64_t launches, products, graph_launches, waits, bytes_sent, bytes_fetched;
    int64_t bytes_held, bytes_given_back, captures_broken;
};
extern "C" {
__attribute__((visibility("default"), used)) inline Controls emulator_controls;
}
inline Controls& controls = emulator_controls;

[[noreturn]] inline void fail(const char* message) {
    std::fprintf(stderr, "emulator: %s\n", message);
    std::_Exit(70);
}

inline constexpr size_t STACK = 1 << 17, MOST_THREADS = 1024;
struct Barrier {
    unsigned arrived, round;
};
struct Fiber {
    jmp_buf place;
    bool exists, finished;
    const Barrier* waits_at;
    unsigned round;
};
inline jmp_buf scheduler;
inline Fiber fibers[MOST_THREADS];
inline Barrier block, warps[MOST_THREADS / 32];
inline double exchange[2][MOST_THREADS];
inline float operands[2][MOST_THREADS][6];
inline char *shared, *shared_end;
inline bool has_mma;  // of the card that the kernel runs on
inline const std::function<void()>* kernel;

inline void pause() {
    if (!_setjmp(fibers[threadIdx.x].place)) _longjmp(scheduler, 1);
}

// Returns the side of the exchange that the next round does not write.
inline unsigned wait(Barrier& barrier, unsigned count) {
    Fiber& own = fibers[threadIdx.x];
    own.waits_at = &barrier, own.round = barrier.round;
    if (++barrier.arrived == count) barrier = {0, barrier.round + 1};
    pause();
    return own.round % 2;
}
inline Barrier& own_warp() {
    return warps[threadIdx.x / 32];
}

// A fiber is made once. Switching by ucontext would cost a system call.
inline void resume(Fiber& fiber) {
    if (_setjmp(scheduler)) return;
    if (fiber.exists) _longjmp(fiber.place, 1);
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = std::malloc(STACK), context.uc_stack.ss_size = STACK;
    makecontext(
        &context,
        [] {
            for (;; pause()) (*kernel)(), fibers[threadIdx.x].finished = true;
        },
        0);
    fiber.exists = true;
    setcontext(&context);
}

// Each warp runs as far ahead of the others as it can.
inline void run_block() {
    for (unsigned i = 0; i < blockDim.x; i++)
        fibers[i].finished = false, fibers[i].waits_at = nullptr;
    for (unsigned left = blockDim.x; left;) {
        bool any = false;
        for (unsigned base = 0; base < blockDim.x; base += 32) {
            for (bool moved = true; moved; any |= moved) {
                moved = false;
                for (unsigned i = base; i < base + 32; i++) {
                    threadIdx.x = controls.backwards ? blockDim.x - 1 - i : i;
                    Fiber& fiber = fibers[threadIdx.x];
                    if (fiber.finished || (fiber.waits_at && fiber.waits_at->round == fiber.round))
                        continue;
                    resume(fiber);
                    moved = any = true, left -= fiber.finished;
                }
            }
        }
        if (!any) fail("some threads never reach a barrier");
    }
}

}  // namespace emulator

inline char* dynamic_shared() {
    return emulator::shared;
}
inline bool __isGlobal(const void* at) {
    return at < emulator::shared || at >= emulator::shared_end;
}
inline void __threadfence() {}
inline void __syncthreads() {
    if (!emulator::controls.skips_barriers) emulator::wait(emulator::block, blockDim.x);
}

template <class T>
T atomicAdd(T* at, T x) {
    return std::exchange(*at, *at + x);
}
template <class T>
void add_in_global_memory(T* at, T x) {
    __builtin_assume(__isGlobal(at));
    *at += x;
}
template <class T>
T atomicOr(T* at, T x) {
    return std::exchange(*at, *at | x);
}
template <class T>
T atomicAnd(T* at, T x) {
    return std::exchange(*at, *at & x);
}
template <class T>
T atomicExch(T* at, T x) {
    return std::exchange(*at, x);
}
inline int atomicCAS(int* at, int expected, int x) {
    return std::exchange(*at, *at == expected ? x : *at);
}

// A card's arithmetic gives one NaN, with all bits of its fraction set.
inline unsigned __float_as_uint(float x) {
    unsigned bits;
    return std::memcpy(&bits, &x, 4), std::isnan(x) ? 0x7fffffff : bits;
}
inline float __uint_as_float(unsigned bits) {
    float x;
    return std::memcpy(&x, &bits, 4), x;
}

template <class T>
T __shfl_xor_sync(unsigned, T x, int mask) {
    using namespace emulator;
    exchange[own_warp().round % 2][threadIdx.x] = x;
    return T(exchange[wait(own_warp(), 32)][threadIdx.x ^ mask]);
}

inline bool has_tensor_cores() {
    return emulator::has_mma;
}

// cvt.rna.tf32.f32: to the nearest, and away from 0 at a tie.
inline float to_tf32(float x) {
    return std::isnan(x) ? x : __uint_as_float((__float_as_uint(x) + 0x1000) & 0xffffe000);
}

// mma.sync m16n8k8 in TF32, with its layout of operands over lanes. As on a card, the products are
// exact, and their sum is truncated toward 0.
inline void mma(float (&c)[4], const float (&a)[4], const float (&b)[2]) {
    using namespace emulator;
    if (!has_mma) fail("this card has no TF32");
    const unsigned lane = threadIdx.x % 32;
    for (int i = 0; i < 6; i++)
        operands[own_warp().round % 2][threadIdx.x][i] =
            __uint_as_float(__float_as_uint(i < 4 ? a[i] : b[i - 4]) & 0xffffe000);
    const auto* warp = operands[wait(own_warp(), 32)] + threadIdx.x - lane;
    for (int e = 0; e < 4; e++) {
        double sum = c[e];
        for (int k = 0; k < 8; k++) {
            sum += double(warp[lane / 4 * 4 + k % 4][e / 2 + k / 4 * 2]) *
                   warp[(lane % 4 * 2 + e % 2) * 4 + k % 4][4 + k / 4];
        }
        c[e] = float(sum);
        if (std::abs(c[e]) > std::abs(sum)) c[e] = std::nextafter(c[e], 0.0f);
    }
}
