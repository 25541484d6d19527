// Ops on the order of the numbers along an axis.
#include <algorithm>
#include <numeric>

#include "core/simd.h"
#include "ops/axis.h"
#include "ops/backward.h"
#include "ops/scalars.h"

namespace rltools_py::ops {
namespace {

// cumsum(x; length, inner, reverse)
template <class T>
struct Cumsum final : Op {
    Axis axis;
    bool backwards;

    explicit Cumsum(const Request& request)
        : axis(request), backwards(request.get<bool>("reverse")) {
        outputs = {request.type(0)};
        rows = outputs[0].rows;
        work = MOVE * axis.width();
    }

    void run(const KernelCall& call) const override {
        axis.for_each_line(call.rows, [&](size_t start, size_t) {
            T sum = 0;
            for (size_t k = 0; k < axis.length; k++) {
                const size_t at = start + (backwards ? axis.length - 1 - k : k) * axis.inner;
                call.at<T>(1)[at] = sum += call.at<T>(0)[at];
            }
        });
    }

    void gradient(Backward& b) const override {
        Attributes attributes = axis.attributes();
        attributes.emplace("reverse", !backwards);
        b.give(0, b.d().apply("cumsum", {}, attributes));
    }
};

// argsort(x; length, inner) is stable, and puts NaN last.
template <class T>
struct Argsort final : Op {
    using Key = decltype(sorting_key(T{}));
    // Up to this length, counting the lesser keys on whole vectors beats a sort's branches.
    static constexpr size_t SHORT = 256;
    Axis axis;

    explicit Argsort(const Request& request) : axis(request) {
        outputs = {{Dtype::FLOAT64, rows = request.type(0).rows, axis.width()}};
        work = 8 * MOVE * axis.width();
        is_constant = true;
    }

    size_t scratch_bytes(size_t, const Counts&) const override { return 16 * axis.length; }

    void run(const KernelCall& call) const override {
        const size_t length = axis.length;
        size_t* order = static_cast<size_t*>(call.scratch);
        Key* keys = reinterpret_cast<Key*>(order + length);
        axis.for_each_line(call.rows, [&](size_t start, size_t) {
            for (size_t k = 0; k < length; k++)
                keys[k] = sorting_key(call.at<T>(0)[start + k * axis.inner]);
            length <= SHORT ? count_ranks(keys, order) : sort(keys, order, call.progress);
            for (size_t k = 0; k < length; k++)
                call.at<double>(1)[start + k * axis.inner] = double(int64_t(order[k]));
        });
    }

    void count_ranks(const Key* keys, size_t* order) const {
        const Key length = Key(axis.length);
        for (Key k = 0; k < length; k++) {
            Key rank = 0;
            for (Key j = 0; j < length; j++) rank += keys[j] - Key(j < k) < keys[k];
            order[rank] = size_t(k);
        }
    }

    void sort(const Key* keys, size_t* order, Progress& progress) const {
        std::iota(order, order + axis.length, size_t(0));
        std::sort(order, order + axis.length, [&](size_t a, size_t b) {
            progress.advance(MOVE);
            return std::pair(keys[a], a) < std::pair(keys[b], b);
        });
    }
};

const Registration ALL[] = {{"cumsum", emit<Cumsum>}, {"argsort", emit<Argsort>}};

}  // namespace
}  // namespace rltools_py::ops
