// The instructions that read and write by index. An index is a float64.
#pragma once

#include "cuda/ops.cuh"

namespace rltools_py::cuda::instructions {

__device__ inline int checked_place(const Execution& run, double index, int length) {
    if (index >= -length && index < length) return int(index < 0 ? index + length : index);
    return run.fail(), 0;
}

// (x, indices, y; length, inner, taken)
template <class>
__device__ void take(const Execution& run) {
    const auto indices = run.view<double>(1);
    const Axis axis = axis_of(run), taken{run.size(2), axis.inner};
    with_size(run.slot(2).dtype, [&](auto zero) {
        const auto x = run.view<decltype(zero)>(0), y = run.view<decltype(zero)>(2);
        run.for_each(y.width, [&](int r, int i) {
            y(r, i) =
                x(r, axis.column(taken.line_of(i), checked_place(run, indices(r, i), axis.length)));
        });
    });
}

// (d, indices, y; taken, inner, length)
template <class T>
__device__ void put(const Execution& run) {
    const auto d = run.view<T>(0), y = run.view<T>(2);
    const auto indices = run.view<double>(1);
    const Axis taken = axis_of(run), axis{run.size(2), taken.inner};
    run.for_each(y.width, [&](int r, int i) {
        T sum = 0;
        for (int k = 0; k < taken.length; k++) {
            const int from = taken.column(axis.line_of(i), k);
            if (checked_place(run, indices(r, from), axis.length) == axis.position_of(i))
                sum += d(r, from);
        }
        y(r, i) = sum;
    });
}

// (index, sources, shifts, offsets, y; length, stride) adds one index's share to the offsets of
// some cells, as ops/cells.cpp defines it.
template <class>
__device__ void locate(const Execution& run) {
    const auto index = run.view<double>(0), offsets = run.view<double>(3), y = run.view<double>(4);
    const auto sources = run.view<int64_t>(1), shifts = run.view<int64_t>(2);
    run.for_each(y.width, [&](int r, int i) {
        const double shifted = index(r, int(sources(0, i))) + double(shifts(0, i));
        y(r, i) =
            offsets(r, i) + double(run.attribute(1) * checked_place(run, shifted, run.size(0)));
    });
}

// (values, offsets, y). One thread writes a row's cells in order, so that the later one stays. With
// the function 1, no cell is named twice.
template <class>
__device__ void write_cells(const Execution& run) {
    const auto offsets = run.view<double>(1);
    const int each = run.op->function ? 1 : offsets.width;
    with_size(run.slot(2).dtype, [&](auto zero) {
        const auto values = run.view<decltype(zero)>(0), y = run.view<decltype(zero)>(2);
        run.for_each(offsets.width / each, [&](int r, int first) {
            for (int i = first; i < first + each; i++) y(r, int(offsets(r, i))) = values(r, i);
        });
    });
}

// (d, indices, their sorting order, table) adds each row of d to the row of the table that it
// names. The first of some equal indices sums them all, so that no sum depends on timing.
template <class T>
__device__ void put_sorted(const Execution& run) {
    const auto d = run.view<T>(0), table = run.view<T>(3);
    const double *indices = run.view<double>(1).row(0), *order = run.view<double>(2).row(0);
    const auto index_at = [&](int rank) { return int(indices[int(order[rank])]); };
    run.for_each(d.width, [&](int rank, int i) {
        const int index = index_at(rank);
        if (rank && index_at(rank - 1) == index) return;
        T sum = 0;
        for (; rank < run.rows && index_at(rank) == index; rank++) sum += d(int(order[rank]), i);
        table(index, i) += sum;
    });
}

}  // namespace rltools_py::cuda::instructions
