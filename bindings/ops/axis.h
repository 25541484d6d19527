// An axis within a row, which is seen as [outer, length, inner].
#pragma once

#include "ops/op.h"

namespace rltools_py::ops {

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

    // The columns for `select` that repeat a reduced row along the axis.
    Integers repeated() const {
        Integers columns(width());
        for (size_t j = 0; j < columns.size(); j++) {
            columns[j] = int64_t(j / (length * inner) * inner + j % inner);
        }
        return columns;
    }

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
