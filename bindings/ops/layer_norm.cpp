// layer_norm(x, weights, biases, epsilon) is torch's, over each whole row.
#include <cmath>

#include "core/simd.h"
#include "ops/backward.h"

namespace rltools_py::ops {
namespace {

using namespace simd;

// What the gradient keeps of each row.
template <class T>
struct RowMoments {
    T mean, precision;

    Vector<T> scores(Vector<T> x) const { return (x - mean) * precision; }
};

// The mean of function(inputs[i]...) over a row. Two sums are under way, to hide their latency.
template <class T, class Function, class... Inputs>
T average(size_t width, Function function, const T* first, const Inputs*... more) {
    constexpr size_t W = LANES<T>;
    Vector<T> even{}, odd{};
    size_t i = 0;
    for (; i + 2 * W <= width; i += 2 * W) {
        even += function(load(first + i), load(more + i)...);
        odd += function(load(first + i + W), load(more + i + W)...);
    }
    for (; i < width; i += W) {
        const size_t count = std::min(W, width - i);
        const Vector<T> terms = function(load(first + i, count), load(more + i, count)...);
        even += lane_numbers<T>() < T(count) ? terms : Vector<T>{};
    }
    return sum_lanes<T>(even + odd) / T(width);
}

struct OnRows : Op {
    size_t width;

    explicit OnRows(const Request& request) : width(request.type(0).width) {
        outputs = {request.type(0)};
        rows = outputs[0].rows;
        work = 2 * MOVE * width;
    }
};

template <class T>
struct LayerNorm final : OnRows {
    enum { X, WEIGHTS, BIASES, EPSILON, Y, MOMENTS };

    explicit LayerNorm(const Request& request) : OnRows(request) {
        request.expect(WEIGHTS, outputs[0].with_rows(1));
        request.expect(BIASES, outputs[0].with_rows(1));
        outputs.push_back(outputs[0].with_width(2));
    }

    void run(const KernelCall& call) const override {
        using V = Vector<T>;
        for (size_t row = 0; row < call.rows; row++) {
            const T* x = call.at<T>(X) + row * width;
            const T mean = average(width, [](V a) { return a; }, x);
            const T variance = average(width, [=](V a) { return (a - mean) * (a - mean); }, x);
            const RowMoments<T> moments{mean, 1 / std::sqrt(variance + *call.at<T>(EPSILON))};
            call.at<RowMoments<T>>(MOMENTS)[row] = moments;
            const auto affine = [=](V a, V w, V b) { return moments.scores(a) * w + b; };
            map(width, call.at<T>(Y) + row * width, affine, x, call.at<T>(WEIGHTS),
                call.at<T>(BIASES));
        }
    }

    void gradient(Backward& b) const override {
        if (b.is_differentiable) return differentiable_gradient(b);
        const Term x = b.input(X), moments = b.output(1);
        b.give(BIASES, b.d().apply("dense_biases", {},
                                   {{"inputs", 0}, {"outputs", width}, {"bfloat16", false}}));
        b.give(WEIGHTS, b.d().apply("layer_norm_weights", {x, moments}));
        b.give(X, b.d().apply("layer_norm_inputs", {x, moments, b.input(WEIGHTS)}));
    }

    // The same by general ops, which have gradient rules.
    void differentiable_gradient(Backward& b) const {
        const auto mean = [&](const Term& term) {
            return term.apply("sum", {}, {{"length", width}, {"inner", 1}}) / double(width);
        };
        const Term centered = b.input(X) - mean(b.input(X)), d = b.d() * b.input(WEIGHTS);
        const Term deviation = (mean(centered * centered) + b.input(EPSILON)).apply("sqrt");
        const Term scores = centered / deviation;
        b.give(BIASES, b.d().apply("sum_rows"));
        b.give(WEIGHTS, (b.d() * scores).apply("sum_rows"));
        b.give(X, (d - mean(d) - scores * mean(d * scores)) / deviation);
    }
};

// layer_norm_weights(d, x, moments)
template <class T>
struct LayerNormWeightGradient final : OnRows {
    explicit LayerNormWeightGradient(const Request& request) : OnRows(request) {
        outputs = {outputs[0].with_rows(1)};
        reach = Reach::SUM;
    }

    void run(const KernelCall& call) const override {
        using V = Vector<T>;
        for (size_t row = 0; row < call.rows; row++) {
            const RowMoments<T> moments = call.at<RowMoments<T>>(2)[row];
            const auto add = [=](V sum, V d, V x) { return sum + d * moments.scores(x); };
            map(width, call.at<T>(3), add, call.at<T>(3), call.at<T>(0) + row * width,
                call.at<T>(1) + row * width);
        }
    }
};

// layer_norm_inputs(d, x, moments, weights)
template <class T>
struct LayerNormInputGradient final : OnRows {
    using OnRows::OnRows;

    void run(const KernelCall& call) const override {
        using V = Vector<T>;
        const T* weights = call.at<T>(3);
        for (size_t row = 0; row < call.rows; row++) {
            const T *d_y = call.at<T>(0) + row * width, *x = call.at<T>(1) + row * width;
            const RowMoments<T> m = call.at<RowMoments<T>>(2)[row];
            const T shift = average(width, [](V d, V w) { return d * w; }, d_y, weights);
            const T slope =
                average(width, [=](V d, V w, V a) { return d * w * m.scores(a); }, d_y, weights, x);
            const auto chain = [=](V d, V w, V a) {
                return (d * w - shift - m.scores(a) * slope) * m.precision;
            };
            map(width, call.at<T>(4) + row * width, chain, d_y, weights, x);
        }
    }
};

Values layer_norm(const Request& request) {
    return {emit<LayerNorm>(request)[0]};
}

const Registration ALL[] = {{"layer_norm", layer_norm},
                            {"layer_norm_weights", emit<LayerNormWeightGradient>},
                            {"layer_norm_inputs", emit<LayerNormInputGradient>}};

}  // namespace
}  // namespace rltools_py::ops
