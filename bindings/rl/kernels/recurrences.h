// The GAE recurrence and its layouts, written once for the host and for CUDA.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/everywhere.h"

namespace rltools_py::rl {

// advantage[t] = delta + carry * advantage[t + 1]. T may be a vector.
// All code here selects, and never multiplies by a flag, so that a NaN that does not count has no
// effect.
template <class T>
struct GaeTerm {
    T delta, carry;

    RLTOOLS_PY_EVERYWHERE T apply(T later) const {
        return carry == 0 ? delta : delta + carry * later;
    }
    // The one term that does the work of this one and a later one.
    RLTOOLS_PY_EVERYWHERE GaeTerm before(GaeTerm later) const {
        return {apply(later.delta), carry * later.carry};
    }
};

// The arguments of all four functions. Each layout says what `flags` and `more_flags` are.
template <class T>
struct Gae {
    size_t rows, steps;  // for packed sequences, `steps` is that of all of them
    const T *rewards, *values;
    const uint8_t *flags, *more_flags;
    const T* final_values;
    const uint8_t* mask;
    const int64_t* offsets;
    T gamma, lambda;
    T *advantages, *returns;

    RLTOOLS_PY_EVERYWHERE GaeTerm<T> term(size_t at, T value, T following, bool cut) const {
        return {rewards[at] + gamma * following - value, cut ? T(0) : gamma * lambda};
    }
};

enum class Layout { TIME_FIRST, PACKED, OVERLAPPED, NON_OVERLAPPED };

// Time first, [steps, rows]; the flags are terminated and truncated. One step of one column.
template <bool TRUNCATES, bool MASKS, class T>
RLTOOLS_PY_EVERYWHERE inline void step_back(const Gae<T>& g, size_t at, T& next_value,
                                            T& next_advantage) {
    const bool terminated = g.flags[at], truncated = TRUNCATES && g.more_flags[at];
    const bool counts = !MASKS || g.mask[at];
    const T value = g.values[at], final_value = TRUNCATES ? g.final_values[at] : 0;
    const T following = terminated ? 0 : truncated ? final_value : next_value;
    const T advantage = g.term(at, value, following, terminated | truncated).apply(next_advantage);
    g.advantages[at] = counts ? advantage : 0;
    g.returns[at] = counts ? advantage + value : 0;
    next_value = counts ? value : next_value;
    next_advantage = counts ? advantage : next_advantage;
}

// In the other layouts a row is contiguous: `length` steps from `first`, with values from
// `first_value`.
struct GaeSpan {
    size_t first, first_value, length;
};

// One time-first column with no mask.
template <bool TRUNCATES>
struct GaeColumn {
    template <class T>
    RLTOOLS_PY_EVERYWHERE static GaeSpan span(const Gae<T>& g, size_t) {
        return {0, 0, g.steps};
    }
    template <class T>
    RLTOOLS_PY_EVERYWHERE static GaeTerm<T> term(const Gae<T>& g, size_t, const GaeSpan&,
                                                 size_t t) {
        const bool terminated = g.flags[t], truncated = TRUNCATES && g.more_flags[t];
        const T next = g.values[t + 1], final_value = TRUNCATES ? g.final_values[t] : 0;
        return g.term(t, g.values[t],
                      terminated  ? 0
                      : truncated ? final_value
                                  : next,
                      terminated | truncated);
    }
};

// The flags are `bootstrap`, one for each row.
struct Packed {
    // Offsets that are out of order or out of bounds give an empty row.
    template <class T>
    RLTOOLS_PY_EVERYWHERE static GaeSpan span(const Gae<T>& g, size_t row) {
        const size_t first = g.offsets[row], end = g.offsets[row + 1];
        return first <= end && end <= g.steps ? GaeSpan{first, first + row, end - first}
                                              : GaeSpan{0, 0, 0};
    }
    template <class T>
    RLTOOLS_PY_EVERYWHERE static GaeTerm<T> term(const Gae<T>& g, size_t row, const GaeSpan& s,
                                                 size_t t) {
        const T next = g.values[s.first_value + t + 1];
        const bool stops = (t + 1 == s.length) & !g.flags[row];
        return g.term(s.first + t, g.values[s.first_value + t], stops ? 0 : next, false);
    }
};

struct Rectangular {
    template <class T>
    RLTOOLS_PY_EVERYWHERE static GaeSpan span(const Gae<T>& g, size_t row) {
        return {row * g.steps, row * (g.steps + 1), g.steps};
    }
};

// The flags are done and truncated.
struct Overlapped : Rectangular {
    template <class T>
    RLTOOLS_PY_EVERYWHERE static GaeTerm<T> term(const Gae<T>& g, size_t, const GaeSpan& s,
                                                 size_t t) {
        const size_t next = s.first_value + t + 1;
        const bool done = g.flags[next], unknown = done & bool(g.more_flags[next]);
        const T following = g.values[next];
        const GaeTerm<T> term = g.term(s.first + t, g.values[next - 1], done ? 0 : following, done);
        return {unknown ? 0 : term.delta, term.carry};
    }
};

// The flags are on_reset and truncated.
struct NonOverlapped : Rectangular {
    template <class T>
    RLTOOLS_PY_EVERYWHERE static GaeTerm<T> term(const Gae<T>& g, size_t, const GaeSpan& s,
                                                 size_t t) {
        const size_t next = s.first_value + t + 1;
        const bool padding = g.flags[next], last = t + 1 < s.length && g.flags[next + 1];
        const T following = g.values[next];
        const GaeTerm<T> term =
            g.term(s.first + t, g.values[next - 1], (last & !g.more_flags[next]) ? 0 : following,
                   last | padding);
        return {padding ? 0 : term.delta, term.carry};
    }
};

}  // namespace rltools_py::rl
