// The frames of stacked observations, each stored once. A row of the table holds their numbers.
#pragma once

#include <cstdint>
#include <vector>

#include "core/memory.h"

namespace rltools_py::rl {

class Frames {
public:
    using Id = uint32_t;

    // A stack has `depth` frames. There will be `most` at most.
    Frames(size_t depth, size_t frame_bytes, size_t most);
    Frames(const Frames&) = delete;

    // Makes room for one step, or throws. Nothing else allocates.
    void reserve_step() { reserve(std::min(used_ + 2 * depth, most)); }
    void reserve(size_t count);
    // Writes the numbers of a stack's frames to `ids`. It shares a frame with the stack `before`,
    // which may be null, and likeliest with the one that is `shift` frames later there.
    void store(const char* stack, const Id* before, size_t shift, Id* ids);
    // A stored stack gets another holder, or loses one.
    void retain(const Id* ids);
    void release(const Id* ids);
    // Meanwhile it fetches the stack that is copied next into the cache.
    void copy_out(const Id* ids, char* stack, const Id* upcoming) const;

    // After the memory was written from outside: `restart` with the frames in use, `retain` each
    // stack, and then `collect`.
    void restart(size_t used);
    void collect();

    size_t used() const { return used_; }
    size_t stack_bytes() const { return depth * frame_bytes; }
    char* chunk(size_t index) const { return chunks_[index].data(); }

    const size_t depth, frame_bytes, most, chunk_frames;

private:
    // Zeros, with which many environments pad. It always stays.
    static constexpr Id BLANK = 0;

    Id known(Id id) const { return id < used_ ? id : BLANK; }
    char* frame(Id id) const {
        return chunks_[id / chunk_frames].data() + id % chunk_frames * frame_bytes;
    }
    Id find(const char* given, const Id* before, size_t likeliest, const Id* earlier, size_t count);

    std::vector<Buffer<char>> chunks_;
    std::vector<uint32_t> holders_;
    // A heap. The lowest goes first, so that a loaded buffer goes on as the saved one does.
    std::vector<Id> free_;
    size_t used_ = 1;  // no frame from here on has been written
};

}  // namespace rltools_py::rl
