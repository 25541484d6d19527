// The normalizer's instructions. `exact` and `shown` are as in rl/normalizer.h.
#pragma once

#include "cuda/instruction.cuh"

#include "rl/statistics.h"

namespace rltools_py::cuda::instructions {

// (exact, shown, y). A number that a user wrote to `shown` replaces the exact one.
template <class T>
__device__ void statistics(const Execution& run) {
    const auto exact = run.view<double>(0), y = run.view<double>(2);
    const auto shown = run.view<T>(1);
    run.for_each(y.width, [&](int, int i) {
        y(0, i) = shown(0, i) == T(exact(0, i)) ? exact(0, i) : shown(0, i);
    });
}

// (statistics, a batch's means, its squares, exact, shown, the numbers of rows and of batches; the
// batch's rows, whether it averages), by one block. It fails if the result would not be finite.
template <class T>
__device__ __noinline__ void merge(const Execution run) {
    const auto before = run.view<double>(0), means = run.view<double>(1),
               squares = run.view<double>(2);
    const auto exact = run.view<double>(3), counts = run.view<double>(5);
    const auto shown = run.view<T>(4);
    const double rows = double(run.attribute(0)), count = counts(0, 0), batches = counts(0, 1);
    const bool averages = run.size(1);
    const int dim = means.width;
    const auto merged = [&](int i) {
        const auto batch = rl::Statistics::of(means(0, i), squares(0, i), rows, averages);
        const rl::Statistics own{before(0, i), before(0, dim + i)};
        return count == 0 ? batch
                          : own.with(batch, averages ? 1 / (batches + 1) : rows / (count + rows),
                                     averages);
    };
    double bad = 0;
    run.for_each(dim, [&](int, int i) {
        bad += !std::isfinite(T(merged(i).mean)) || !std::isfinite(T(merged(i).deviation));
    });
    if (block_sum(bad) > 0) return run.fail();
    if (run.faults.any()) return;
    run.for_each(dim, [&](int, int i) {
        const rl::Statistics both = merged(i);
        shown(0, i) = T(exact(0, i) = both.mean);
        shown(0, dim + i) = T(exact(0, dim + i) = both.deviation);
    });
    if (!run.thread) counts(0, 0) = count + rows, counts(0, 1) = batches + 1;
}

}  // namespace rltools_py::cuda::instructions
