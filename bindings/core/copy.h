// Copies whose length is known only at run time, and is mostly too short to be worth a call.
#pragma once

#include <cstddef>
#include <cstring>

namespace rltools_py {

// For SIZE to 2 * SIZE bytes, by two moves that may overlap.
template <size_t SIZE>
inline void copy_both_ends(char* to, const char* from, size_t bytes) {
    std::memcpy(to, from, SIZE);
    std::memcpy(to + bytes - SIZE, from + bytes - SIZE, SIZE);
}

inline void copy_bytes(void* target, const void* source, size_t bytes) {
    char* to = static_cast<char*>(target);
    const char* from = static_cast<const char*>(source);
    if (bytes > 32) return void(std::memcpy(to, from, bytes));
    if (bytes > 16) return copy_both_ends<16>(to, from, bytes);
    if (bytes >= 8) return copy_both_ends<8>(to, from, bytes);
    if (bytes >= 4) return copy_both_ends<4>(to, from, bytes);
    if (bytes >= 2) return copy_both_ends<2>(to, from, bytes);
    if (bytes) *to = *from;
}

}  // namespace rltools_py
