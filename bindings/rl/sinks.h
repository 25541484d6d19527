// What becomes of the collector's rollouts.
#pragma once

#include "rl/collector.h"

namespace rltools_py::rl {

// On-policy: one rollout, which stays where it is.
struct RolloutSink final : Sink {
    std::vector<Episode> episodes;

    bool take(const Sizes&, const RolloutMemory&, const std::vector<Episode>& ended) override {
        episodes = ended;
        return false;
    }
};

// Evaluation. Environment i plays every n-th episode from the i-th, so that short ones do not count
// more often.
class ScoreSink final : public Sink {
public:
    ScoreSink(size_t count, size_t environments)
        : episodes(count), playing_(environments), missing_(count) {
        for (size_t i = 0; i < environments; i++) playing_[i] = i;
    }

    bool take(const Sizes&, const RolloutMemory&, const std::vector<Episode>& ended) override {
        for (const Episode& episode : ended) {
            size_t& place = playing_[episode.environment];
            if (place >= episodes.size()) continue;
            episodes[place] = episode;
            place += playing_.size();
            missing_--;
        }
        return missing_ > 0;
    }

    std::vector<Episode> episodes;

private:
    std::vector<size_t> playing_;
    size_t missing_;
};

}  // namespace rltools_py::rl
