// The cards and their contexts, and the few functions of the driver that we use. All cards share
// one memory and one default stream.
#pragma once

#include <string>

#include "streams.h"

namespace emulator {

// A card exists here once it has a context, which on a real one takes hundreds of megabytes.
struct Card {
    int index;
    int64_t multiprocessors, shared_bytes, major;
    std::map<const void*, size_t> shared_limits;  // of the kernels that asked for over 48 KB
    int64_t bytes_held = 0, bytes_reserved = 0;   // by its pool
    uint64_t release_threshold = 0;
};

inline std::map<int, Card> cards;
inline thread_local Card* current = nullptr;

inline Card& card(int index) {
    const Controls& c = controls;
    return cards.try_emplace(index, Card{index, c.multiprocessors, c.shared_bytes, c.major, {}})
        .first->second;
}

// A call of the runtime on a thread with no context makes one on card 0.
inline Card& current_card() {
    return *(current ? current : current = &card(0));
}

// At each wait, a pool gives the driver back what it has beyond its threshold.
inline void trim_pools() {
    for (auto& [index, each] : cards) {
        const auto kept = int64_t(std::min<uint64_t>(each.bytes_reserved, each.release_threshold));
        controls.bytes_given_back += each.bytes_reserved - std::max(kept, each.bytes_held);
        each.bytes_reserved = std::max(kept, each.bytes_held);
    }
}

inline int get_context(Card** context) {
    return *context = current, 0;
}
inline int set_context(Card* context) {
    return current = context, 0;
}
// The event stands for the work of all streams.
inline int record_context(Card*, Event* event) {
    static Stream& joined = streams.emplace_back();
    disturb_other_captures();
    std::vector<Event> all;
    for (Stream& each : streams) all.push_back({&each, &each == &joined ? 0 : each.queued});
    enqueue(joined, [=] { std::for_each(all.begin(), all.end(), finish); });
    return *event = {&joined, joined.queued}, 0;
}

}  // namespace emulator

inline void* driver_function(const std::string& name) {
    using namespace emulator;
    if (name == "cuCtxGetCurrent") return reinterpret_cast<void*>(get_context);
    if (name == "cuCtxSetCurrent") return reinterpret_cast<void*>(set_context);
    if (name != "cuCtxRecordEvent" || controls.driver_version < 12050) return nullptr;
    return reinterpret_cast<void*>(record_context);
}

extern "C" __attribute__((visibility("default"), used)) inline bool emulator_has_context(int card) {
    return emulator::cards.count(card);
}
