// Spreads independent parts of a job over threads. A job is cut only where that changes no result.
#pragma once

#include <algorithm>
#include <cstddef>

namespace rltools_py::kernels::pool {

inline constexpr size_t MAX_THREADS = 256;

void set_threads(size_t count) noexcept;
size_t threads() noexcept;
// 1 while a job is running, as for work inside it.
size_t free_threads() noexcept;

// Calls job(context, part) for each part, and returns when all are done. Part 0 runs on the calling
// thread, and so do the others if the threads are busy.
void run(size_t parts, void (*job)(void*, size_t), void* context) noexcept;

// Into how many parts to cut `units` that are that many multiply-adds in all.
inline size_t parts_for(size_t units, double work) {
    constexpr double LEAST_WORK = 1e5;
    if (units < 2 || work < 2 * LEAST_WORK) return 1;
    return size_t(std::min<double>(std::min(free_threads(), units), work / LEAST_WORK));
}

// Calls function(part, first unit, end unit), which must not throw.
template <class Function>
void spread(size_t parts, size_t units, Function function) {
    if (parts == 1) return function(0, 0, units);
    auto one = [&](size_t part) {
        function(part, units * part / parts, units * (part + 1) / parts);
    };
    run(parts, [](void* f, size_t part) { (*static_cast<decltype(one)*>(f))(part); }, &one);
}

}  // namespace rltools_py::kernels::pool
