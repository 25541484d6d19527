// What the extension and the CUDA library, which is compiled later, know of each other.
#pragma once

#include <array>
#include <variant>

#include "core/dtype.h"
#include "rl/kernels/recurrences.h"

// X(the name of a kind of instruction). The function of that name says what it takes.
// clang-format off
#define RLTOOLS_PY_INSTRUCTIONS(X) \
    X(map) X(copy) X(store) X(cast) X(check) X(pick) X(select) X(scatter) X(reduce) X(argmax) \
    X(choose) X(cumsum) X(argsort) X(uniform) X(column_sums) X(add_up) X(matmul) X(take) X(put) \
    X(locate) X(write_cells) X(put_sorted) X(activate) X(activation_gradient) X(dense) \
    X(dense_inputs) X(dense_weights) X(bias) X(dropout) X(layer_norm) X(cell) X(draw) \
    X(draw_normal) X(keys) X(shuffle) X(squares) X(update) X(blend) X(statistics) X(merge) \
    X(place_rows) X(move_rows) X(count_rows) X(pick_windows) X(pick_rows) X(step) \
    X(log_episodes)
// clang-format on

namespace rltools_py::cuda {

// Of device memory or pinned memory, or a handle.
using Address = uintptr_t;

inline constexpr int THREADS = 256;

// One launch of the kernel that runs instructions.
struct Launch {
    Address code;
    int code_bytes;
    Address arguments;  // a table of addresses
    int blocks;
    // With rows, each block takes tiles of them through all instructions, and through all steps.
    // With none, each instruction has its own rows and blocks; if there is one block, it runs them
    // all.
    int rows, tile_rows, tile_bytes, first_step, steps;
    bool stages_code;  // behind the tile, in shared memory
    // The end of the code, which the last block to finish runs alone. `finished` counts the blocks.
    int tail_bytes;
    Address finished;
    bool steps_quadrotors;  // its one instruction does, which has a kernel of its own
};

// c = a b, or with `adds` c += a b, by cuBLAS. All are row by row, and strides are in numbers. The
// `count` matrices of a batch lie one after another.
struct Gemm {
    Dtype dtype;
    bool tf32, transposes_a, transposes_b, adds;
    int count, rows, columns, depth;
    Address a;
    int a_stride;
    Address b;
    int b_stride;
    Address c;
    int c_stride;
};

inline constexpr int MOST_AXES = 8;
using Axes = std::array<int64_t, MOST_AXES>;

struct Strided {
    Address at;
    char kind;  // as NumPy has it: f, i, u or b. V is bfloat16
    int item_bytes;
    Axes strides;  // in bytes
};

// Copies an array. `rows`, if there are any, says where each index of the first axis comes from.
struct Conversion {
    Strided source, target;
    int axes;
    Axes shape;
    Address rows;
    int fault;  // if a bool would be made of another number than 0 or 1
};

// The arguments of rl::Gae. Those that are absent are 0.
struct Advantages {
    Dtype dtype;
    rl::Layout layout;
    size_t rows, steps;
    Address rewards, values, flags, more_flags, final_values, mask, offsets, advantages, returns;
    Address chunks;  // scratch, of two numbers for every CHUNK steps
    double gamma, lambda;
    int fault;  // for offsets that are wrong, or a truncated step with no final value
    Address gamma_at, lambda_at;  // float64 on the GPU, which then stand for the two above
};
inline constexpr int CHUNK = THREADS * 8;

using Command = std::variant<Launch, Gemm, Conversion, Advantages>;

inline constexpr char OUT_OF_MEMORY[] = "out of memory";

// A GPU. Work goes to its default stream unless another is given, and only `download` and `wait`
// wait for it. Each method returns null, or what went wrong.
class Gpu {
public:
    int multiprocessors = 0, shared_bytes = 0;
    bool has_tf32 = false;

    virtual const char* allocate(size_t bytes, bool pinned, Address* made) noexcept = 0;
    virtual const char* release(Address memory, size_t bytes, bool pinned) noexcept = 0;
    virtual const char* clear(Address memory, size_t bytes) noexcept = 0;
    // The source may change as soon as it returns.
    virtual const char* upload(Address target, const void* source, size_t bytes) noexcept = 0;
    virtual const char* download(void* target, Address source, size_t bytes) noexcept = 0;

    virtual const char* run(const Command& command, Address stream) noexcept = 0;
    virtual const char* record(const Command* commands, size_t count, Address* graph) noexcept = 0;
    virtual const char* replay(Address graph) noexcept = 0;
    virtual const char* drop_graph(Address graph) noexcept = 0;

    // Makes an event if `*event` is 0. It then stands for the work that the stream has so far.
    virtual const char* mark(Address stream, Address* event) noexcept = 0;
    virtual const char* is_done(Address event, bool* done) noexcept = 0;
    // For an event, or with 0 for all work on the GPU.
    virtual const char* wait(Address event) noexcept = 0;
    virtual const char* make_wait(Address stream, Address event) noexcept = 0;
    // Later work on the default stream waits for what all other streams have so far.
    virtual const char* join_streams() noexcept = 0;
    virtual const char* drop_event(Address event) noexcept = 0;

    // The first that a kernel has reported so far, or 0. While there is one, no component changes.
    virtual int fault() const noexcept = 0;
    virtual const char* forget_fault() noexcept = 0;

protected:
    ~Gpu() = default;
};

class Gpus {
public:
    // It stays open until the process ends.
    virtual const char* open(int index, Gpu** gpu) const noexcept = 0;

protected:
    ~Gpus() = default;
};

}  // namespace rltools_py::cuda
