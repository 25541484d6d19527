// Finds where a row's episode ends, in a time that does not follow the episode's length.
#pragma once

#include <algorithm>
#include <deque>
#include <vector>

#include "rl/rings.h"

namespace rltools_py::rl {

class EpisodeEnds {
public:
    // Reads the rows that were written since the last call.
    void update(const Rings& rings) {
        if (std::exchange(rebuilds_, rings.rebuilds()) != rings.rebuilds())
            rings_.assign(rings.count, {});
        for (size_t ring = 0; ring < rings.count; ring++) {
            auto& [ends, unread] = rings_[ring];
            const uint64_t next = rings.next_serial(ring), oldest = next - rings.size(ring);
            const auto row = [&](uint64_t serial) {
                return ring * rings.length + serial % rings.length;
            };
            while (!ends.empty() && ends.front() < oldest) ends.pop_front();
            for (unread = std::max(unread, oldest); unread < next; unread++) {
                unread += rings.steps_to_end(row(unread), next - unread) - 1;
                if (!rings.ends(row(unread))) break;  // the newest row, which may yet become an end
                ends.push_back(unread);
            }
        }
    }

    // From a stored row to its episode's end, or to the newest row.
    size_t steps_from(const Rings& rings, size_t row) const {
        const size_t ring = rings.ring_of(row);
        const std::deque<uint64_t>& ends = rings_[ring].ends;
        const uint64_t serial = rings.serial(row);
        const auto end = std::lower_bound(ends.begin(), ends.end(), serial);
        return end == ends.end() ? rings.size(ring) - rings.age_rank(row) : *end - serial + 1;
    }

private:
    struct Ring {
        std::deque<uint64_t> ends;  // the serials of the rows that end episodes, in order
        uint64_t unread = 0;
    };
    std::vector<Ring> rings_;
    size_t rebuilds_ = 0;
};

}  // namespace rltools_py::rl
