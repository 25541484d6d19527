// layer_norm(x, weights, biases, epsilon) is torch's. A row holds one or more tokens, each as wide
// as the weights.
#include <cmath>

#include "ops/dense_kernel.h"
#include "ops/view.h"

namespace rltools_py::ops {
namespace {

using namespace simd;

// What the gradient keeps of each token.
template <class T>
struct TokenMoments {
    T mean, precision;

    Vector<T> scores(Vector<T> x) const { return (x - mean) * precision; }
};

// The mean of function(inputs[i]...) over a token. Two sums are under way, to hide their latency.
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

struct OnTokens : Op {
    size_t tokens, width;

    OnTokens(const Request& request, size_t tokens) : tokens(tokens) {
        request.require(tokens, "a token in each row");
        outputs = {request.type(0)};
        width = outputs[0].width / tokens;
        rows = outputs[0].rows;
        work = 2 * MOVE * outputs[0].width;
    }
};

template <class T>
struct LayerNorm final : OnTokens {
    enum { X, WEIGHTS, BIASES, EPSILON, Y, MOMENTS };

    explicit LayerNorm(const Request& request)
        : OnTokens(request, request.type(X).width / request.type(WEIGHTS).width) {
        request.expect(X, outputs[0].with_width(tokens * width));
        request.expect(WEIGHTS, {outputs[0].dtype, 1, width});
        request.expect(BIASES, request.type(WEIGHTS));
        outputs.push_back(outputs[0].with_width(2 * tokens));
    }

    void run(const KernelCall& call) const override {
        using V = Vector<T>;
        for (size_t token = 0; token < call.rows * tokens; token++) {
            const T* x = call.at<T>(X) + token * width;
            const T mean = average(width, [](V a) { return a; }, x);
            const T variance = average(width, [=](V a) { return (a - mean) * (a - mean); }, x);
            const TokenMoments<T> moments{mean, 1 / std::sqrt(variance + *call.at<T>(EPSILON))};
            call.at<TokenMoments<T>>(MOMENTS)[token] = moments;
            const auto affine = [=](V a, V w, V b) { return moments.scores(a) * w + b; };
            map(width, call.at<T>(Y) + token * width, affine, x, call.at<T>(WEIGHTS),
                call.at<T>(BIASES));
        }
    }

    void gradient(Backward& b) const override {
        if (b.is_differentiable) return differentiable_gradient(b);
        const Term x = b.input(X), moments = b.output(1);
        b.give(BIASES, bias_gradient(b.d(), width));
        b.give(WEIGHTS, b.d().apply("layer_norm_weights", {x, moments}));
        b.give(X, b.d().apply("layer_norm_inputs", {x, moments, b.input(WEIGHTS)}));
    }

    // The same by general ops, which have gradient rules.
    void differentiable_gradient(Backward& b) const {
        const auto mean = [&](const Term& term) {
            const Term means =
                term.apply("sum", {}, {{"length", width}, {"inner", 1}}) / double(width);
            return tokens == 1 ? means
                               : means.apply("view", {}, view_of(0, {tokens, width}, {1, 0}));
        };
        const Term weights =
            b.input(WEIGHTS).apply("view", {}, view_of(0, {tokens, width}, {0, 1}));
        const Term centered = b.input(X) - mean(b.input(X)), d = b.d() * weights;
        const Term deviation = (mean(centered * centered) + b.input(EPSILON)).apply("sqrt");
        const Term scores = centered / deviation;
        b.give(BIASES, bias_gradient(b.d(), width));
        b.give(WEIGHTS, bias_gradient(b.d() * scores, width));
        b.give(X, (d - mean(d) - scores * mean(d * scores)) / deviation);
    }
};

// layer_norm_weights(d, x, moments)
template <class T>
struct LayerNormWeightGradient final : OnTokens {
    explicit LayerNormWeightGradient(const Request& request)
        : OnTokens(request, request.type(2).width / 2) {
        outputs = {{outputs[0].dtype, 1, width}};
        reach = Reach::SUM;
    }

    void run(const KernelCall& call) const override {
        using V = Vector<T>;
        for (size_t token = 0; token < call.rows * tokens; token++) {
            const TokenMoments<T> moments = call.at<TokenMoments<T>>(2)[token];
            const auto add = [=](V sum, V d, V x) { return sum + d * moments.scores(x); };
            map(width, call.at<T>(3), add, call.at<T>(3), call.at<T>(0) + token * width,
                call.at<T>(1) + token * width);
        }
    }
};

// layer_norm_inputs(d, x, moments, weights)
template <class T>
struct LayerNormInputGradient final : OnTokens {
    explicit LayerNormInputGradient(const Request& request)
        : OnTokens(request, request.type(2).width / 2) {}

    void run(const KernelCall& call) const override {
        using V = Vector<T>;
        const T* weights = call.at<T>(3);
        for (size_t token = 0; token < call.rows * tokens; token++) {
            const T *d_y = call.at<T>(0) + token * width, *x = call.at<T>(1) + token * width;
            const TokenMoments<T> m = call.at<TokenMoments<T>>(2)[token];
            const T shift = average(width, [](V d, V w) { return d * w; }, d_y, weights);
            const T slope =
                average(width, [=](V d, V w, V a) { return d * w * m.scores(a); }, d_y, weights, x);
            const auto chain = [=](V d, V w, V a) {
                return (d * w - shift - m.scores(a) * slope) * m.precision;
            };
            map(width, call.at<T>(4) + token * width, chain, d_y, weights, x);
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
