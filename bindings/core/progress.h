// How a long loop gives its caller the chance to stop it.
#pragma once

#include <algorithm>
#include <cstddef>

namespace rltools_py {

// Work is counted in multiply-adds, roughly. A number that is only moved counts as this many.
inline constexpr double MOVE = 16;

class Progress {
public:
    static constexpr double CHECK_EVERY = 1e7;

    // May throw.
    void advance(double work) {
        done_ += work;
        if (done_ < CHECK_EVERY) return;
        done_ = 0;
        check();
    }

    // Calls function(first, count) on runs of rows, each of a short duration.
    template <class Function>
    void in_runs(size_t rows, double work_per_row, Function function) {
        const size_t run = size_t(CHECK_EVERY / (work_per_row + 1)) + 1;
        for (size_t first = 0; first < rows; first += run) {
            if (first) advance(run * work_per_row);
            function(first, std::min(run, rows - first));
        }
    }

protected:
    ~Progress() = default;
    virtual void check() = 0;

private:
    double done_ = 0;
};

// For work on another thread, which nothing stops.
struct Unstoppable final : Progress {
    void check() override {}
};

}  // namespace rltools_py
