// max_pool and average_pool (x; window), as torch's. An average counts the padding as zeros.
#include <algorithm>
#include <cmath>

#include "core/simd.h"
#include "ops/backward.h"
#include "ops/window.h"

namespace rltools_py::ops {
namespace {

using namespace simd;

// The part of one window that lies inside the image, for one vector of channels.
struct Patch {
    size_t result, corner;  // offsets, among the pooled numbers and among the images
    size_t lanes;
    size_t height, width, line_stride, pixel_stride;

    // Calls function(offset, number of the pixel).
    template <class Function>
    [[gnu::always_inline]] void for_each_pixel(Function function) const {
        for (size_t y = 0, number = 0; y < height; y++) {
            for (size_t x = 0; x < width; x++)
                function(corner + y * line_stride + x * pixel_stride, number++);
        }
    }
};

// The first of equal numbers wins, and so does a NaN.
template <class T>
struct Highest {
    Vector<T> value;
    Vector<Bits<T>> pixel{};

    [[gnu::always_inline]] Highest(const T* x, const Patch& patch)
        : value(load(x + patch.corner, patch.lanes)) {
        patch.for_each_pixel([&](size_t at, size_t number) {
            const Vector<T> other = load(x + at, patch.lanes);
            const auto wins = ~(other <= value) & (value == value);
            pixel = wins ? broadcast(Bits<T>(number)) : pixel;
            value = wins ? other : value;
        });
    }
};

template <class T>
struct OnWindows : Op {
    Window window;
    size_t count;  // of the images in a row

    OnWindows(const Request& request, bool takes_pooled) : window(request) {
        const Window::Extent down = window.down, across = window.across;
        request.require(down.padding < down.kernel && across.padding < across.kernel,
                        "less padding than a window");
        const size_t pooled = window.channels * window.positions(), image = window.image_size();
        const Type x = request.type(0);
        count = x.width / (takes_pooled ? pooled : image);
        request.expect(0, x.with_width(count * (takes_pooled ? pooled : image)));
        outputs = {x.with_width(count * (takes_pooled ? image : pooled))};
        rows = x.rows;
        work = MOVE * double(count * pooled) * double(window.area());
    }

    // The first pixel that a position sees along an axis, and how many.
    static std::pair<size_t, size_t> seen(const Window::Extent& axis, size_t position) {
        const size_t start = position * axis.stride, first = std::max(start, axis.padding);
        return {first - axis.padding,
                std::min(start + axis.kernel, axis.padding + axis.size) - first};
    }

    template <class Function>
    [[gnu::always_inline]] void for_each_patch(size_t given_rows, Function function) const {
        const Window::Extent down = window.down, across = window.across;
        const size_t channels = window.channels, line = across.size * channels;
        const size_t lines = down.positions(), columns = across.positions();
        for (size_t image = 0, result = 0; image < given_rows * count; image++) {
            for (size_t y = 0; y < lines; y++) {
                const auto [top, height] = seen(down, y);
                for (size_t x = 0; x < columns; x++, result += channels) {
                    const auto [left, width] = seen(across, x);
                    const size_t corner = (image * down.size + top) * line + left * channels;
                    size_t c = 0;
                    for (; c + LANES<T> <= channels; c += LANES<T>)
                        function({result + c, corner + c, LANES<T>, height, width, line, channels});
                    if (c < channels)
                        function(
                            {result + c, corner + c, channels - c, height, width, line, channels});
                }
            }
        }
    }
};

template <bool MAX>
struct Pooling {
    template <class T>
    struct Forward final : OnWindows<T> {
        explicit Forward(const Request& request) : OnWindows<T>(request, false) {}

        [[gnu::flatten]] void run(const KernelCall& call) const override {
            const T *x = call.at<T>(0), area = T(this->window.area());
            T* y = call.at<T>(1);
            this->for_each_patch(call.rows, [=](const Patch& patch) {
                if (MAX) return store(y + patch.result, Highest<T>(x, patch).value, patch.lanes);
                Vector<T> sum{};
                patch.for_each_pixel([&](size_t at, size_t) { sum += load(x + at, patch.lanes); });
                store(y + patch.result, sum / area, patch.lanes);
            });
        }

        void gradient(Backward& b) const override {
            b.give(0, MAX ? b.d().apply("max_pool_gradient", {b.input(0)}, b.node.attributes)
                          : b.d().apply("average_pool_gradient", {}, b.node.attributes));
        }
    };

    // Of (d, x), or for the average of d alone.
    template <class T>
    struct PoolGradient final : OnWindows<T> {
        explicit PoolGradient(const Request& request) : OnWindows<T>(request, true) {
            if (MAX) request.expect(1, this->outputs[0]);
        }

        [[gnu::flatten]] void run(const KernelCall& call) const override {
            const T *d = call.at<T>(0), *x = call.at<T>(1), area = T(this->window.area());
            T* d_x = call.at<T>(MAX ? 2 : 1);
            std::fill_n(d_x, call.rows * this->outputs[0].width, T(0));
            this->for_each_patch(call.rows, [=](const Patch& patch) {
                const Vector<T> given = load(d + patch.result, patch.lanes);
                const Vector<T> share = MAX ? given : given / area;
                const auto best = MAX ? Highest<T>(x, patch).pixel : Vector<Bits<T>>{};
                patch.for_each_pixel([&](size_t at, size_t number) {
                    const Vector<T> own = best == Bits<T>(MAX ? number : 0) ? share : Vector<T>{};
                    store(d_x + at, load(d_x + at, patch.lanes) + own, patch.lanes);
                });
            });
        }
    };
};

const Registration ALL[] = {{"max_pool", emit<Pooling<true>::Forward>},
                            {"max_pool_gradient", emit<Pooling<true>::PoolGradient>},
                            {"average_pool", emit<Pooling<false>::Forward>},
                            {"average_pool_gradient", emit<Pooling<false>::PoolGradient>}};

}  // namespace
}  // namespace rltools_py::ops
