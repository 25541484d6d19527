#pragma once

#include "drivers/collector.h"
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
        check(environments->step(actions, step));
    }

    double work() const { return count * 64 * drivers::MOVE; }

    const EnvironmentInfo info;
    const size_t count;
    Environments<T>* const environments;

private:
    static void check(const char* error) {
        if (error) throw std::runtime_error(std::string("The environment failed: ") + error);
    }
};

}  // namespace rltools_py::python
