// Stands in for the CUDA runtime, as far as we use it. It refuses what NVIDIA's documents forbid.
// By default a card has two multiprocessors, so that small problems have more tiles than blocks.
#pragma once

#include "contexts.h"

// The standard library has an attribute of this name, and has been read by now.
#define __noinline__ __attribute__((noinline))

enum cudaError_t {
    cudaSuccess,
    cudaErrorInvalidValue,
    cudaErrorMemoryAllocation,
    cudaErrorNotReady,
    cudaErrorStreamCaptureUnsupported
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum cudaDeviceAttr {
    cudaDevAttrMultiProcessorCount,
    cudaDevAttrMaxSharedMemoryPerBlockOptin,
    cudaDevAttrComputeCapabilityMajor
};
enum {
    cudaStreamNonBlocking = 1,
    cudaEventDisableTiming,
    cudaHostAllocMapped = 4,
    cudaHostAllocPortable = 8,
    cudaFuncAttributeMaxDynamicSharedMemorySize,
    cudaStreamCaptureModeThreadLocal,
    cudaMemAllocationTypePinned,
    cudaMemLocationTypeDevice,
    cudaMemPoolAttrReleaseThreshold
};

using cudaStream_t = emulator::Stream*;
using cudaEvent_t = emulator::Event*;
using cudaGraph_t = std::vector<emulator::Work>*;
using cudaGraphExec_t = std::shared_ptr<std::vector<emulator::Work>>*;
using cudaMemPool_t = emulator::Card*;
#define cudaStreamLegacy (&emulator::streams[0])

struct cudaFuncAttributes {
    size_t sharedSizeBytes;
};
struct cudaMemPoolProps {
    int allocType;
    struct {
        int type, id;
    } location;
};
struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
};

namespace emulator {

inline bool is_capturing() {
    return std::any_of(streams.begin(), streams.end(),
                       [](const Stream& each) { return bool(each.capture); });
}
inline Event all_of(cudaStream_t stream) {
    return {stream, stream->queued};
}
// What cannot be done while this thread captures a graph.
template <class Function>
cudaError_t outside_a_capture(Function function) {
    disturb_other_captures();
    if (is_capturing()) return cudaErrorStreamCaptureUnsupported;
    return function(), cudaSuccess;
}

}  // namespace emulator

inline const char* cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorStreamCaptureUnsupported
               ? "operation not permitted when stream is capturing"
               : "invalid argument";
}
inline cudaError_t cudaGetLastError() {
    return cudaSuccess;
}

inline cudaError_t cudaGetDevice(int* device) {
    return *device = emulator::current ? emulator::current->index : 0, cudaSuccess;
}
// Since CUDA 12, it makes a context.
inline cudaError_t cudaSetDevice(int index) {
    return emulator::current = &emulator::card(index), cudaSuccess;
}
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int index) {
    const emulator::Card& card = emulator::card(index);
    const int64_t values[] = {card.multiprocessors, card.shared_bytes, card.major};
    return *value = int(values[which]), cudaSuccess;
}
template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel*) {
    return *attributes = {64}, cudaSuccess;
}
template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, int, int bytes) {
    emulator::Card& card = emulator::current_card();
    if (bytes > card.shared_bytes) return cudaErrorInvalidValue;
    return card.shared_limits[reinterpret_cast<const void*>(kernel)] = bytes, cudaSuccess;
}

inline cudaError_t cudaMemPoolCreate(cudaMemPool_t* made, const cudaMemPoolProps* given) {
    return *made = &emulator::card(given->location.id), cudaSuccess;
}
inline cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, int, void* threshold) {
    return pool->release_threshold = *static_cast<uint64_t*>(threshold), cudaSuccess;
}
inline cudaError_t cudaMallocFromPoolAsync(void** made, size_t bytes, cudaMemPool_t pool,
                                           cudaStream_t) {
    using namespace emulator;
    if (int64_t(bytes) > controls.memory_limit - controls.bytes_held)
        return cudaErrorMemoryAllocation;
    return outside_a_capture([&] {
        controls.bytes_held += bytes, pool->bytes_held += bytes;
        pool->bytes_reserved = std::max(pool->bytes_reserved, pool->bytes_held);
        *made = allocate(bytes, false);
    });
}
inline cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
    using namespace emulator;
    if (!is_on_device(memory, 1)) fail("cudaFreeAsync got memory that is not the device's");
    const size_t bytes = allocation_of(memory, 1)->bytes;
    controls.bytes_held -= bytes, current_card().bytes_held -= bytes;
    return enqueue(*stream, [=] { release(memory); }), cudaSuccess;
}
inline cudaError_t cudaHostAlloc(void** made, size_t bytes, unsigned) {
    return emulator::outside_a_capture([&] { *made = emulator::allocate(bytes, true); });
}
inline cudaError_t cudaFreeHost(void* memory) {
    return emulator::outside_a_capture([&] { emulator::release(memory); });
}

inline cudaError_t cudaMemsetAsync(void* memory, int byte, size_t bytes, cudaStream_t stream) {
    if (bytes && !emulator::is_on_device(memory, bytes)) return cudaErrorInvalidValue;
    return emulator::enqueue(*stream, [=] { std::memset(memory, byte, bytes); }), cudaSuccess;
}
// A copy from memory that is not pinned may wait for the stream, and so is refused.
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                                   cudaStream_t stream) {
    using namespace emulator;
    if (!bytes) return cudaSuccess;
    const bool sends = kind == cudaMemcpyHostToDevice;
    if (!is_on_device(sends ? to : from, bytes) || (sends && !allocation_of(from, bytes)))
        return cudaErrorInvalidValue;
    (sends ? controls.bytes_sent : controls.bytes_fetched) += bytes;
    enqueue(*stream, [=] { std::memcpy(to, from, bytes); });
    if (!sends && !allocation_of(to, bytes)) finish(all_of(stream));  // as for any pageable target
    return cudaSuccess;
}

inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* made, unsigned) {
    return *made = &emulator::streams.emplace_back(), cudaSuccess;
}
inline cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return emulator::outside_a_capture(
        [&] { emulator::wait_for(emulator::all_of(stream)), emulator::trim_pools(); });
}
inline cudaError_t cudaDeviceSynchronize() {
    return emulator::outside_a_capture([&] {
        for (emulator::Stream& each : emulator::streams) emulator::finish(emulator::all_of(&each));
        emulator::controls.waits++, emulator::trim_pools();
    });
}

inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* made, unsigned) {
    return *made = new emulator::Event, cudaSuccess;
}
inline cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return emulator::disturb_other_captures(), delete event, cudaSuccess;
}
inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    if (stream == cudaStreamLegacy) emulator::disturb_other_captures();
    return *event = emulator::all_of(stream), cudaSuccess;
}
inline cudaError_t cudaEventQuery(cudaEvent_t event) {
    emulator::disturb_other_captures();
    return event->has_passed() ? cudaSuccess : cudaErrorNotReady;
}
inline cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    return emulator::outside_a_capture([&] { emulator::wait_for(*event); });
}
inline cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    if (!emulator::controls.skips_waits)
        emulator::enqueue(*stream, [then = *event] { emulator::finish(then); });
    return cudaSuccess;
}

inline cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int) {
    if (stream == cudaStreamLegacy || stream->capture) return cudaErrorStreamCaptureUnsupported;
    return stream->capture = std::make_unique<std::vector<emulator::Work>>(), cudaSuccess;
}
inline cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
    *graph = stream->capture.release();
    return *graph ? cudaSuccess : cudaErrorInvalidValue;
}
inline cudaError_t cudaGraphInstantiate(cudaGraphExec_t* made, cudaGraph_t graph,
                                        unsigned long long) {
    return *made = new std::shared_ptr(std::make_shared<std::vector<emulator::Work>>(*graph)),
           cudaSuccess;
}
inline cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    return delete graph, cudaSuccess;
}
inline cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
    return emulator::disturb_other_captures(), delete graph, cudaSuccess;
}
inline cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
    emulator::controls.graph_launches++;
    emulator::enqueue(*stream, [all = *graph] {
        for (const emulator::Work& work : *all) work();
    });
    return cudaSuccess;
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* given, void (*kernel)(Parameters...),
                               Arguments... arguments) {
    using namespace emulator;
    const cudaLaunchConfig_t c = *given;
    const size_t limit = std::max<size_t>(
        current_card().shared_limits[reinterpret_cast<const void*>(kernel)], 48 << 10);
    if (!c.gridDim.x || !c.blockDim.x || c.blockDim.x > MOST_THREADS || c.blockDim.x % 32 ||
        c.dynamicSmemBytes > limit)
        return cudaErrorInvalidValue;
    enqueue(*c.stream, [=, major = current_card().major] {
        has_mma = major >= 8;
        run_grid(c.gridDim, c.blockDim, c.dynamicSmemBytes, [&] { kernel(arguments...); });
    });
    return cudaSuccess;
}

// Another library's stream, for the tests.
extern "C" __attribute__((visibility("default"), used)) inline cudaStream_t emulator_new_stream() {
    return &emulator::streams.emplace_back();
}
