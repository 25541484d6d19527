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
    void step(const Lane& lane, const T* actions, const Step<T>& step, uint8_t*) override {
        if (lane.count < count) return check(environments->step(lane, actions, step));
        const size_t lanes = open_lanes(work());
        const char* errors[kernels::pool::MAX_THREADS];
        std::fill_n(errors, lanes, nullptr);
        kernels::pool::spread(
            lanes, Lane::tiles(count), [&](size_t index, size_t first, size_t end) {
                errors[index] =
                    environments->step(Lane::of(count, index, first, end), actions, step);
            });
        std::for_each_n(errors, lanes, check);
    }

    // Readies as many lanes as that much work is worth; returns their number.
    size_t open_lanes(double work) {
        return spreads
                   ? environments->open_lanes(kernels::pool::parts_for(Lane::tiles(count), work))
                   : 1;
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
