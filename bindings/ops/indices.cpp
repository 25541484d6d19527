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

[[noreturn]] void refuse_index(double index, double size) {
    throw std::out_of_range("The index " + std::to_string(std::llround(index)) +
                            " is out of bounds for an axis of size " +
                            std::to_string(size_t(size)) + ".");
}

// Calls function(number of the index, number that it names) for indices [outer, taken, inner].
template <class Function>
void for_each_index(const double* indices, size_t blocks, size_t taken, size_t length, size_t inner,
                    Function function) {
    const auto position = [size = double(length)](double index) {
        if (!(index >= -size && index < size)) refuse_index(index, size);
        return size_t(int64_t(index < 0 ? index + size : index));
    };
    if (taken == 1 && inner == 1) {  // an action's log-probability or value
        for (size_t at = 0; at < blocks; at++) function(at, at * length + position(indices[at]));
        return;
    }
    for (size_t block = 0, at = 0; block < blocks; block++) {
        for (size_t k = 0; k < taken; k++) {
            for (size_t i = 0; i < inner; i++, at++)
                function(at, (block * length + position(indices[at])) * inner + i);
        }
    }
}

// take(x, indices; length, inner) is NumPy's take_along_axis.
template <class T>
struct Take final : Op {
    Axis axis;
    size_t taken;

    explicit Take(const Request& request)
        : axis(request), taken(request.type(1).width / axis.reduced_width()) {
        outputs = {request.type(0).with_width(taken * axis.reduced_width())};
        request.expect(1, {Dtype::FLOAT64, rows = outputs[0].rows, outputs[0].width});
        work = 2 * MOVE * outputs[0].width;
    }

    void run(const KernelCall& call) const override {
        const T* x = call.at<T>(0);
        T* y = call.at<T>(2);
        for_each_index(call.at<double>(1), call.rows * axis.outer, taken, axis.length, axis.inner,
                       [&](size_t at, size_t named) { y[at] = x[named]; });
    }

    void gradient(Backward& b) const override {
        const Attributes sizes{
            {"length", taken}, {"inner", axis.inner}, {"output_length", axis.length}};
        b.give(0, b.d().apply("put", {b.input(1)}, sizes));
    }
};

// put(d, indices; length, inner, output_length) is take's gradient.
template <class T>
struct Put final : Op {
    Axis axis;
    size_t length;

    explicit Put(const Request& request) : axis(request), length(request.size("output_length")) {
        outputs = {request.type(0).with_width(length * axis.reduced_width())};
        request.expect(1, {Dtype::FLOAT64, rows = outputs[0].rows, axis.width()});
        work = 2 * MOVE * outputs[0].width;
    }

    void run(const KernelCall& call) const override {
        const T* d = call.at<T>(0);
        T* y = call.at<T>(2);
        std::fill_n(y, call.rows * outputs[0].width, T(0));
        for_each_index(call.at<double>(1), call.rows * axis.outer, axis.length, length, axis.inner,
                       [&](size_t at, size_t named) { y[named] += d[at]; });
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
