// Ops that give or take indices along an axis. An index is a float64.
#include <algorithm>
#include <cmath>

#include "core/vector_math.h"
#include "ops/axis.h"
#include "ops/backward.h"
#include "ops/scalars.h"

namespace rltools_py::ops {
namespace {

// argmax(x; length, inner). As in NumPy, the first of several wins, and so does a NaN.
template <class T>
struct Argmax final : Op {
    Axis axis;

    explicit Argmax(const Request& request) : axis(request) {
        outputs = {{Dtype::FLOAT64, rows = request.type(0).rows, axis.reduced_width()}};
        work = MOVE * axis.width();
        is_constant = true;
    }

    void run(const KernelCall& call) const override {
        axis.for_each_line(call.rows, [&](size_t start, size_t line) {
            const T* x = call.at<T>(0) + start;
            size_t best = 0;
            T highest = x[0];
            for (size_t k = 1; k < axis.length; k++) {
                const T number = x[k * axis.inner];
                const bool wins = beats(number, highest);
                best = wins ? k : best;
                highest = wins ? number : highest;
            }
            call.at<double>(1)[line] = double(best);
        });
    }
};

// A lookup along an axis of [outer, length, inner]. Its indices are [outer, taken, inner], or with
// the attribute `blocks` [outer, taken], and each then names `inner` adjoining numbers.
struct Lookup {
    size_t outer, length, inner, taken, block;

    size_t index_width() const { return outer * taken * inner / block; }
    Attributes attributes(size_t given_length) const {
        return {{"length", given_length}, {"inner", inner}, {"blocks", block > 1}};
    }

    // Calls function(offset among the taken numbers, offset in the tables) for each index.
    template <class Function>
    void for_each(const double* indices, size_t rows, size_t table_stride,
                  Function function) const {
        if (index_width() == 1) {  // an action's log-probability or value
            for (size_t row = 0; row < rows; row++)
                function(row * inner,
                         row * table_stride + position_of(indices[row], length) * inner);
            return;
        }
        for (size_t row = 0, at = 0; row < rows; row++) {
            for (size_t line = 0; line < outer; line++) {
                const size_t first = row * table_stride + line * length * inner;
                for (size_t i = 0, end = at + taken * inner; at < end; at += block) {
                    function(at, first + position_of(*indices++, length) * inner + i);
                    if (block != inner) i = i + 1 == inner ? 0 : i + 1;
                }
            }
        }
    }
};

size_t block_of(const Request& request) {
    return request.get<bool>("blocks") ? request.size("inner") : 1;
}

// take(x, indices; length, inner, blocks) is NumPy's take_along_axis. x may be one row for all.
template <class T>
struct Take final : Op {
    Lookup lookup;
    size_t table_stride;

    explicit Take(const Request& request) {
        const Axis axis(request);
        const Type x = request.type(0), indices = request.type(1);
        const size_t block = block_of(request),
                     taken = indices.width * block / axis.reduced_width();
        lookup = {axis.outer, axis.length, axis.inner, taken, block};
        table_stride = x.is_shared() ? 0 : x.width;
        rows = x.is_shared() ? indices.rows : x.rows;
        outputs = {{x.dtype, rows, taken * axis.reduced_width()}};
        request.expect(1, {Dtype::FLOAT64, rows, lookup.index_width()});
        work = 2 * MOVE * outputs[0].width;
    }

    void run(const KernelCall& call) const override {
        const T* x = call.at<T>(0);
        T* y = call.at<T>(2);
        const auto each = [&](auto function) {
            lookup.for_each(call.at<double>(1), call.rows, table_stride, function);
        };
        if (lookup.block == 1) return each([=](size_t at, size_t named) { y[at] = x[named]; });
        each([=, block = lookup.block](size_t at, size_t named) {
            simd::map(block, y + at, [](auto numbers) { return numbers; }, x + named);
        });
    }

    void gradient(Backward& b) const override {
        Attributes attributes = lookup.attributes(lookup.taken);
        attributes.emplace("output_length", lookup.length);
        if (!table_stride && rows > 1) attributes.emplace("shared", true);
        b.give(0, b.d().apply("put", {b.input(1)}, attributes));
    }
};

// put(d, indices; length, inner, blocks, output_length) adds each number to the one of zeros that
// its index names. It is take's gradient, and take is its own. With the attribute `shared`, all
// rows add to one.
template <class T>
struct Put final : Op {
    Lookup lookup;
    size_t table_stride = 0;

    explicit Put(const Request& request) {
        const Axis axis(request);
        lookup = {axis.outer, request.size("output_length"), axis.inner, axis.length,
                  block_of(request)};
        outputs = {request.type(0).with_width(lookup.length * axis.reduced_width())};
        request.expect(1, {Dtype::FLOAT64, rows = outputs[0].rows, lookup.index_width()});
        work = 2 * MOVE * double(axis.width());
        if (request.has("shared")) {
            outputs[0].rows = 1;
            reach = Reach::SUM;
        } else {
            table_stride = outputs[0].width;
            work += 2 * MOVE * double(table_stride);
        }
    }

    void run(const KernelCall& call) const override {
        const T* d = call.at<T>(0);
        T* y = call.at<T>(2);
        std::fill_n(y, call.rows * table_stride, T(0));
        const auto each = [&](auto function) {
            lookup.for_each(call.at<double>(1), call.rows, table_stride, function);
        };
        if (lookup.block == 1) return each([=](size_t at, size_t named) { y[named] += d[at]; });
        each([=, block = lookup.block](size_t at, size_t named) {
            simd::map(block, y + named, [](auto a, auto b) { return a + b; }, y + named, d + at);
        });
    }

    void gradient(Backward& b) const override {
        b.give(0, b.d().apply("take", {b.input(1)}, lookup.attributes(lookup.length)));
    }
};

// choose(probabilities, noise) draws a column of each row. The noise is standard normal, so that
// every policy runs on one stream. A row with a NaN gives NaN.
template <class T>
struct Choose final : Op {
    size_t count;

    explicit Choose(const Request& request) : count(request.type(0).width) {
        request.expect(1, request.type(0).with_width(1));
        outputs = {{Dtype::FLOAT64, rows = request.type(0).rows, 1}};
        work = MOVE * (count + 16);
        is_constant = true;
    }

    void run(const KernelCall& call) const override {
        using namespace simd;
        for (size_t first = 0; first < call.rows; first += LANES<T>) {
            const size_t rows = std::min(LANES<T>, call.rows - first);
            Vector<T> rest = normal_cdf(load(call.at<T>(1) + first, rows)),
                      chosen = broadcast(T(NAN));
            for (size_t i = 0; i < count; i++) {
                const Vector<T> share = load_column(call.at<T>(0) + first * count, count, i, rows);
                pass_share(share, broadcast(T(i)), rest, chosen);
            }
            for (size_t i = 0; i < rows; i++) call.at<double>(2)[first + i] = chosen[i];
        }
    }
};

const Registration ALL[] = {
    {"argmax", emit<Argmax>}, {"take", emit<Take>}, {"put", emit<Put>}, {"choose", emit<Choose>}};

}  // namespace
}  // namespace rltools_py::ops
