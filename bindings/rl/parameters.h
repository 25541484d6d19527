// A model's parameters and their gradients, each end to end. Constants follow the values.
#pragma once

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

    // Moves each value the share `tau` of the way to the other's, which has the same sizes.
    void follow(const Parameters& other, double tau) {
        if (&other == this || tau == 0) return;
        version++;
        if (tau == 1) return void(std::memcpy(values.data(), other.values.data(), values.size()));
        with_float(dtype, [&](auto zero) {
            using T = decltype(zero);
            T* own = reinterpret_cast<T*>(values.data());
            const T* theirs = reinterpret_cast<const T*>(other.values.data());
            Arrays<T>::blend(own, theirs, count, T(tau));
            // A constant may be infinite, and then has no distance to another.
            for (size_t i = count; i < count + constants; i++) {
                if (own[i] != theirs[i]) own[i] = T((1 - tau) * own[i] + tau * theirs[i]);
            }
        });
    }

    const Dtype dtype;
    const size_t count, constants;
    Buffer<char> values, gradients;
    uint64_t version = 0;  // counts the calls that have changed the values
};

}  // namespace rltools_py::rl
