// A model's parameters and their gradients, each end to end. Constants follow the values.
#pragma once

#include <vector>

#include "core/arrays.h"
#include "core/dtype.h"
#include "core/memory.h"

namespace rltools_py::rl {

struct Parameters {
    Parameters(Dtype dtype, size_t count, size_t constants)
        : dtype(dtype),
          count(count),
          constants(constants),
          values(checked_product(count + constants, item_bytes(dtype))),
          gradients(count * item_bytes(dtype)) {}

    void zero_grad() { std::memset(gradients.data(), 0, gradients.size()); }

    // Some of its values or constants, and as many of another's.
    struct Range {
        size_t own, others, size;
    };

    bool can_blend(const Parameters& other, const Range& range) const {
        return other.dtype == dtype && range.own + range.size <= count + constants &&
               range.others + range.size <= other.count + other.constants;
    }

    // Moves each of them the share `tau` of the way to the other's.
    void blend(const Parameters& other, const Range& range, double tau) {
        if ((&other == this && range.own == range.others) || tau == 0) return;
        version++;
        with_float(dtype, [&](auto zero) {
            using T = decltype(zero);
            T* own = reinterpret_cast<T*>(values.data()) + range.own;
            const T* theirs = reinterpret_cast<const T*>(other.values.data()) + range.others;
            if (tau == 1) return void(std::memmove(own, theirs, range.size * sizeof(T)));
            const size_t trained = std::clamp(count, range.own, range.own + range.size) - range.own;
            Arrays<T>::blend(own, theirs, trained, T(tau));
            // A constant may be infinite, and then has no distance to another.
            for (size_t i = trained; i < range.size; i++) {
                if (own[i] != theirs[i]) own[i] = T((1 - tau) * own[i] + tau * theirs[i]);
            }
        });
    }

    const Dtype dtype;
    const size_t count, constants;
    Buffer<char> values, gradients;
    uint64_t version = 0;  // counts the calls that have changed the values
};

// What a `copy_from` moves.
struct ParameterCopy {
    struct Move {
        Parameters *target, *source;
        Parameters::Range range;
    };

    std::vector<Move> moves;
    double work = 0;

    void blend(double tau) const {
        for (const Move& move : moves) move.target->blend(*move.source, move.range, tau);
    }
};

}  // namespace rltools_py::rl
