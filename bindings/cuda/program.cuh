// The kernel that runs instructions: see Launch. On tiles in shared memory, a forward pass, a loss
// and its backward pass are one launch, and so are all steps of a rollout.
#pragma once

#include "cuda/environments.cuh"
#include "cuda/indexing.cuh"
#include "cuda/layers.cuh"
#include "cuda/normalizer.cuh"
#include "cuda/optimizers.cuh"
#include "cuda/random.cuh"
#include "cuda/replay.cuh"

namespace rltools_py::cuda {

#define RLTOOLS_PY_NAME(name) name##_kind,
enum { RLTOOLS_PY_INSTRUCTIONS(RLTOOLS_PY_NAME) };
#undef RLTOOLS_PY_NAME

template <class T>
__device__ __forceinline__ void execute(const Execution& run) {
#define RLTOOLS_PY_CASE(name) \
    case name##_kind:         \
        return instructions::name<T>(run);
    switch (run.op->kind) { RLTOOLS_PY_INSTRUCTIONS(RLTOOLS_PY_CASE) }
#undef RLTOOLS_PY_CASE
}

// Apart, so that it takes no registers from float32.
__device__ __noinline__ inline void execute_on_doubles(const Execution run) {
    execute<double>(run);
}

// The code goes behind the tile, since reading it from device memory would stall each instruction.
__device__ inline const char* stage_code(const Launch& launch) {
    if (!launch.stages_code) return reinterpret_cast<const char*>(launch.code);
    float4* to = reinterpret_cast<float4*>(dynamic_shared() + launch.tile_bytes);
    for (int i = threadIdx.x; i < launch.code_bytes / int(sizeof(float4)); i += THREADS)
        to[i] = reinterpret_cast<const float4*>(launch.code)[i];
    __syncthreads();
    return reinterpret_cast<const char*>(to);
}

// True in the one block that gets here last, which then sees what all the others wrote.
__device__ inline bool is_last_block(Address finished) {
    unsigned* count = in_global_memory(reinterpret_cast<unsigned*>(finished));
    __threadfence();
    __syncthreads();
    const bool is_last = !threadIdx.x && atomicAdd(count, 1u) == gridDim.x - 1;
    if (is_last) *count = 0, __threadfence();
    return block_sum(is_last) > 0;
}

__device__ inline const Instruction* at(const char* code) {
    return reinterpret_cast<const Instruction*>(code);
}

__global__ void __launch_bounds__(THREADS, 2)
    run_program(const __grid_constant__ Launch launch, const Faults faults) {
    const char *code = stage_code(launch), *end = code + launch.code_bytes;
    const char* tail = launch.tail_bytes ? end - launch.tail_bytes : nullptr;
    Execution run{
        nullptr, reinterpret_cast<const Address*>(launch.arguments), faults, 0, 0, 0, threadIdx.x,
        THREADS};
    int tile = 0, tiles = 1;
    if (launch.rows) {
        tile = blockIdx.x, tiles = (launch.rows + launch.tile_rows - 1) / launch.tile_rows;
    } else if (gridDim.x > 1) {
        int block = blockIdx.x;
        for (; block >= at(code)->blocks; code += at(code)->bytes) block -= at(code)->blocks;
        end = code + at(code)->bytes;
        run.thread += block * THREADS, run.threads *= at(code)->blocks;
    }
    while (tile < tiles) {
        run.first = tile * launch.tile_rows;
        for (run.step = launch.first_step; run.step < launch.first_step + launch.steps;
             run.step++) {
            for (const char* next = code; next != end; next += at(next)->bytes) {
                run.op = at(next);
                run.rows =
                    launch.rows ? min(launch.tile_rows, launch.rows - run.first) : run.op->rows;
                run.op->is_double ? execute_on_doubles(run) : execute<float>(run);
                if (run.op->waits) __syncthreads();
            }
        }
        if (tail && is_last_block(launch.finished)) {
            code = tail, end = tail + launch.tail_bytes, tail = nullptr;
            run.thread = threadIdx.x, run.threads = THREADS;
        } else {
            tile += gridDim.x;
        }
    }
}

inline constexpr int QUADROTORS = 64;  // in a block

// The instruction `step` for them. In the kernel above, its stack would slow every program.
__global__ void __launch_bounds__(QUADROTORS)
    step_quadrotors(const __grid_constant__ Launch launch, const Faults faults) {
    const Execution run{at(reinterpret_cast<const char*>(launch.code)),
                        reinterpret_cast<const Address*>(launch.arguments),
                        faults,
                        0,
                        launch.rows,
                        launch.first_step,
                        blockIdx.x * QUADROTORS + threadIdx.x,
                        gridDim.x * QUADROTORS};
    run.for_each(1, [&](int r, int) {
        run.op->is_double ? instructions::step_one<components::Quadrotor<double>>(run, r)
                          : instructions::step_one<components::Quadrotor<float>>(run, r);
    });
}

}  // namespace rltools_py::cuda
