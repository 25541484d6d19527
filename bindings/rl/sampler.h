// Draws the first rows of windows, uniformly or by priority. A single row is a window of length 1.
#pragma once

#include <vector>

#include "core/progress.h"
#include "core/random.h"
#include "rl/rings.h"

namespace rltools_py::rl {

class Sampler {
public:
    explicit Sampler(const Rings& rings) : rings_(rings), spans_(rings.count) {}

    // Call it before each draw. With a `horizon`, a row counts only once that many rows, or its
    // episode's end, are stored. A window lies within one episode, unless it `crosses` their ends.
    void ready(size_t length, size_t horizon, bool prioritized, bool crosses);

    // False if there is no window at all.
    bool draw(int64_t* rows, size_t count, Random& random, Progress& progress);
    // Call it when these rows have new priorities.
    void reweigh(const int64_t* rows, size_t count);
    // Importance weights, the largest being 1.
    template <class T>
    void weigh(const int64_t* rows, size_t count, double beta, T* weights) const;

private:
    struct Span {
        size_t oldest_slot, starts;  // a window may start in the oldest `starts` rows of the ring
        size_t starts_before;        // in the rings before it
    };

    // The priorities of those rows alone at which a window starts. It is made when rejection fails,
    // and from then on brought up to date with what has been written.
    struct Windows {
        size_t length, horizon, rebuilds;
        bool crosses;
        std::vector<uint64_t> seen;  // each ring's next serial at the last update
        Buffer<float> weights;
        Buffer<double> nodes;
        SumTree tree;

        Windows(const Rings& rings, size_t length, size_t horizon, bool crosses);
    };

    bool draw_from_windows(int64_t* rows, size_t count, Random& random);
    inline size_t ring_of_start(size_t start) const;
    void propose(int64_t* rows, size_t count, Random& random) const;
    bool is_window(size_t row) const;
    bool draw_from_list(int64_t* rows, size_t count, Random& random, Progress& progress) const;

    const Rings& rings_;
    size_t length_ = 1, horizon_ = 0;
    bool crosses_ = false;
    std::optional<Windows> windows_;
    const SumTree* tree_ = nullptr;
    std::vector<Span> spans_;
    size_t starts_ = 0;
    bool even_ = true;  // every ring has as many
};

}  // namespace rltools_py::rl
