// What differs by system, compiler or CPU, apart from the vector instructions of simd.h.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>

#include <cstddef>

#if defined(__SSE__)
#include <xmmintrin.h>
#endif

// Put before a loop whose turns do not depend on each other.
#if defined(__clang__)
#define RLTOOLS_PY_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define RLTOOLS_PY_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace rltools_py {

inline void ask_for_huge_pages([[maybe_unused]] void* pages, [[maybe_unused]] size_t bytes) {
#if defined(MADV_HUGEPAGE)
    madvise(pages, bytes, MADV_HUGEPAGE);
#endif
}

// Linux tends to wake a thread on its waker's core, where the two then take turns for a long while.
inline void keep_off_this_core([[maybe_unused]] pthread_t thread) {
#if defined(__linux__)
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof(cores), &cores) || CPU_COUNT(&cores) < 2) return;
    CPU_CLR(sched_getcpu(), &cores);
    pthread_setaffinity_np(thread, sizeof(cores), &cores);
#endif
}

// For a scope, results that would be denormal are 0. It is for x86 alone, which is slow on those.
class FlushDenormals {
#if defined(__SSE__)
    const unsigned mode_ = _mm_getcsr();

public:
    FlushDenormals() { _mm_setcsr(mode_ | _MM_FLUSH_ZERO_ON); }
    ~FlushDenormals() { _mm_setcsr(mode_); }
#else
public:
    FlushDenormals() {}
#endif
};

}  // namespace rltools_py
