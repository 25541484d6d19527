#include "rl/kernels/advantages.h"

#include <algorithm>

#include "core/platform.h"
#include "core/simd.h"

namespace rltools_py::rl {
namespace {

using namespace simd;

// Joins each lane's term with those of all later lanes, by doubling.
template <class T, size_t STEP = 1>
GaeTerm<Vector<T>> join_lanes(GaeTerm<Vector<T>> term) {
    term = term.before(
        {shift<STEP>(term.delta, Vector<T>{}), shift<STEP>(term.carry, broadcast(T(1)))});
    if constexpr (2 * STEP < LANES<T>) return join_lanes<T, 2 * STEP>(term);
    return term;
}

// Steps `from` up to `end` of a row, given the advantage after them; returns the first one's.
// One step at a time, each would wait for the next. As a scan, a vector of them waits once.
template <class Rule, class T>
T scan(const Gae<T> g, size_t row, const GaeSpan span, size_t from, size_t end, T later) {
    constexpr size_t BLOCK = 256;
    alignas(BYTES) T deltas[BLOCK], carries[BLOCK];
    T *advantages = g.advantages + span.first, *returns = g.returns + span.first;
    const T* values = g.values + span.first_value;
    while (end - from >= LANES<T>) {
        const size_t count = std::min(BLOCK, (end - from) / LANES<T> * LANES<T>);
        end -= count;
        RLTOOLS_PY_INDEPENDENT
        for (size_t i = 0; i < count; i++) {
            const GaeTerm<T> term = Rule::term(g, row, span, end + i);
            deltas[i] = term.delta, carries[i] = term.carry;
        }
        Vector<T> after = broadcast(later);
        for (size_t i = count; i > 0;) {
            i -= LANES<T>;
            // The CPU's own prefetcher loses its way between forward blocks that go backward.
            for (const T* array :
                 {g.rewards + span.first, values, (const T*)advantages, (const T*)returns}) {
                __builtin_prefetch(array + end + i - 2 * BLOCK);
            }
            const auto joined = join_lanes<T>({load(deltas + i), load(carries + i)});
            const Vector<T> result = joined.apply(after);
            after =
                GaeTerm<Vector<T>>{broadcast(joined.delta[0]), broadcast(joined.carry[0])}.apply(
                    after);
            store(advantages + end + i, result);
            store(returns + end + i, result + load(values + end + i));
        }
        later = after[0];
    }
    while (end-- > from) {
        advantages[end] = later = Rule::term(g, row, span, end).apply(later);
        returns[end] = later + values[end];
    }
    return later;
}

template <bool TRUNCATES, bool MASKS, class T>
void sweep(const Gae<T> g, size_t first, size_t count, T* values, T* advantages) {
    if (g.rows == 1 && !MASKS) {
        *advantages = scan<GaeColumn<TRUNCATES>>(g, 0, GaeColumn<TRUNCATES>::span(g, 0), first,
                                                 first + count, *advantages);
        return;
    }
    for (size_t t = first + count; t-- > first;) {
        RLTOOLS_PY_INDEPENDENT
        for (size_t i = 0; i < g.rows; i++) {
            // With no mask, what follows is simply the next row of the arrays.
            const size_t at = t * g.rows + i;
            T value = MASKS ? values[i] : g.values[at + g.rows], advantage = advantages[i];
            step_back<TRUNCATES, MASKS>(g, at, value, advantage);
            if (MASKS) values[i] = value, advantages[i] = advantage;
        }
        if (!MASKS) advantages = g.advantages + t * g.rows;
    }
}

template <class Rule, class T>
void scan_rows(const Gae<T>& g, size_t first, size_t count) {
    for (size_t row = first + count; row-- > first;) {
        const GaeSpan span = Rule::span(g, row);
        scan<Rule>(g, row, span, 0, span.length, T(0));
    }
}

}  // namespace

template <class T>
void Advantages<T>::time_first(const Gae<T>& g, size_t first, size_t count, T* carry) {
    T *values = carry, *advantages = carry + g.rows;
    if (first + count == g.steps) {
        if (g.mask) std::copy_n(g.values + g.steps * g.rows, g.rows, values);
        std::fill_n(advantages, g.rows, T(0));
    } else if (!g.mask) {
        std::copy_n(g.advantages + (first + count) * g.rows, g.rows, advantages);
    }
    const auto variant = g.more_flags ? (g.mask ? sweep<true, true, T> : sweep<true, false, T>)
                                      : (g.mask ? sweep<false, true, T> : sweep<false, false, T>);
    variant(g, first, count, values, advantages);
}

template <class T>
void Advantages<T>::by_rows(const Gae<T>& g, Layout layout, size_t first, size_t count) {
    if (layout == Layout::PACKED) scan_rows<Packed>(g, first, count);
    if (layout == Layout::OVERLAPPED) scan_rows<Overlapped>(g, first, count);
    if (layout == Layout::NON_OVERLAPPED) scan_rows<NonOverlapped>(g, first, count);
}

template struct Advantages<float>;
template struct Advantages<double>;

}  // namespace rltools_py::rl
