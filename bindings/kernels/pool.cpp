#include "kernels/pool.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

namespace rltools_py::kernels::pool {
namespace {

enum State { IDLE, POSTED, RUNNING };

// Waking a sleeping thread takes longer than most jobs, so a worker stays awake for a while.
constexpr std::chrono::microseconds AWAKE{300};

struct alignas(64) Worker {
    std::atomic<State> state{IDLE};
    std::atomic<bool> asleep{false};
    void (*job)(void*, size_t) = nullptr;
    void* context = nullptr;
    std::mutex mutex;
    std::condition_variable woken;

    bool change(State from, State to) { return state.compare_exchange_strong(from, to); }

    void post(void (*function)(void*, size_t), void* argument) {
        job = function, context = argument;
        state = POSTED;
        if (!asleep) return;
        const std::lock_guard lock(mutex);
        woken.notify_one();
    }

    void wait_for_a_job() {
        const auto start = std::chrono::steady_clock::now();
        for (size_t turn = 1; state != POSTED; turn++) {
            if (turn % 4096) continue;
            std::this_thread::yield();
            if (std::chrono::steady_clock::now() - start < AWAKE) continue;
            std::unique_lock lock(mutex);
            asleep = true;
            if (state != POSTED) woken.wait(lock);
            asleep = false;
            return;
        }
    }

    void serve(size_t part) {
        while (true) {
            wait_for_a_job();
            if (!change(POSTED, RUNNING)) continue;
            job(context, part);
            state = IDLE;
        }
    }
};

std::atomic<size_t> wanted{1};
std::atomic<bool> busy{false};
// Never freed, so that none is destroyed under its thread when the process ends.
Worker* workers[MAX_THREADS] = {};

void forget_the_parents_threads() {
    std::fill_n(workers, MAX_THREADS, nullptr);
    busy = false;
}

// Null if no thread can be had.
Worker* worker_for(size_t part) noexcept try {
    if (workers[part]) return workers[part];
    auto worker = std::make_unique<Worker>();
    std::thread(&Worker::serve, worker.get(), part).detach();
    return workers[part] = worker.release();
} catch (...) {
    return nullptr;
}

}  // namespace

void set_threads(size_t count) noexcept {
    [[maybe_unused]] static int once = pthread_atfork(nullptr, nullptr, forget_the_parents_threads);
    wanted = std::clamp<size_t>(count, 1, MAX_THREADS);
}

size_t threads() noexcept {
    return wanted;
}

size_t free_threads() noexcept {
    return busy ? 1 : threads();
}

void run(size_t parts, void (*job)(void*, size_t), void* context) noexcept {
    if (busy || busy.exchange(true)) {
        for (size_t part = 0; part < parts; part++) job(context, part);
        return;
    }
    for (size_t part = 1; part < parts; part++) {
        if (Worker* worker = worker_for(part)) worker->post(job, context);
    }
    job(context, 0);
    // A part that has not been started is taken back, so too few cores cost little.
    for (size_t part = 1; part < parts; part++) {
        if (!workers[part] || workers[part]->change(POSTED, IDLE)) job(context, part);
    }
    for (size_t part = 1; part < parts; part++) {
        for (size_t turn = 1; workers[part] && workers[part]->state != IDLE; turn++) {
            if (turn % 4096 == 0) std::this_thread::yield();
        }
    }
    busy = false;
}

}  // namespace rltools_py::kernels::pool
