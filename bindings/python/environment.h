#pragma once

#include "drivers/collector.h"
#include "kernels/pool.h"
#include "python/threads.h"

namespace rltools_py::python {

// Native environments, whose errors become exceptions again on this side of the interface.
template <class T>
class NativeWorld final : public Lock, public drivers::World<T> {
public:
    NativeWorld(const EnvironmentType<T>& type, size_t count, size_t step_limit)
        : info(type.info()), count(count), environments(type.create(count, step_limit)) {
        if (!environments) throw std::bad_alloc();
    }
    NativeWorld(const NativeWorld&) = delete;
    ~NativeWorld() { environments->destroy(); }

    void reset(const Observed<T>& observed) override { check(environments->reset(observed)); }
    void step(const T* actions, const Step<T>& step, uint8_t*) override {
        namespace pool = kernels::pool;
        const size_t lanes =
            environments->open_lanes(spreads ? pool::parts_for(count / 16, work()) : 1);
        const char* errors[pool::MAX_THREADS];
        pool::spread(lanes, lanes, [&](size_t lane, size_t, size_t) {
            errors[lane] = environments->step(actions, step, lane, lanes);
        });
        std::for_each_n(errors, lanes, check);
    }

    double work() const { return count * 64 * drivers::MOVE; }

    const EnvironmentInfo info;
    const size_t count;
    Environments<T>* const environments;
    bool spreads = true;  // over threads, which a user's code may not expect

private:
    static void check(const char* error) {
        if (error) throw std::runtime_error(std::string("The environment failed: ") + error);
    }
};

}  // namespace rltools_py::python
