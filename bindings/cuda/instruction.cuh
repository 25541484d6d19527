// An instruction, as _devices/cuda/instructions.py encodes it, and the threads that run it.
#pragma once

#include "cuda/platform.cuh"

namespace rltools_py::cuda {

enum Space {
    GLOBAL,
    TILE,      // `at` is an offset in shared memory
    ARGUMENT,  // `at` is an index into the launch's table
    PARTIAL,   // a row for each block, to add to
};

// A matrix. One column, or a stride of 0, is broadcast.
struct Slot {
    Address at;
    int64_t step_bytes;
    int row_bytes, width;
    Dtype dtype;
    Space space;
};

// Its slots follow it, and then its attributes, of 8 bytes each.
struct alignas(16) Instruction {
    int bytes, rows, blocks, fault;
    int16_t kind, function, is_double, slots;
    int16_t waits;  // whether the next one needs a barrier first
};
static_assert(sizeof(Slot) == 32 && sizeof(Instruction) == 32);

template <class T>
struct View {
    char* at;
    int row_bytes, width;

    __device__ T* row(int64_t index) const { return reinterpret_cast<T*>(at + index * row_bytes); }
    __device__ T& operator()(int64_t index, int column = 0) const {
        return row(index)[width > 1 ? column : 0];
    }
    __device__ int stride() const { return row_bytes / int(sizeof(T)); }
};

// One run of an instruction by a team of threads: a block, or several.
struct Execution {
    const Instruction* op;
    const Address* arguments;
    Faults faults;
    int first, rows, step;
    unsigned thread, threads;

    __device__ const Slot& slot(int index) const {
        return reinterpret_cast<const Slot*>(op + 1)[index];
    }
    template <class T = int64_t>
    __device__ T attribute(int index) const {
        return reinterpret_cast<const T*>(&slot(op->slots))[index];
    }
    __device__ int size(int index) const { return int(attribute(index)); }
    __device__ void fail() const { faults.report(op->fault); }

    template <class T>
    __device__ View<T> view(int index) const {
        return slot(index).space == TILE ? tile_view<T>(index) : global_view<T>(index);
    }
    template <class T>
    __device__ View<T> tile_view(int index) const {
        const Slot s = slot(index);
        return {dynamic_shared() + s.at, s.row_bytes, s.width};
    }
    template <class T>
    __device__ View<T> global_view(int index) const {
        const Slot s = slot(index);
        const Address base = s.space == ARGUMENT ? arguments[s.at] : s.at;
        const int64_t row = s.space == PARTIAL ? blockIdx.x : first;
        return {in_global_memory(reinterpret_cast<char*>(base)) + step * s.step_bytes +
                    row * s.row_bytes,
                s.row_bytes, s.width};
    }
    // Calls function(view). It is compiled for each kind of memory, whose loads are faster than
    // those that must find out.
    template <class T, class Function>
    __device__ void with_view(int index, Function function) const {
        slot(index).space == TILE ? function(tile_view<T>(index)) : function(global_view<T>(index));
    }

    // Calls function(row, column) once on each. Which thread gets a number depends on the width
    // alone, which _devices/cuda/ordering.py relies on.
    template <class Function>
    __device__ void for_each(int width, Function function) const {
        for (unsigned i = thread; i < unsigned(rows) * width; i += threads) {
            const unsigned row = width == 1 ? i : i / unsigned(width);
            function(int(row), int(i - row * width));
        }
    }

    // Calls done(i, the fold of term(i, k) over k < length) for each i < count. Where there are
    // threads to spare, several lanes share an i. The order depends on the sizes alone.
    template <class T, class Fold, class Term, class Done>
    __device__ void fold_each(int count, int length, T start, Fold fold, Term term,
                              Done done) const {
        int lanes = 1;
        while (lanes < WARP && 4 * lanes <= length && 2 * lanes <= int(threads) / count) lanes *= 2;
        const int each = WARP / lanes, part = thread % WARP / each;
        for (int base = thread / WARP * each; base < count; base += threads / lanes) {
            const int i = base + thread % each;
            T result = start;
#pragma unroll 4
            for (int k = part; k < (i < count ? length : 0); k += lanes)
                result = fold(result, term(i, k));
            for (int reach = each; reach < WARP; reach *= 2)
                result = fold(result, __shfl_xor_sync(ALL_LANES, result, reach));
            if (!part && i < count) done(i, result);
        }
    }

    template <class T, class Term, class Done>
    __device__ void sum_each(int count, int length, Term term, Done done) const {
        fold_each(count, length, T(0), [](T a, T b) { return a + b; }, term, done);
    }
};

// Every thread of the block gets the sum of all their numbers, and in `earlier` that of the threads
// before it.
__device__ inline double block_sum(double own, double* earlier = nullptr) {
    __shared__ double sums[WARPS];
    double before = 0;
    for (int reach = 1; reach < WARP; reach *= 2) {
        const double other = __shfl_xor_sync(ALL_LANES, own, reach);
        own += other, before += threadIdx.x & reach ? other : 0;
    }
    if (threadIdx.x % WARP == 0) sums[threadIdx.x / WARP] = own;
    __syncthreads();
    own = 0;
    for (unsigned warp = 0; warp < WARPS; warp++)
        own += sums[warp], before += warp < threadIdx.x / WARP ? sums[warp] : 0;
    __syncthreads();
    if (earlier) *earlier = before;
    return own;
}

// Leaves the sum over the block in its place among the instruction's blocks.
__device__ inline void leave_sum(const Execution& run, double* sums, double own) {
    own = block_sum(own);
    if (!threadIdx.x) sums[run.thread / THREADS] = own;
}

__device__ inline double sum_of(const double* sums, int count) {
    double own = 0;
    for (int i = threadIdx.x; i < count; i += THREADS) own += sums[i];
    return block_sum(own);
}

// Calls function(zero), whose type has the size of the dtype.
template <class Function>
__device__ void with_size(Dtype dtype, Function function) {
    if (item_bytes(dtype) == 4) return function(uint32_t{});
    if (item_bytes(dtype) == 8) return function(uint64_t{});
    if (item_bytes(dtype) == 2) return function(uint16_t{});
    function(uint8_t{});
}

}  // namespace rltools_py::cuda
