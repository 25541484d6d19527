#include "python/threads.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>

#include <list>
#include <vector>

#include "core/pool.h"

namespace rltools_py::python {
namespace {

using namespace std::chrono_literals;

unsigned forks = 0;
unsigned long forking_thread = 0;
thread_local size_t locks_held = 0;

void raise_pending_signal() {
    if (parked_at_shutdown(PyErr_CheckSignals)) throw nb::python_error();
}

// Only the forking thread lives on in a child; what the others held is free.
void forget_dead_threads(Lock& lock) {
    if (lock.forks == forks) return;
    if (lock.owner != forking_thread) lock.owner = lock.depth = 0, lock.busy = false;
    lock.long_waiters = 0;
    lock.forks = forks;
}

bool try_acquire(const char* call, const Claim* claims, size_t count, Refusals refusals,
                 bool waited_long) {
    const unsigned long thread = PyThread_get_thread_ident();
    for (size_t i = 0; i < count; i++) {
        Lock& lock = *claims[i].lock;
        forget_dead_threads(lock);
        if (lock.depth && lock.owner != thread) return false;
        if (lock.busy) {
            throw std::invalid_argument(std::string(call) +
                                        ": called from inside another call on the same component, "
                                        "by a callback or a signal handler.");
        }
        if (!lock.refusal.empty() && refusals == Refusals::RAISED)
            throw std::invalid_argument(std::string(call) + " " + lock.refusal);
        // A thread that holds a lock never gives way: the long waiter may be waiting for it.
        if (lock.long_waiters && !waited_long && !locks_held) return false;
    }
    for (size_t i = 0; i < count; i++) {
        Lock& lock = *claims[i].lock;
        lock.owner = thread;
        lock.depth++;
        lock.busy |= !claims[i].borrowed;
    }
    locks_held += count;
    return true;
}

// The threads that have waited long, with what they wait for. The GIL guards it.
struct Waiter {
    unsigned long thread;
    const Claim* claims;
    size_t count;
};
std::list<Waiter>& waiters =
    *new std::list<Waiter>;  // never freed, since daemon threads outlive it

class LongWait {
public:
    LongWait(const Claim* claims, size_t count)
        : own_(waiters.insert(waiters.end(), {PyThread_get_thread_ident(), claims, count})) {
        for (size_t i = 0; i < count; i++) claims[i].lock->long_waiters++;
    }
    ~LongWait() {
        for (size_t i = 0; i < own_->count; i++) {
            if (own_->claims[i].lock->long_waiters) own_->claims[i].lock->long_waiters--;
        }
        waiters.erase(own_);
    }

    // A call takes its locks at once, so only callbacks that call each other's components can do
    // this.
    bool is_deadlocked() const { return waits_for_us(*own_, waiters.size()); }

private:
    bool waits_for_us(const Waiter& waiter, size_t hops) const {
        for (size_t i = 0; hops && i < waiter.count; i++) {
            const Lock& lock = *waiter.claims[i].lock;
            if (!lock.depth || lock.owner == waiter.thread || lock.forks != forks) continue;
            if (lock.owner == own_->thread) return true;
            for (const Waiter& next : waiters) {
                if (next.thread == lock.owner && waits_for_us(next, hops - 1)) return true;
            }
        }
        return false;
    }

    std::list<Waiter>::iterator own_;
};

void pause() {
    {
        LongCall waiting(HUGE_VAL);
        std::this_thread::sleep_for(50us);
    }
    raise_pending_signal();
}

// While a thread traces a function, it may use components only through their traced calls.
size_t tracing_threads = 0;
thread_local bool this_thread_traces = false;

void set_tracing(bool now) {
    tracing_threads = tracing_threads + now - this_thread_traces;
    this_thread_traces = now;
}

// The same locking, as a context manager, for calls that Python composes. It is native so that
// Ctrl-C cannot come between taking the locks and the block that releases them.
class Locks {
public:
    // If some components refuse native calls, `lift` is called with all, once the locks are held.
    // It returns a function that undoes what it did, which is called before they are released.
    Locks(const char* name, const std::vector<Lock*>& owned, const std::vector<Lock*>& borrowed,
          nb::object lift)
        : call_(name), lift_(std::move(lift)) {
        for (Lock* lock : owned) claims_.push_back({lock, false});
        for (Lock* lock : borrowed) claims_.push_back({lock, true});
        for (const Claim& claim : claims_) components_.push_back(nb::find(claim.lock));
    }

    void enter() {
        acquire(call_.c_str(), claims_.data(), claims_.size(), Refusals::IGNORED);
        const auto refuses = [](const Claim& claim) { return !claim.lock->refusal.empty(); };
        try {
            const bool lifts =
                !lift_.is_none() && std::any_of(claims_.begin(), claims_.end(), refuses);
            undo_.push_back(lifts ? call(lift_, components_) : nb::object());
        } catch (...) {
            release(claims_.data(), claims_.size());
            throw;
        }
    }

    void exit() {
        const nb::object undo = std::move(undo_.at(undo_.size() - 1));
        undo_.pop_back();
        try {
            if (undo) call(undo);
        } catch (...) {
            release(claims_.data(), claims_.size());
            throw;
        }
        release(claims_.data(), claims_.size());
    }

private:
    std::string call_;
    nb::object lift_;
    std::vector<nb::object> components_;
    std::vector<Claim> claims_;
    std::vector<nb::object> undo_;  // one for each block that is open
};

}  // namespace

bool is_tracing() {
    return tracing_threads && this_thread_traces;
}

void acquire(const char* call, const Claim* claims, size_t count, Refusals refusals) {
    if (is_tracing()) {
        throw nb::type_error((std::string(call) + " cannot be traced: it would run once, and not "
                                                  "at each call. Call it outside the jit function.")
                                 .c_str());
    }
    for (int attempt = 0; attempt < 8; attempt++) {
        if (try_acquire(call, claims, count, refusals, false)) return;
        pause();
    }
    const LongWait wait(claims, count);
    while (!try_acquire(call, claims, count, refusals, true)) {
        if (locks_held && wait.is_deadlocked()) {
            throw std::invalid_argument(
                std::string(call) +
                ": a callback waits for a component whose own callback, in another "
                "thread, waits for this one.");
        }
        pause();
    }
}

void release(const Claim* claims, size_t count) {
    for (size_t i = 0; i < count; i++) {
        claims[i].lock->depth--;
        if (!claims[i].borrowed) claims[i].lock->busy = false;
    }
    locks_held -= count;
}

void LongCall::take_gil() {
    parked_at_shutdown([this] { PyEval_RestoreThread(thread_); });
    thread_ = nullptr;
}

// Taking the GIL from a busy thread costs milliseconds, so it is not done at every check.
void LongCall::check() {
    const auto now = std::chrono::steady_clock::now();
    if (last_check_ == decltype(now){}) last_check_ = now;
    if (now - last_check_ < 30ms) return;
    const bool released = thread_;
    if (released) take_gil();
    raise_pending_signal();  // if it throws, the GIL stays held
    if (released) thread_ = PyEval_SaveThread();
    last_check_ = std::chrono::steady_clock::now();
}

void init_threads(nb::module_ module) {
    module.def("set_tracing", set_tracing);
    module.def("shared_seconds", pool::shared_seconds);
    pthread_atfork(nullptr, nullptr, [] { forks++, forking_thread = PyThread_get_thread_ident(); });

    module.attr("MAX_THREADS") = pool::MAX_THREADS;
    module.def("set_threads", [](size_t count) { pool::set_threads(count); });
    module.def("threads", [] { return pool::threads(); });

    nb::class_<Lock>(module, "Lock", nb::dynamic_attr(), nb::is_weak_referenceable())
        .def(nb::init<>())
        .def_rw("_refusal", &Lock::refusal);
    nb::class_<Locks>(module, "Locks")
        .def(nb::init<const char*, const std::vector<Lock*>&, const std::vector<Lock*>&,
                      nb::object>(),
             nb::arg("call"), nb::arg("owned"), nb::arg("borrowed"), any("lift") = nb::none())
        .def("__enter__", &Locks::enter)
        .def(
            "__exit__", [](Locks& self, nb::handle, nb::handle, nb::handle) { self.exit(); },
            any("type"), any("error"), any("traceback"));
}

}  // namespace rltools_py::python
