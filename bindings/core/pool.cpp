#include "core/pool.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "core/platform.h"

namespace rltools_py::pool {
namespace {

using Clock = std::chrono::steady_clock;

enum State { IDLE, POSTED, RUNNING };

// Waking a sleeping thread takes longer than most jobs, so a worker stays awake for a while.
constexpr std::chrono::microseconds AWAKE{300};

thread_local size_t own_index = 0;

struct Share {
    Job job;
    void* context;
    size_t index, first, end;
    double seconds;

    void run() {
        const auto start = Clock::now();
        job(context, index, first, end);
        seconds = std::chrono::duration<double>(Clock::now() - start).count();
    }
};

struct alignas(64) PoolThread {
    std::atomic<State> state{IDLE};
    std::atomic<bool> asleep{false};
    Share part;
    pthread_t thread;
    std::mutex mutex;
    std::condition_variable woken;

    bool change(State from, State to) { return state.compare_exchange_strong(from, to); }

    void post(const Share& next) {
        part = next;
        state = POSTED;
        if (!asleep || !asleep.exchange(false)) return;
        keep_off_this_core(thread);
        const std::lock_guard lock(mutex);
        woken.notify_one();
    }

    void wait_for_a_job() {
        const auto start = Clock::now();
        for (size_t turn = 1; state != POSTED; turn++) {
            if (turn % 4096) continue;
            std::this_thread::yield();
            if (Clock::now() - start < AWAKE) continue;
            std::unique_lock lock(mutex);
            asleep = true;
            if (state != POSTED) woken.wait(lock);
            asleep = false;
            return;
        }
    }

    void serve(size_t index) {
        own_index = index;
        while (true) {
            wait_for_a_job();
            if (!change(POSTED, RUNNING)) continue;
            part.run();
            state = IDLE;
        }
    }
};

std::atomic<size_t> wanted{1};
std::atomic<bool> busy{false};
// Never freed, so that none is destroyed under its thread when the process ends.
PoolThread* workers[MAX_THREADS] = {};
// Each thread's speed, as a multiple of the mean, less 1.
double leads[MAX_THREADS] = {};
std::atomic<double> seconds_shared{0};

void forget_the_parents_threads() {
    std::fill_n(workers, MAX_THREADS, nullptr);
    busy = false;
}

// Null if no thread can be had.
PoolThread* worker_for(size_t part) noexcept try {
    if (workers[part]) return workers[part];
    auto worker = std::make_unique<PoolThread>();
    std::thread thread(&PoolThread::serve, worker.get(), part);
    keep_off_this_core(worker->thread = thread.native_handle());
    thread.detach();
    return workers[part] = worker.release();
} catch (...) {
    return nullptr;
}

void cut(Share* parts, size_t count, size_t units) {
    double total = 0, before = 0;
    for (size_t i = 0; i < count; i++) total += 1 + leads[i];
    for (size_t i = 0, first = 0; i < count; first = parts[i++].end) {
        before += 1 + leads[i];
        parts[i].first = first;
        parts[i].end =
            std::clamp(size_t(units * before / total + 0.5), first + 1, units - (count - 1 - i));
    }
}

void learn_speeds(const Share* parts, size_t count) {
    const auto speed = [&](size_t i) { return (parts[i].end - parts[i].first) / parts[i].seconds; };
    double mean = 0;
    for (size_t i = 0; i < count; i++) {
        // A short part, or one of few units, says little.
        if (parts[i].seconds < 5e-5 || parts[i].end - parts[i].first < 4) return;
        mean += speed(i) / count;
    }
    for (size_t i = 0; i < count; i++)
        leads[i] += (std::clamp(speed(i) / mean - 1, -0.4, 0.4) - leads[i]) / 3;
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

size_t thread_index() noexcept {
    return own_index;
}

double shared_seconds() noexcept {
    return seconds_shared;
}

void run(size_t count, size_t units, Job job, void* context) noexcept {
    if (busy || busy.exchange(true)) return job(context, 0, 0, units);
    const auto start = Clock::now();
    Share parts[MAX_THREADS];
    for (size_t i = 0; i < count; i++) parts[i] = {job, context, i, 0, 0, 0};
    cut(parts, count, units);
    for (size_t i = 1; i < count; i++) {
        if (PoolThread* worker = worker_for(i)) worker->post(parts[i]);
    }
    parts[0].run();
    // A part that has not been started is taken back, so too few cores cost little.
    for (size_t i = 1; i < count; i++) {
        if (!workers[i] || workers[i]->change(POSTED, IDLE))
            job(context, i, parts[i].first, parts[i].end);
    }
    for (size_t i = 1; i < count; i++) {
        for (size_t turn = 1; workers[i] && workers[i]->state != IDLE; turn++) {
            if (turn % 4096 == 0) std::this_thread::yield();
        }
        if (workers[i]) parts[i] = workers[i]->part;
    }
    learn_speeds(parts, count);
    seconds_shared = seconds_shared + std::chrono::duration<double>(Clock::now() - start).count();
    busy = false;
}

}  // namespace rltools_py::pool
