#include "core/gather.h"

#include <algorithm>
#include <cstring>

#include "core/simd.h"

namespace rltools_py {
namespace {

constexpr size_t LINE = 64;

// Two moves of a fixed size, which overlap as needed: for SIZE to 2 * SIZE bytes.
template <size_t SIZE>
void copy_short_rows(const Gathering g, size_t first, size_t end) {
    const size_t bytes = g.field.bytes;
    for (size_t i = first; i < end; i++) {
        const char* from = g.field.data + g.rows[i] * g.field.stride;
        char head[SIZE], tail[SIZE];
        std::memcpy(head, from, SIZE);
        std::memcpy(tail, from + bytes - SIZE, SIZE);
        std::memcpy(g.out + i * bytes, head, SIZE);
        std::memcpy(g.out + (i + 1) * bytes - SIZE, tail, SIZE);
    }
}

bool is_long(const Gathering& g) {
    return g.field.bytes > 512;
}

bool is_short(const Gathering& g) {
    return g.field.bytes && !is_long(g);
}

void copy_long_rows(const Gathering g, size_t first, size_t end) {
    const size_t bytes = g.field.bytes, ahead = 4096 / bytes + 1;
    for (size_t i = first; i < end; i++) {
        const char* from = g.field.data + g.rows[i] * g.field.stride;
        const char* next = g.field.data + g.rows[std::min(i + ahead, end - 1)] * g.field.stride;
        copy_prefetching(g.out + i * bytes, from, bytes, next);
    }
}

template <size_t SIZE = 1>
void copy_rows(const Gathering& g, size_t first, size_t end) {
    if (g.field.bytes <= 2 * SIZE) return copy_short_rows<SIZE>(g, first, end);
    if constexpr (SIZE < LINE) return copy_rows<2 * SIZE>(g, first, end);
    for (size_t i = first; i < end; i++) {
        std::memmove(g.out + i * g.field.bytes, g.field.data + g.rows[i] * g.field.stride,
                     g.field.bytes);
    }
}

// What to prefetch of each row's short fields. Those that lie side by side are one span.
struct Spans {
    static constexpr size_t MOST = 16;
    Gathering spans[MOST];
    size_t count = 0;

    Spans(const Gathering* fields, size_t field_count) {
        for (const Gathering* g = fields; g < fields + field_count && count < MOST; g++) {
            if (is_short(*g) && !(count && joins(spans[count - 1], *g))) spans[count++] = *g;
        }
    }

    static bool joins(Gathering& span, const Gathering& next) {
        Field &ours = span.field, theirs = next.field;
        char* low = std::min(ours.data, theirs.data);
        const size_t bytes = std::max(ours.data + ours.bytes, theirs.data + theirs.bytes) - low;
        if (span.rows != next.rows || ours.stride != theirs.stride ||
            bytes > std::min(ours.stride, ours.bytes + theirs.bytes + 2 * LINE))
            return false;
        ours = {low, ours.stride, bytes};
        return true;
    }

    // Inlined, or GCC finds that it has no effect and drops its calls.
    __attribute__((always_inline)) void prefetch(size_t first, size_t end) const {
        for (const Gathering* g = spans; g < spans + count; g++) {
            for (size_t i = first; i < end; i++) {
                const char* row = g->field.data + g->rows[i] * g->field.stride;
                for (size_t at = 0; at < g->field.bytes; at += LINE) __builtin_prefetch(row + at);
                __builtin_prefetch(row + g->field.bytes - 1);
            }
        }
    }
};

}  // namespace

// Line by line: asking for all of `next` at once would stall the copy.
void copy_prefetching(char* to, const char* from, size_t bytes, const char* next) {
    size_t at = 0;
    for (; at + LINE <= bytes; at += LINE) {
        __builtin_prefetch(next + at);
        char line[LINE];
        std::memcpy(line, from + at, LINE);
        std::memcpy(to + at, line, LINE);
    }
    __builtin_prefetch(next + bytes - 1);
    std::memmove(to + at, from + at, bytes - at);
}

void gather(const Gathering* fields, size_t field_count, size_t first, size_t count) {
    size_t row_bytes = 1;
    for (size_t f = 0; f < field_count; f++) {
        if (is_long(fields[f])) {
            copy_long_rows(fields[f], first, first + count);
        } else {
            row_bytes += fields[f].field.bytes;
        }
    }
    // One block is copied while the next few are on their way from memory.
    const size_t block = std::clamp<size_t>(3072 / row_bytes, 1, 16), ahead = 2 * block;
    const size_t end = first + count;
    const Spans spans(fields, field_count);
    spans.prefetch(first, std::min(first + ahead, end));
    for (; first < end; first += block) {
        spans.prefetch(first + ahead, std::min(first + ahead + block, end));
        for (size_t f = 0; f < field_count; f++) {
            if (is_short(fields[f])) copy_rows(fields[f], first, std::min(first + block, end));
        }
    }
}

void copy_to_storage(char* to, const char* from, size_t bytes) {
    if (simd::CAN_STREAM && bytes >= 4096) {
        const size_t head = -reinterpret_cast<uintptr_t>(to) % LINE;
        const size_t end = head + (bytes - head) / LINE * LINE;
        std::memmove(to, from, head);
        for (size_t at = head; at < end; at += simd::BYTES) simd::stream(to + at, from + at);
        std::memmove(to + end, from + end, bytes - end);
        simd::finish_streaming();
        return;
    }
    std::memmove(to, from, bytes);
}

}  // namespace rltools_py
