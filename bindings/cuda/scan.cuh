// GAE as a scan of affine maps, so that few long sequences fill the GPU too. No sum depends on
// timing. The terms are those of rl/kernels/recurrences.h.
#pragma once

#include "cuda/platform.cuh"

namespace rltools_py::cuda {

using rl::GaeTerm;

inline constexpr int ITEMS =
    CHUNK / THREADS;  // of a thread. They stay in registers between two passes
inline constexpr int MOST_THREADS = 1024;

// Of threads `step` apart, the composite of all those after this one. `all` gets the first one's
// own too.
template <int MOST, class T>
__device__ GaeTerm<T> of_later_threads(GaeTerm<T> own, int step, GaeTerm<T>* all = nullptr) {
    __shared__ GaeTerm<T> terms[2][MOST];
    int side = 0;
    terms[0][threadIdx.x] = own;
    __syncthreads();
    for (int reach = step; reach < int(blockDim.x); reach *= 2) {
        if (threadIdx.x + reach < blockDim.x) own = own.before(terms[side][threadIdx.x + reach]);
        terms[side ^= 1][threadIdx.x] = own;
        __syncthreads();
    }
    if (all) *all = terms[side][0];
    const GaeTerm<T> later =
        threadIdx.x + step < blockDim.x ? terms[side][threadIdx.x + step] : GaeTerm<T>{0, 1};
    __syncthreads();
    return later;
}

// What a scan needs of a step: its term, and its value unless it is masked.
template <class T>
struct ScanStep {
    GaeTerm<T> term;
    T value;
    bool counts;
};

template <class T>
struct Problem : rl::Gae<T> {
    GaeTerm<T>* chunks;
    Faults faults;
    int fault;
    const double *gamma_at, *lambda_at;

    __device__ rl::Gae<T> with_rates() const {
        rl::Gae<T> made = *this;
        if (gamma_at) made.gamma = T(*gamma_at), made.lambda = T(*lambda_at);
        return made;
    }

    __device__ ScanStep<T> time_first(size_t at) const {
        if (this->mask && !this->mask[at]) return {{0, 1}, 0, false};
        size_t next = at + this->rows;
        while (this->mask && next < this->steps * this->rows && !this->mask[next])
            next += this->rows;
        const bool terminated = this->flags[at],
                   truncated = this->more_flags && this->more_flags[at];
        if (truncated && !terminated && !this->final_values) faults.report(fault);
        const T value = this->values[at], later = this->values[next];
        const T last = this->more_flags && this->final_values ? this->final_values[at] : 0;
        return {with_rates().term(at, value,
                                  terminated  ? 0
                                  : truncated ? last
                                              : later,
                                  terminated | truncated),
                value, true};
    }

    __device__ void write(size_t at, T advantage, T value, bool counts) const {
        this->advantages[at] = counts ? advantage : 0;
        this->returns[at] = counts ? advantage + value : 0;
    }
};

// Time first. A block takes `width` columns, and cuts their steps into blockDim.x / width
// chunks.
template <class T>
__global__ void __launch_bounds__(MOST_THREADS) gae_columns(const Problem<T> g, const int width) {
    __shared__ T edge[MOST_THREADS];
    const size_t column = size_t(blockIdx.x) * width + threadIdx.x % width;
    const int steps = int(g.steps), pass = blockDim.x / width * ITEMS;
    T beyond = 0;
    for (int base = (steps - 1) / pass * pass; base >= 0; base -= pass) {
        const int first = base + threadIdx.x / width * ITEMS,
                  count = column < g.rows ? steps - first : 0;
        GaeTerm<T> terms[ITEMS], own{0, 1};
#pragma unroll
        for (int i = 0; i < ITEMS; i++)
            terms[i] =
                i < count ? g.time_first((first + i) * g.rows + column).term : GaeTerm<T>{0, 1};
#pragma unroll
        for (int i = ITEMS - 1; i >= 0; i--) own = terms[i].before(own);
        T advantage = of_later_threads<MOST_THREADS>(own, width).apply(beyond);
#pragma unroll
        for (int i = ITEMS - 1; i >= 0; i--) {
            const size_t at = (first + i) * g.rows + column;
            advantage = terms[i].apply(advantage);
            if (i < count) g.write(at, advantage, g.values[at], !g.mask || g.mask[at]);
        }
        edge[threadIdx.x] = advantage;
        __syncthreads();
        beyond = edge[threadIdx.x % width];
    }
}

// The last packed sequence in [low, high] that starts at or before step t. Any offsets keep it in
// bounds.
__device__ inline int sequence_of(const int64_t* offsets, int t, int low, int high) {
    while (low < high) {
        const int middle = low + (high - low + 1) / 2;
        offsets[middle] <= t ? low = middle : high = middle - 1;
    }
    return low;
}

// Step t of rows that lie end to end. Nothing is carried over a row's end.
template <class Rule, class T>
__device__ ScanStep<T> step_in_row(const Problem<T>& g, size_t row, size_t t) {
    const rl::GaeSpan span = Rule::span(g, row);
    const size_t position = t - span.first;
    if (position >= span.length) return {{0, 0}, 0, false};
    const GaeTerm<T> term = Rule::term(g.with_rates(), row, span, position);
    return {{term.delta, position + 1 == span.length ? 0 : term.carry},
            g.values[span.first_value + position],
            true};
}

template <class T>
__device__ void check_offsets(const Problem<T>& g) {
    for (size_t row = size_t(blockIdx.x) * THREADS + threadIdx.x; row < g.rows;
         row += size_t(gridDim.x) * THREADS) {
        const int64_t first = g.offsets[row], end = g.offsets[row + 1];
        if (first > end || (!row && first) || (row + 1 == g.rows && size_t(end) != g.steps))
            g.faults.report(g.fault);
    }
}

// One long scan over `total` steps: of rows end to end, or of a single time-first column. It is
// launched twice: first to reduce each chunk to one term, and then to write.
template <class T>
__global__ void __launch_bounds__(THREADS)
    gae_flat(const Problem<T> g, const rl::Layout layout, const int total, const bool writes) {
    using rl::Layout;
    __shared__ T deltas[CHUNK + CHUNK / 32], carries[CHUNK + CHUNK / 32];
    __shared__ int bounds[2];
    const auto padded = [](int i) { return i + i / 32; };
    const int first = blockIdx.x * CHUNK, count = min(CHUNK, total - first);
    if (layout == Layout::PACKED) {
        if (writes) check_offsets(g);
        if (threadIdx.x < 2)
            bounds[threadIdx.x] =
                sequence_of(g.offsets, first + threadIdx.x * (count - 1), 0, int(g.rows) - 1);
        __syncthreads();
    }
    ScanStep<T> steps[ITEMS];
#pragma unroll
    for (int j = 0; j < ITEMS; j++) {
        const int i = j * THREADS + threadIdx.x, t = first + min(i, count - 1);
        steps[j] =
            layout == Layout::PACKED
                ? step_in_row<rl::Packed>(g, sequence_of(g.offsets, t, bounds[0], bounds[1]), t)
            : layout == Layout::TIME_FIRST ? g.time_first(t)
            : layout == Layout::OVERLAPPED ? step_in_row<rl::Overlapped>(g, t / int(g.steps), t)
                                           : step_in_row<rl::NonOverlapped>(g, t / int(g.steps), t);
        deltas[padded(i)] = i < count ? steps[j].term.delta : 0;
        carries[padded(i)] = i < count ? steps[j].term.carry : 0;
    }
    __syncthreads();
    const auto term = [&](int i) { return GaeTerm<T>{deltas[padded(i)], carries[padded(i)]}; };
    GaeTerm<T> own{0, 1}, all;
    for (int j = ITEMS - 1; j >= 0; j--) own = term(threadIdx.x * ITEMS + j).before(own);
    const GaeTerm<T> later = of_later_threads<THREADS>(own, 1, &all);
    if (!writes) {
        if (!threadIdx.x) g.chunks[blockIdx.x] = all;
        return;
    }
    GaeTerm<T> beyond{0, 1};
    for (unsigned next = blockIdx.x + 1; next < gridDim.x && beyond.carry != 0; next++)
        beyond = beyond.before(g.chunks[next]);
    T advantage = later.apply(beyond.delta);
    for (int j = ITEMS - 1; j >= 0; j--) {
        deltas[padded(threadIdx.x * ITEMS + j)] = advantage =
            term(threadIdx.x * ITEMS + j).apply(advantage);
    }
    __syncthreads();
#pragma unroll
    for (int j = 0; j < ITEMS; j++) {
        const int i = j * THREADS + threadIdx.x;
        if (i < count) g.write(first + i, deltas[padded(i)], steps[j].value, steps[j].counts);
    }
}

}  // namespace rltools_py::cuda
