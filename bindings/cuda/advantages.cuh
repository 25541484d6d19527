// The GAE kernels. All their arithmetic is in rl/kernels/recurrences.h, which the CPU runs too.
#pragma once

#include "cuda/interface.h"
#include "cuda/runtime.cuh"

namespace rltools_py::cuda {

inline constexpr unsigned THREADS = 128, WARP = 32, ALL_LANES = 0xffffffff;

// A thread for each column, so that a warp reads adjoining numbers.
template <bool TRUNCATES, bool MASKS, class T>
__global__ void by_columns(const rl::Gae<T> g) {
    const size_t column = size_t(blockIdx.x) * THREADS + threadIdx.x;
    if (column >= g.rows) return;
    T value = g.values[g.steps * g.rows + column], advantage = 0;
    for (size_t t = g.steps; t-- > 0;) {
        rl::step_back<TRUNCATES, MASKS>(g, t * g.rows + column, value, advantage);
    }
}

// A warp for each row, which it scans 32 steps at a time, from the end.
template <class Rule, class T>
__global__ void by_rows(const rl::Gae<T> g) {
    const size_t row = (size_t(blockIdx.x) * THREADS + threadIdx.x) / WARP;
    const unsigned lane = threadIdx.x % WARP;
    if (row >= g.rows) return;
    const rl::Span span = Rule::span(g, row);
    T later = 0;
    for (size_t block = (span.length + WARP - 1) / WARP; block-- > 0;) {
        const size_t t = block * WARP + lane;
        rl::Term<T> term = t < span.length ? Rule::term(g, row, span, t) : rl::Term<T>{0, 1};
        for (unsigned step = 1; step < WARP; step *= 2) {
            const rl::Term<T> after{__shfl_down_sync(ALL_LANES, term.delta, step),
                                    __shfl_down_sync(ALL_LANES, term.carry, step)};
            if (lane + step < WARP) term = term.before(after);
        }
        const T advantage = term.apply(later);
        if (t < span.length) {
            g.advantages[span.first + t] = advantage;
            g.returns[span.first + t] = advantage + g.values[span.first_value + t];
        }
        later = __shfl_sync(ALL_LANES, advantage, 0);
    }
}

template <class T>
class Advantages final : public DeviceAdvantages<T> {
public:
    using Interface = DeviceAdvantages<T>;

    const char* launch(const rl::Gae<T>& g, rl::Layout layout, int device,
                       void* stream) const noexcept override {
        using rl::Layout;
        void (*kernel)(rl::Gae<T>) = by_rows<rl::Packed, T>;
        if (layout == Layout::OVERLAPPED) kernel = by_rows<rl::Overlapped, T>;
        if (layout == Layout::NON_OVERLAPPED) kernel = by_rows<rl::NonOverlapped, T>;
        if (layout == Layout::TIME_FIRST) {
            kernel = g.more_flags
                         ? (g.mask ? by_columns<true, true, T> : by_columns<true, false, T>)
                         : (g.mask ? by_columns<false, true, T> : by_columns<false, false, T>);
        }
        const size_t threads = layout == Layout::TIME_FIRST ? g.rows : g.rows * WARP;
        const unsigned blocks = unsigned((threads + THREADS - 1) / THREADS);
        return on_device(device, [&] {
            if (blocks) kernel<<<blocks, THREADS, 0, static_cast<cudaStream_t>(stream)>>>(g);
            check(cudaGetLastError());
        });
    }
};

}  // namespace rltools_py::cuda
