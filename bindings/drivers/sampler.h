// Draws the first rows of windows, uniformly or by priority. A single row is a window of length 1.
#pragma once

#include <vector>

#include "drivers/progress.h"
#include "drivers/rings.h"
#include "kernels/random.h"

namespace rltools_py::drivers {

class Sampler {
public:
    // With a `horizon`, a row counts only once that many rows, or its episode's end, are stored.
    Sampler(const Rings& rings, size_t length, size_t horizon, bool prioritized);

    // False if there is no window at all.
    bool draw(int64_t* rows, size_t count, kernels::Random& random, Progress& progress) const;

    // Importance weights, the largest being 1.
    template <class T>
    void weigh(const int64_t* rows, size_t count, double beta, T* weights) const;

private:
    struct Span {
        size_t oldest_slot, starts;  // a window may start in the oldest `starts` rows of the ring
        size_t starts_before;        // in the rings before it
    };

    void propose(int64_t* rows, size_t count, kernels::Random& random) const;
    bool is_window(size_t row) const;
    bool draw_from_list(int64_t* rows, size_t count, kernels::Random& random,
                        Progress& progress) const;

    const Rings& rings_;
    size_t length_;
    const kernels::SumTree* tree_;
    std::vector<Span> spans_;
    size_t starts_ = 0;
    bool even_ = true;  // every ring has as many
};

}  // namespace rltools_py::drivers
