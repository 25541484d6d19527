// Copying rows out of storage, and into it. Every buffer samples through this one gather.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rltools_py {

// Row r of a field is the `bytes` bytes at data + r * stride.
struct Field {
    char* data;
    size_t stride, bytes;

    char* row(size_t index) const { return data + index * stride; }
};

struct Gathering {
    Field field;
    const int64_t* rows;
    char* out;
};

// Copies the fields' rows[first : first + count] to the same places of their outputs.
void gather(const Gathering* fields, size_t field_count, size_t first, size_t count);

// As memmove, for bytes that will not be read soon: long runs of them go past the cache.
void copy_to_storage(char* to, const char* from, size_t bytes);

// Copies, and meanwhile fetches as many bytes at `next` into the cache.
void copy_prefetching(char* to, const char* from, size_t bytes, const char* next);

}  // namespace rltools_py
