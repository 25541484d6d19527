// Off-policy collection: each step goes into a ReplayBuffer's table.
#pragma once

#include "rl/collector.h"
#include "rl/normalizer.h"
#include "rl/table.h"

namespace rltools_py::rl {

// The newest row of each ring that `mask` picks becomes truncated, unless it ended its episode.
inline void truncate_episodes(Table& table, Dtype dtype, const uint8_t* mask) {
    table.end_episodes(mask, [&](size_t row) {
        with_float(dtype, [&](auto zero) {
            *reinterpret_cast<decltype(zero)*>(table.columns[TRUNCATED].field.row(row)) = 1;
        });
    });
}

// Takes rollouts of one step. The bounds are those of an action's numbers.
class TableSink : public Sink {
public:
    TableSink(Table& table, size_t steps, const double* low, const double* high,
              Normalizer* normalizer)
        : table_(table),
          missing_(steps),
          low_(low),
          high_(high),
          normalizer_(normalizer),
          seen_(normalizer ? normalizer->dim : 0) {}
    virtual ~TableSink() = default;

    bool take(const Sizes& s, const RolloutMemory& m, const std::vector<Episode>&) override {
        with_float(s.dtype, [&](auto zero) { complete<decltype(zero)>(s, m); });
        const char* const columns[REPLAY_COLUMNS] = {m.raw_observations,
                                                     m.actions,
                                                     m.rewards,
                                                     m.final_observations,
                                                     m.terminated,
                                                     m.truncated,
                                                     m.privileged,
                                                     m.final_privileged,
                                                     nullptr,
                                                     nullptr,
                                                     reinterpret_cast<char*>(m.masks),
                                                     reinterpret_cast<char*>(m.final_masks)};
        table_.write({1, columns, m.valid});
        return --missing_ > 0;
    }

    bool takes_raw_observations() const override { return true; }

    // With the observations of all the steps that it has taken.
    void update_normalizer(const std::string& call) {
        if (normalizer_ && seen_.count && !normalizer_->update(seen_))
            throw StepError(call + ": an observation is too large for the normalizer.");
    }

private:
    // Makes the final observations those that every step reached, and the actions those taken.
    template <class T>
    void complete(const Sizes& s, const RolloutMemory& m) {
        const auto at = [](char* array) { return reinterpret_cast<T*>(array); };
        for (size_t i = 0; i < s.environments; i++) {
            T* action = at(m.actions) + i * s.action;
            for (size_t k = 0; k < s.action; k++)
                action[k] = T(std::clamp<double>(action[k], low_[k], high_[k]));
            if (normalizer_ && m.valid[i]) seen_.add(at(m.raw_observations) + i * s.observation, 1);
            if (at(m.terminated)[i] + at(m.truncated)[i] != 0) continue;
            const size_t bytes = s.observation_bytes();
            std::copy_n(m.next_observations + i * bytes, bytes, m.final_observations + i * bytes);
            std::copy_n(at(m.next_privileged) + i * s.privileged, s.privileged,
                        at(m.final_privileged) + i * s.privileged);
            std::copy_n(m.next_masks + i * s.mask, s.mask, m.final_masks + i * s.mask);
        }
    }

    Table& table_;
    size_t missing_;
    const double *low_, *high_;
    Normalizer* normalizer_;
    Moments seen_;
};

}  // namespace rltools_py::rl
