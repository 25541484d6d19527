// What is under every replay buffer: typed columns in rings, one writer, and one sampler with one
// n-step. The caller owns the memory.
#pragma once

#include <optional>
#include <vector>

#include "core/dtype.h"
#include "core/gather.h"
#include "rl/episode_ends.h"
#include "rl/frames.h"
#include "rl/replay_row.h"
#include "rl/sampler.h"

namespace rltools_py::rl {

// What a column is to an n-step sample: from its first step, summed, or from its last step. An END
// is an outcome which ends its episode where it is not 0.
enum class Role { START, REWARD, OUTCOME, END };

struct Column {
    Field field;
    Role role;
    size_t item_bytes;
    double (*read)(const char* item);  // for rewards and ends
};

struct TableOptions {
    size_t horizon = 0;  // see FiniteHorizonReplayBuffer
    // If not 0, one ring holds the steps of this many environments in turn, as Stable-Baselines3's
    // arrays do. Those are written from outside too, so episodes end where the END columns say so
    // now.
    size_t interleaved = 0;
    const ReplayRow* row = nullptr;  // writes the columns that lie in rl-tools' row
    // If set, a ReplayBuffer's two columns of observations hold the numbers of their frames here.
    Frames* frames = nullptr;
};

class Table {
public:
    Table(Rings rings, std::vector<Column> columns, Random& random, const TableOptions& options);

    // Each array is [count, rings, ...]. `mask` says which rows to store. With `ends`, they are
    // whole episodes that end there, and an open one ends before them. Either may be null.
    struct Steps {
        size_t count;
        const char* const* columns;
        const uint8_t *mask = nullptr, *ends = nullptr;
    };
    void write(const Steps& steps);

    // Ends the open episode of each ring that `mask` picks, and calls ended(its last row).
    template <class Function>
    void end_episodes(const uint8_t* mask, Function ended) {
        for (size_t ring = 0; ring < rings.count; ring++) {
            if (mask && !mask[ring]) continue;
            if (const auto row = rings.end_episode(ring)) ended(*row);
        }
    }

    // With `serials`, it skips the rows that have been overwritten since those were taken.
    void update_priorities(const char* call, const int64_t* rows, const int64_t* serials,
                           const double* priorities, size_t count);

    // `count` windows of `length` rows, each with the `n_step` steps from it.
    struct SampleRequest {
        size_t count, length = 1, n_step = 1;
        double gamma = 1;
        std::optional<double> beta;  // if by priority
        bool time_first = false;
        std::optional<double> hindsight =
            {};  // the share of a ReplayBuffer's rows that get a future
        bool cross_episodes = false;
        const int64_t* given = nullptr;  // the first rows, if they are not to be drawn

        size_t rows() const { return count * length; }
    };
    // Where the results go. Those after the columns may be null.
    struct Batch {
        char* const* columns;
        Dtype sums;  // of the discounts, the horizon returns, and rewards that are summed
        Dtype weight_dtype;
        int64_t* indices;
        char *discounts, *weights, *horizon_returns;
        int64_t* serials;  // see Rings::serial
        // With hindsight: the observation after a step from each row's on, and whether it counts.
        char* futures;
        uint8_t* chosen;
        uint8_t* is_first;  // whether each row starts its episode
    };
    // Returns false if there is no window. The generator advances only if it completes.
    bool sample(const SampleRequest& request, const Batch& batch, Progress& progress);
    double work(const SampleRequest& request) const;
    // Throws the error for a sample that found no window for it.
    [[noreturn]] void refuse_sample(const char* call, const SampleRequest& request) const;
    // How many steps, at most `limit`, there are from this row to its episode's end or the newest
    // row.
    size_t steps_from(size_t row, size_t limit) const;

    // Call it when the memory was written from outside, with that many frames.
    void rebuild(size_t frames);

    Rings rings;
    const std::vector<Column> columns;
    const TableOptions options;
    size_t row_bytes = 0;  // as a step is given and sampled

private:
    void write_ring(const Steps& steps, size_t ring);
    bool is_stacked(size_t column) const {
        return options.frames && (column == OBSERVATIONS || column == NEXT_OBSERVATIONS);
    }
    Frames::Id* ids(size_t column, size_t row) const {
        return reinterpret_cast<Frames::Id*>(columns[column].field.row(row));
    }
    void write_stacked(const Steps& steps, size_t from, size_t ring);
    void unroll_windows(const SampleRequest& request);
    void draw_futures(const SampleRequest& request, const Batch& batch, Random& random);
    void copy_row(const Steps& steps, size_t from, size_t row);
    bool ends_at(const Steps& steps, size_t from) const;

    size_t later(size_t row, size_t steps) const {
        return rings.after(row, steps * std::max<size_t>(options.interleaved, 1));
    }
    template <class T>
    void sum_rewards(const SampleRequest& request, const Batch& batch, Progress& progress);

    Random& random_;
    std::vector<size_t> end_columns_;
    std::optional<size_t> reward_column_;
    bool is_dense_ = true;  // each column is an array of its own
    Buffer<int64_t> rows_, last_rows_, future_rows_;
    Buffer<double> priorities_;
    std::vector<Gathering> gatherings_;
    Sampler sampler_;
    EpisodeEnds episode_ends_;  // for hindsight
};

}  // namespace rltools_py::rl
