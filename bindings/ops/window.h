// A window that slides over each row, which is an image, [channels, height, width].
#pragma once

#include "ops/op.h"

namespace rltools_py::ops {

struct Window {
    // Along the height or the width.
    struct Extent {
        size_t size, kernel, stride, padding;

        size_t padded() const { return size + 2 * padding; }
        size_t places() const { return (padded() - kernel) / stride + 1; }
    };
    // The first attributes of its op: the channels, and then the two extents.
    static constexpr size_t ATTRIBUTES = 9;

    size_t channels;
    Extent down, across;
    Attributes attributes;  // all of its op's

    explicit Window(const Request& request)
        : channels(request.size(0)),
          down(extent(request, 1)),
          across(extent(request, 5)),
          attributes(request.attributes) {}

    size_t image_size() const { return channels * down.size * across.size; }
    size_t places() const { return down.places() * across.places(); }

private:
    static Extent extent(const Request& request, size_t first) {
        const Extent made{request.size(first), request.size(first + 1), request.size(first + 2),
                          request.size(first + 3)};
        request.require(made.kernel && made.stride && made.kernel <= made.padded(),
                        "a window that fits");
        return made;
    }
};

}  // namespace rltools_py::ops
