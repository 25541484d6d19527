#include "rl/frames.h"

#include <algorithm>
#include <functional>

#include "core/gather.h"

namespace rltools_py::rl {

constexpr size_t CHUNK_BYTES = 16 << 20;

Frames::Frames(size_t depth, size_t frame_bytes, size_t most)
    : depth(depth),
      frame_bytes(frame_bytes),
      most(most),
      chunk_frames(std::clamp<size_t>(CHUNK_BYTES / (frame_bytes + 2 * sizeof(Id)), 1, most)) {
    reserve(1);
}

void Frames::reserve(size_t count) {
    while (chunks_.size() * chunk_frames < count) {
        const size_t room = (chunks_.size() + 1) * chunk_frames;
        holders_.resize(room);
        free_.reserve(room);
        chunks_.emplace_back(checked_product(chunk_frames, frame_bytes));
    }
}

Frames::Id Frames::find(const char* given, const Id* before, size_t likeliest, const Id* earlier,
                        size_t count) {
    const auto matches = [&](Id id) { return !std::memcmp(frame(id), given, frame_bytes); };
    for (size_t i = 0; before && i < depth; i++) {
        const Id id = known(before[(likeliest + i) % depth]);
        if (matches(id)) return id;
    }
    if (count && matches(earlier[count - 1])) return earlier[count - 1];
    if (matches(BLANK)) return BLANK;
    Id id = Id(used_);
    if (free_.empty()) {
        used_++;
    } else {
        std::pop_heap(free_.begin(), free_.end(), std::greater<>());
        id = free_.back();
        free_.pop_back();
    }
    std::memcpy(frame(id), given, frame_bytes);
    return id;
}

void Frames::store(const char* stack, const Id* before, size_t shift, Id* ids) {
    for (size_t i = 0; i < depth; i++) {
        ids[i] = find(stack + i * frame_bytes, before, i + shift, ids, i);
        holders_[ids[i]]++;
    }
}

void Frames::retain(const Id* ids) {
    for (size_t i = 0; i < depth; i++) holders_[known(ids[i])]++;
}

void Frames::release(const Id* ids) {
    for (size_t i = 0; i < depth; i++) {
        const Id id = known(ids[i]);
        if (id == BLANK || !holders_[id] || --holders_[id]) continue;
        free_.push_back(id);
        std::push_heap(free_.begin(), free_.end(), std::greater<>());
    }
}

void Frames::copy_out(const Id* ids, char* stack, const Id* upcoming) const {
    for (size_t i = 0; i < depth; i++) {
        copy_prefetching(stack + i * frame_bytes, frame(known(ids[i])), frame_bytes,
                         frame(known(upcoming[i])));
    }
}

void Frames::restart(size_t used) {
    used_ = std::clamp<size_t>(used, 1, chunks_.size() * chunk_frames);
    std::fill(holders_.begin(), holders_.end(), 0);
    free_.clear();
}

void Frames::collect() {
    for (Id id = BLANK + 1; id < used_; id++) {
        if (!holders_[id]) free_.push_back(id);  // in order, and so a heap
    }
}

}  // namespace rltools_py::rl
