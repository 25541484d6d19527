// max_pool and average_pool (x; window), as torch's, with no padding.
#include "ops/backward.h"
#include "ops/scalars.h"
#include "ops/window.h"

namespace rltools_py::ops {
namespace {

struct OnWindows : Op {
    Window window;

    explicit OnWindows(const Request& request) : window(request) {
        request.require(!window.down.padding && !window.across.padding, "no padding");
        rows = request.type(0).rows;
        work = MOVE * double(pooled_size() * area());
    }

    size_t pooled_size() const { return window.channels * window.positions(); }
    size_t area() const { return window.down.kernel * window.across.kernel; }

    // Calls function(number of the result, offset of its window's corner).
    template <class Function>
    void for_each_window(size_t count, Function function) const {
        const Window::Extent down = window.down, across = window.across;
        const size_t lines = down.positions(), columns = across.positions();
        for (size_t plane = 0, result = 0; plane < count * window.channels; plane++) {
            for (size_t y = 0; y < lines; y++) {
                const size_t start = (plane * down.size + y * down.stride) * across.size;
                for (size_t x = 0; x < columns; x++) function(result++, start + x * across.stride);
            }
        }
    }

    template <class Function>
    void for_each_number(size_t corner, Function function) const {
        for (size_t y = 0; y < window.down.kernel; y++, corner += window.across.size) {
            for (size_t x = 0; x < window.across.kernel; x++) function(corner + x);
        }
    }

    template <class T>
    size_t highest(const T* x, size_t corner) const {
        size_t best = corner;
        T top = x[corner];
        for_each_number(corner, [&](size_t at) {
            const bool wins = beats(x[at], top);
            best = wins ? at : best;
            top = wins ? x[at] : top;
        });
        return best;
    }
};

template <bool MAX>
struct Pooling {
    template <class T>
    struct Forward final : OnWindows {
        explicit Forward(const Request& request) : OnWindows(request) {
            request.expect(0, request.type(0).with_width(window.image_size()));
            outputs = {request.type(0).with_width(pooled_size())};
        }

        void run(const KernelCall& call) const override {
            const T* x = call.at<T>(0);
            T* y = call.at<T>(1);
            for_each_window(call.rows, [&](size_t result, size_t corner) {
                T sum = 0;
                if (!MAX) for_each_number(corner, [&](size_t at) { sum += x[at]; });
                y[result] = MAX ? x[highest(x, corner)] : sum / T(area());
            });
        }

        void gradient(Backward& b) const override {
            b.give(0, MAX ? b.d().apply("max_pool_gradient", {b.input(0)}, b.node.attributes)
                          : b.d().apply("average_pool_gradient", {}, b.node.attributes));
        }
    };

    // Of (d, x), or for the average of d alone.
    template <class T>
    struct PoolGradient final : OnWindows {
        explicit PoolGradient(const Request& request) : OnWindows(request) {
            outputs = {request.type(0).with_width(window.image_size())};
        }

        void run(const KernelCall& call) const override {
            const T* d = call.at<T>(0);
            T* d_x = call.at<T>(MAX ? 2 : 1);
            std::fill_n(d_x, call.rows * window.image_size(), T(0));
            for_each_window(call.rows, [&](size_t result, size_t corner) {
                if (MAX) {
                    d_x[highest(call.at<T>(1), corner)] += d[result];
                } else {
                    const T share = d[result] / T(area());
                    for_each_number(corner, [&](size_t at) { d_x[at] += share; });
                }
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
