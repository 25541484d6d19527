// Spreads independent parts of a job over threads. A job is cut only where that changes no result.
#pragma once

#include <algorithm>
#include <cstddef>

namespace rltools_py::pool {

inline constexpr size_t MAX_THREADS = 256;

void set_threads(size_t count) noexcept;
size_t threads() noexcept;
// 1 while a job is running, as for work inside it.
size_t free_threads() noexcept;

// Of the calling thread: 0 for any that is not the pool's own. Part i runs on thread i, or on 0.
size_t thread_index() noexcept;

// The time spent so far in jobs that were shared. What is left of a run does not scale.
double shared_seconds() noexcept;

// Cuts `units` into that many `parts`, none empty, calls the job on each, and returns when all are
// done. Part 0 runs on the calling thread; if the others are busy, it gets all the units. The cuts
// follow the threads' recent speeds, since cores can be of two kinds, or shared with others' work.
using Job = void (*)(void* context, size_t part, size_t first, size_t end);
void run(size_t parts, size_t units, Job job, void* context) noexcept;

// Into how many parts to cut `units` that are that many multiply-adds in all.
inline size_t parts_for(size_t units, double work) {
    constexpr double LEAST_WORK = 1e5;
    if (units < 2 || work < 2 * LEAST_WORK) return 1;
    return size_t(std::min<double>(std::min(free_threads(), units), work / LEAST_WORK));
}

// As `run`, with function(part, first unit, end unit), which must not throw.
template <class Function>
void spread(size_t parts, size_t units, Function function) {
    if (parts == 1) return function(0, 0, units);
    const Job job = [](void* context, size_t part, size_t first, size_t end) {
        (*static_cast<Function*>(context))(part, first, end);
    };
    run(parts, units, job, &function);
}

}  // namespace rltools_py::pool
