#include "kernels/advantages.h"

#include <algorithm>

namespace rltools_py::kernels {
namespace {

// One step of one column. It selects and never multiplies by a flag, so that a NaN in a place
// that does not count has no effect.
template <bool TRUNCATES, bool MASKS, class T>
inline void step_back(const Gae<T>& g, size_t at, T& next_value, T& next_advantage) {
    const bool terminated = g.terminated[at], truncated = TRUNCATES && g.truncated[at];
    const bool counts = !MASKS || g.mask[at];
    const T value = g.values[at], final_value = TRUNCATES ? g.final_values[at] : 0;
    const T bootstrap = terminated ? 0 : truncated ? final_value : next_value;
    const T delta = g.rewards[at] + g.gamma * bootstrap - value;
    const T traced = delta + g.gamma * g.lambda * next_advantage;
    const T advantage = terminated | truncated ? delta : traced;
    g.advantages[at] = counts ? advantage : 0;
    g.returns[at] = counts ? advantage + value : 0;
    next_value = counts ? value : next_value;
    next_advantage = counts ? advantage : next_advantage;
}

template <bool TRUNCATES, bool MASKS, class T>
void sweep(const Gae<T> g, size_t first, size_t count) {
    T *values = g.carry, *advantages = g.carry + g.columns;
    if (g.columns == 1) {
        T value = *values, advantage = *advantages;  // in registers: the loop is one long chain
        for (size_t t = first + count; t-- > first;) {
            step_back<TRUNCATES, MASKS>(g, t, value, advantage);
        }
        *values = value, *advantages = advantage;
        return;
    }
    for (size_t t = first + count; t-- > first;) {
#if defined(__clang__)
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
        for (size_t i = 0; i < g.columns; i++) {
            step_back<TRUNCATES, MASKS>(g, t * g.columns + i, values[i], advantages[i]);
        }
    }
}

}  // namespace

template <class T>
void Gae<T>::run(size_t first, size_t count) const {
    if (first + count == steps) {
        std::copy_n(values + steps * columns, columns, carry);
        std::fill_n(carry + columns, columns, T(0));
    }
    const auto variant = truncated ? (mask ? sweep<true, true, T> : sweep<true, false, T>)
                                   : (mask ? sweep<false, true, T> : sweep<false, false, T>);
    variant(*this, first, count);
}

template struct Gae<float>;
template struct Gae<double>;

}  // namespace rltools_py::kernels
