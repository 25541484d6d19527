// A GPU's memory and streams. Work is put off until something waits for it, or with `eager` is done
// at once, so that a missing wait gives a wrong result in one of the two. The host cannot touch the
// device's memory, and nothing can touch what lies past an allocation's end, or has been freed.
#pragma once

#include <signal.h>
#include <sys/mman.h>

#include <deque>
#include <map>
#include <memory>

#include "threads.h"

namespace emulator {

using Work = std::function<void()>;

struct Stream {
    std::deque<Work> queue;
    size_t queued = 0, done = 0;
    std::unique_ptr<std::vector<Work>> capture;
};

// The work that a stream had when it was recorded.
struct Event {
    Stream* stream = nullptr;
    size_t queued = 0;

    bool has_passed() const { return !stream || stream->done >= queued; }
};

struct Allocation {
    char* pages;
    size_t page_bytes, bytes;
    bool is_pinned;
};

inline constexpr size_t PAGE = 4096, GUARD = 64 << 10;
inline constexpr size_t MOST_FILLED = 8 << 20;  // with NaN, of a new allocation
inline std::map<const char*, Allocation> allocations;
inline std::deque<Stream> streams(1);  // the first is the default one

// It ends within 16 bytes of its guard.
inline char* allocate(size_t bytes, bool is_pinned) {
    const size_t room = (bytes + 15) / 16 * 16, page_bytes = (room + PAGE - 1) / PAGE * PAGE;
    char* pages = static_cast<char*>(
        mmap(nullptr, page_bytes + GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0));
    if (pages == MAP_FAILED) fail("the host is out of memory");
    mprotect(pages, page_bytes, PROT_READ | PROT_WRITE);
    std::memset(pages, 0xff, std::min(page_bytes, MOST_FILLED));
    if (!is_pinned) mprotect(pages, page_bytes, PROT_NONE);
    return const_cast<char*>(
        allocations
            .emplace(pages + page_bytes - room, Allocation{pages, page_bytes, bytes, is_pinned})
            .first->first);
}

// Its addresses stay taken, so that a later use is caught.
inline void release(const void* memory) {
    const auto found = allocations.find(static_cast<const char*>(memory));
    if (found == allocations.end()) fail("memory was freed that is not allocated");
    mmap(found->second.pages, found->second.page_bytes, PROT_NONE,
         MAP_PRIVATE | MAP_ANON | MAP_FIXED, -1, 0);
    allocations.erase(found);
}

// Null unless all those bytes lie in one.
inline const Allocation* allocation_of(const void* memory, size_t bytes) {
    const char* first = static_cast<const char*>(memory);
    auto found = allocations.upper_bound(first);
    if (found == allocations.begin()) return nullptr;
    --found;
    return first + bytes <= found->first + found->second.bytes ? &found->second : nullptr;
}

inline bool is_on_device(const void* memory, size_t bytes) {
    const Allocation* found = allocation_of(memory, bytes);
    return found && !found->is_pinned;
}

// While the device works, its memory opens where it is touched. Anything else is an error.
class Working {
public:
    Working() {
        if (depth++) return;
        struct sigaction action{};
        action.sa_flags = SA_SIGINFO;
        action.sa_sigaction = [](int, siginfo_t* fault, void*) {
            const Allocation* found = allocation_of(fault->si_addr, 1);
            if (!found) fail("an access is out of range");
            mprotect(found->pages, found->page_bytes, PROT_READ | PROT_WRITE);
            opened.push_back(*found);
        };
        opened.reserve(allocations.size());
        sigaction(SIGSEGV, &action, &before);
    }
    ~Working() {
        if (--depth) return;
        for (const Allocation& each : opened) mprotect(each.pages, each.page_bytes, PROT_NONE);
        opened.clear();
        sigaction(SIGSEGV, &before, nullptr);
    }

private:
    static inline int depth = 0;
    static inline std::vector<Allocation> opened;
    static inline struct sigaction before;
};

inline void finish(const Event& event) {
    const Working working;
    while (!event.has_passed()) {
        const Work work = std::move(event.stream->queue.front());
        event.stream->queue.pop_front();
        work();
        event.stream->done++;
    }
}

// The host's wait.
inline void wait_for(const Event& event) {
    controls.waits++;
    if (!controls.skips_waits) finish(event);
}

// For a call that must not be made while another library captures a graph, as torch does it.
inline void disturb_other_captures() {
    controls.captures_broken += controls.other_library_captures;
}

inline void enqueue(Stream& stream, Work work) {
    if (&stream == &streams[0]) disturb_other_captures();
    if (stream.capture) return stream.capture->push_back(std::move(work));
    stream.queue.push_back(std::move(work));
    stream.queued++;
    if (controls.eager) finish({&stream, stream.queued});
}

inline void run_grid(dim3 blocks, dim3 threads, size_t bytes, const Work& body) {
    constexpr size_t MOST_SHARED = 256 << 10;
    static char* const end = allocate(MOST_SHARED, true) + MOST_SHARED;
    shared = end - (bytes + 15) / 16 * 16, shared_end = end;
    gridDim = blocks, blockDim = threads, kernel = &body;
    controls.launches++;
    for (unsigned i = 0; i < blocks.x; i++) {
        blockIdx.x = controls.backwards ? blocks.x - 1 - i : i;
        std::memset(shared, 0xff, end - shared);
        run_block();
    }
}

}  // namespace emulator
