// A choice among `count` actions, by logits, one row at a time. A logit of -infinity rules one out.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

namespace rltools_py::kernels {

template <class T>
struct Categorical {
    const T* logits;
    size_t count;
    T highest, log_total;

    Categorical(const T* logits, size_t count)
        : logits(logits), count(count), highest(*std::max_element(logits, logits + count)) {
        T total = 0;
        for (size_t i = 0; i < count; i++) total += std::exp(logits[i] - highest);
        log_total = std::log(total);
    }

    T log_prob(size_t action) const { return logits[action] - highest - log_total; }

    T entropy() const {
        T sum = 0;
        for (size_t i = 0; i < count; i++) {
            if (const T p = std::exp(log_prob(i)); p != 0) sum -= p * log_prob(i);
        }
        return sum;
    }

    // From a standard normal draw, so that every policy runs on the same noise.
    size_t choose(T noise) const {
        double rest = std::erfc(-noise / std::sqrt(2.0)) / 2;
        size_t chosen = 0;
        for (size_t i = 0; i < count && rest >= 0; i++) {
            const T p = std::exp(log_prob(i));
            if (p > 0) chosen = i, rest -= p;
        }
        return chosen;
    }

    void backward(size_t action, T d_log_prob, T d_entropy, T* d_logits) const {
        const T spread = d_entropy != 0 ? entropy() : 0;
        for (size_t i = 0; i < count; i++) {
            const T p = std::exp(log_prob(i));
            d_logits[i] = d_log_prob * ((i == action) - p) -
                          (p != 0 ? d_entropy * p * (log_prob(i) + spread) : 0);
        }
    }
};

}  // namespace rltools_py::kernels
