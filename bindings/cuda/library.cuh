// The CUDA library: a GPU's memory, streams and graphs. No exception leaves it, and nothing exits.
#pragma once

#include "cuda/commands.cuh"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>

namespace rltools_py::cuda {

// All work goes to the legacy default stream, which is torch's and CuPy's default too. So their
// work on our views is in order with ours.
class OpenCard final : public Gpu {
    // An upload is staged in a ring of pinned pieces, so that it need not wait for the stream.
    static constexpr size_t PIECES = 8, PIECE = 2 << 20;
    static constexpr size_t WORKSPACE = 32 << 20;   // as NVIDIA advises for cuBLAS on the H100
    static constexpr int64_t KEPT_BYTES = 1 << 30;  // of freed memory, for the next results

public:
    explicit OpenCard(int index) : index_(index) {}

    const char* open() noexcept {
        return attempt([&] {
            cudaFuncAttributes kernel;
            check(cudaFuncGetAttributes(&kernel, run_program));
            check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, index_));
            check(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                                         index_));
            int major;
            check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, index_));
            has_tf32 = major >= 8;
            shared_bytes -= int(kernel.sharedSizeBytes);
            check(cudaFuncSetAttribute(run_program, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                       shared_bytes));

            cudaMemPoolProps pool{};
            pool.allocType = cudaMemAllocationTypePinned;
            pool.location.type = cudaMemLocationTypeDevice, pool.location.id = index_;
            check(cudaMemPoolCreate(&pool_, &pool));

            check(cudaStreamCreateWithFlags(&capturing_, cudaStreamNonBlocking));
            check(cudaEventCreateWithFlags(&joined_, cudaEventDisableTiming));
            for (cudaEvent_t& event : staged_)
                check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
            staging_ = static_cast<char*>(memory(PIECES * PIECE, true));
            faults_ = {static_cast<int*>(memory(sizeof(int), false)),
                       static_cast<int*>(memory(sizeof(int), true))};
            reset_faults();
        });
    }

    const char* allocate(size_t bytes, bool pinned, Address* made) noexcept override {
        return attempt([&] { *made = Address(memory(bytes, pinned)); });
    }

    const char* release(Address given, size_t bytes, bool pinned) noexcept override {
        return attempt([&] {
            if (!pinned) {
                check(cudaFreeAsync(pointer<void>(given), cudaStreamLegacy));
                return count_live_bytes(-int64_t(bytes));
            }
            check(cudaStreamSynchronize(cudaStreamLegacy));
            check(cudaFreeHost(pointer<void>(given)));
        });
    }

    const char* clear(Address given, size_t bytes) noexcept override {
        return attempt(
            [&] { check(cudaMemsetAsync(pointer<void>(given), 0, bytes, cudaStreamLegacy)); });
    }

    const char* upload(Address target, const void* source, size_t bytes) noexcept override {
        return attempt([&] {
            for (size_t done = 0; done < bytes;) {
                if (used_ == PIECE) take_next_piece();
                const size_t count = std::min(bytes - done, PIECE - used_);
                char* staged = staging_ + piece_ * PIECE + used_;
                std::memcpy(staged, static_cast<const char*>(source) + done, count);
                check(cudaMemcpyAsync(pointer<char>(target) + done, staged, count,
                                      cudaMemcpyHostToDevice, cudaStreamLegacy));
                done += count, used_ += count;
            }
        });
    }

    const char* download(void* target, Address source, size_t bytes) noexcept override {
        return attempt([&] {
            check(cudaMemcpyAsync(target, pointer<void>(source), bytes, cudaMemcpyDeviceToHost,
                                  cudaStreamLegacy));
            check(cudaStreamSynchronize(cudaStreamLegacy));
        });
    }

    const char* run(const Command& command, Address stream) noexcept override {
        return attempt([&] { std::visit(Queue{stream_of(stream), faults_, nullptr}, command); });
    }

    // The default stream cannot be captured, but a graph can be launched on it.
    const char* record(const Command* commands, size_t count, Address* made) noexcept override {
        return attempt([&] {
            const auto is_product = [](const Command& each) {
                return std::holds_alternative<Gemm>(each);
            };
            if (!cublas_ && std::any_of(commands, commands + count, is_product)) open_cublas();
            check(cudaStreamBeginCapture(capturing_, cudaStreamCaptureModeThreadLocal));
            const char* error = attempt([&] {
                for (size_t i = 0; i < count; i++)
                    std::visit(Queue{capturing_, faults_, cublas_}, commands[i]);
            });
            cudaGraph_t graph = nullptr;
            cudaGraphExec_t ready = nullptr;
            cudaError_t status = cudaStreamEndCapture(capturing_, &graph);
            if (!error && status == cudaSuccess) status = cudaGraphInstantiate(&ready, graph, 0);
            if (graph) cudaGraphDestroy(graph);
            if (error) throw Error{error};
            check(status);
            *made = Address(ready);
        });
    }

    const char* replay(Address graph) noexcept override {
        return attempt([&] { check(cudaGraphLaunch(cudaGraphExec_t(graph), cudaStreamLegacy)); });
    }

    const char* drop_graph(Address graph) noexcept override {
        return attempt([&] { check(cudaGraphExecDestroy(cudaGraphExec_t(graph))); });
    }

    const char* mark(Address stream, Address* given) noexcept override {
        return attempt([&] {
            auto event = cudaEvent_t(*given);
            if (!event) check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
            *given = Address(event);
            check(cudaEventRecord(event, stream_of(stream)));
        });
    }

    const char* is_done(Address event, bool* done) noexcept override {
        return attempt([&] { *done = has_passed(cudaEvent_t(event)); });
    }

    const char* wait(Address event) noexcept override {
        return attempt([&] {
            check(event ? cudaEventSynchronize(cudaEvent_t(event)) : cudaDeviceSynchronize());
        });
    }

    const char* make_wait(Address stream, Address event) noexcept override {
        return attempt(
            [&] { check(cudaStreamWaitEvent(stream_of(stream), cudaEvent_t(event), 0)); });
    }

    // It names no stream, since another library may have destroyed its own by now.
    const char* join_streams() noexcept override {
        return attempt([&] {
            const auto record = from_driver<int(void*, cudaEvent_t)>("cuCtxRecordEvent");
            if (!record || record(context_, joined_))  // it came with CUDA 12.5
                return check(cudaDeviceSynchronize());
            check(cudaStreamWaitEvent(cudaStreamLegacy, joined_, 0));
        });
    }

    const char* drop_event(Address event) noexcept override {
        return attempt([&] { check(cudaEventDestroy(cudaEvent_t(event))); });
    }

    int fault() const noexcept override { return *static_cast<volatile int*>(faults_.on_host); }

    const char* forget_fault() noexcept override {
        return attempt([&] { reset_faults(); });
    }

private:
    static cudaStream_t stream_of(Address given) {
        return given ? cudaStream_t(given) : cudaStreamLegacy;
    }

    static bool has_passed(cudaEvent_t event) {
        const cudaError_t status = cudaEventQuery(event);
        if (status != cudaErrorNotReady) check(status);
        return status == cudaSuccess;
    }

    template <class Function>
    static Function* from_driver(const char* name) {
        return reinterpret_cast<Function*>(driver_function(name));
    }

    // Runs it on this GPU, and leaves the thread in the context that it had, or in none. Going back
    // by cudaSetDevice would make a context on GPU 0.
    template <class Function>
    const char* attempt(Function function) noexcept {
        static const auto get_context = from_driver<int(void**)>("cuCtxGetCurrent");
        static const auto set_context = from_driver<int(void*)>("cuCtxSetCurrent");
        if (!get_context || !set_context) return "there is no NVIDIA driver";
        void* before = nullptr;
        get_context(&before);
        const char* error = nullptr;
        try {
            if (!context_) {
                check(cudaSetDevice(index_));
                get_context(&context_);
            } else if (before != context_) {
                set_context(context_);
            }
            function();
        } catch (const Error& failure) {
            error = failure.message;
        } catch (...) {
            error = OUT_OF_MEMORY;
        }
        if (before != context_) set_context(before);
        return error;
    }

    // Kernels reach pinned memory by the host's own addresses.
    void* memory(size_t bytes, bool pinned) {
        void* made = nullptr;
        check(pinned ? cudaHostAlloc(&made, bytes, cudaHostAllocMapped | cudaHostAllocPortable)
                     : cudaMallocFromPoolAsync(&made, bytes, pool_, cudaStreamLegacy));
        if (!pinned) count_live_bytes(int64_t(bytes));
        return made;
    }

    // At each wait the pool gives back what it has beyond its threshold, which counts live memory
    // too. So the threshold follows that.
    void count_live_bytes(int64_t change) {
        const int64_t wanted = (live_bytes_ += change) + KEPT_BYTES;
        if (std::abs(wanted - threshold_) < KEPT_BYTES / 4) return;
        auto threshold = uint64_t(threshold_ = wanted);
        check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &threshold));
    }

    void reset_faults() {
        check(cudaDeviceSynchronize());
        *faults_.on_host = 0;
        check(cudaMemsetAsync(faults_.on_device, 0, sizeof(int), cudaStreamLegacy));
        check(
            cudaStreamSynchronize(cudaStreamLegacy));  // since kernels on other streams report too
    }

    void take_next_piece() {
        check(cudaEventRecord(staged_[piece_], cudaStreamLegacy));
        piece_ = (piece_ + 1) % PIECES, used_ = 0;
        if (!has_passed(staged_[piece_])) check(cudaEventSynchronize(staged_[piece_]));
    }

    // With a workspace of ours, cuBLAS allocates nothing inside a graph. Setting the stream would
    // undo that, so it comes first.
    void open_cublas() {
        if (!workspace_) workspace_ = memory(WORKSPACE, false);
        cublasHandle_t handle;
        check(cublasCreate(&handle));
        check(cublasSetStream(handle, capturing_));
        check(cublasSetWorkspace(handle, workspace_, WORKSPACE));
        cublas_ = handle;
    }

    const int index_;
    void* context_ = nullptr;
    cudaMemPool_t pool_ = nullptr;
    int64_t live_bytes_ = 0, threshold_ = 0;
    cudaEvent_t joined_ = nullptr;
    cudaStream_t capturing_ = nullptr;
    cublasHandle_t cublas_ = nullptr;
    void* workspace_ = nullptr;
    Faults faults_{};
    char* staging_ = nullptr;
    cudaEvent_t staged_[PIECES] = {};
    size_t piece_ = 0, used_ = 0;
};

class Library final : public Gpus {
public:
    using Interface = Gpus;

    const char* open(int index, Gpu** gpu) const noexcept override {
        std::unique_ptr<OpenCard> made(new (std::nothrow) OpenCard(index));
        const char* error = made ? made->open() : OUT_OF_MEMORY;
        *gpu = error ? nullptr : made.release();
        return error;
    }
};

}  // namespace rltools_py::cuda
