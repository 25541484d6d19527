// Locks on components, and long calls that give up the GIL.
#pragma once

#include <vector>

#include "core/progress.h"
#include "python/python.h"

namespace rltools_py::python {

// The GIL guards these fields, so taking a free lock needs no atomic operation.
struct Lock {
    unsigned long owner = 0;
    unsigned depth = 0;
    bool busy = false;          // not even its owner may enter
    unsigned long_waiters = 0;  // threads that go first
    unsigned forks = 0;

    // If this is not empty, native calls on the component raise it as their error. Python sets it
    // while the component's memory is out of date.
    std::string refusal;

    // nanobind takes a base to lie at the start of its object. A first base without a virtual
    // function would be put behind a later one that has some.
    virtual ~Lock() = default;
};

struct Claim {
    Lock* lock;
    // A borrowed component is kept from other threads, but this thread's callbacks may use it.
    bool borrowed = false;
};

// Whether this thread is tracing a function.
bool is_tracing();

enum class Refusals { RAISED, IGNORED };

// Takes all the locks or none, so that their order cannot deadlock. Waiting answers Ctrl-C.
void acquire(const char* call, const Claim* claims, size_t count,
             Refusals refusals = Refusals::RAISED);
void release(const Claim* claims, size_t count);

// Holds one or two components for a scope.
class Guard {
public:
    Guard(const char* call, Lock& lock, Lock* other = nullptr)
        : claims_{{&lock}, {other}}, count_(other ? 2 : 1) {
        acquire(call, claims_, count_);
    }
    Guard(const Guard&) = delete;
    ~Guard() { release(claims_, count_); }

private:
    Claim claims_[2];
    size_t count_;
};

// The same for any number.
class Claimed {
public:
    Claimed(const char* call, const std::vector<Claim>& claims,
            Refusals refusals = Refusals::RAISED)
        : claims_(claims) {
        acquire(call, claims_.data(), claims_.size(), refusals);
    }
    Claimed(const Claimed&) = delete;
    ~Claimed() { release(claims_.data(), claims_.size()); }

private:
    const std::vector<Claim>& claims_;
};

// Releases the GIL for a scope if that much work is worth it, and answers Ctrl-C as it advances.
// Declare it last: nothing that needs the GIL may be destroyed before it.
class LongCall final : public Progress {
public:
    explicit LongCall(double work) {
        if (work > 1e6) thread_ = PyEval_SaveThread();
    }
    LongCall(const LongCall&) = delete;
    ~LongCall() {
        if (thread_) take_gil();
    }

private:
    void take_gil();
    void check() override;

    PyThreadState* thread_ = nullptr;
    std::chrono::steady_clock::time_point last_check_{};
};

}  // namespace rltools_py::python
