// A window that slides over the images in each row. An image is [height, width, channels].
#pragma once

#include "ops/op.h"

namespace rltools_py::ops {

struct Window {
    // Along the height or the width.
    struct Extent {
        size_t size, kernel, stride, padding;

        size_t padded() const { return size + 2 * padding; }
        size_t positions() const { return (padded() - kernel) / stride + 1; }
    };
    size_t channels;
    Extent down, across;

    // From the attribute `channels`, and the pairs `size`, `kernel`, `stride` and `padding`.
    explicit Window(const Request& request)
        : channels(request.size("channels")),
          down(extent(request, 0)),
          across(extent(request, 1)) {}

    size_t image_size() const { return channels * down.size * across.size; }
    size_t positions() const { return down.positions() * across.positions(); }
    size_t area() const { return down.kernel * across.kernel; }

private:
    static Extent extent(const Request& request, size_t axis) {
        const auto of = [&](const char* pair) {
            return size_t(request.get<Integers>(pair).at(axis));
        };
        const Extent made{of("size"), of("kernel"), of("stride"), of("padding")};
        request.require(made.kernel && made.stride && made.kernel <= made.padded(),
                        "a window that fits");
        return made;
    }
};

}  // namespace rltools_py::ops
