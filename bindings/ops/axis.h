// An axis within a row, which is seen as [outer, length, inner].
#pragma once

#include <cmath>

#include "ops/op.h"

namespace rltools_py::ops {

[[noreturn]] inline void refuse_index(double index, double size) {
    throw std::out_of_range("The index " + std::to_string(std::llround(index)) +
                            " is out of bounds for an axis of size " +
                            std::to_string(size_t(size)) + ".");
}

// A negative index counts from the end.
inline size_t position_of(double index, size_t length) {
    const double size = double(int64_t(length));
    if (__builtin_expect(index >= 0 && index < size, true)) return size_t(int64_t(index));
    if (!(index >= -size && index < 0)) refuse_index(index, size);
    return size_t(int64_t(index + size));
}

struct Axis {
    size_t outer, length, inner;

    // From the attributes (length, inner) and the first input's width.
    explicit Axis(const Request& request)
        : length(request.size("length")), inner(request.size("inner")) {
        const size_t width = request.type(0).width;
        request.require(length && inner && width % (length * inner) == 0, "an axis that fits");
        outer = width / (length * inner);
    }

    Attributes attributes() const { return {{"length", length}, {"inner", inner}}; }
    size_t width() const { return outer * length * inner; }
    size_t reduced_width() const { return outer * inner; }

    // Calls function(offset of the line, its number) on each line along the axis. A line's
    // numbers lie `inner` apart.
    template <class Function>
    void for_each_line(size_t rows, Function function) const {
        for (size_t block = 0, blocks = rows * outer; block < blocks; block++) {
            for (size_t i = 0; i < inner; i++)
                function(block * length * inner + i, block * inner + i);
        }
    }
};

}  // namespace rltools_py::ops
