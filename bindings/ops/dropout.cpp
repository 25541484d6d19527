// dropout(x, keys, scale; threshold) zeroes each number whose hash is below the threshold, and
// scales the others. The hash is of its column and its row's key, so tiles and threads change
// nothing, and the gradient needs no mask to be kept.
#include "ops/backward.h"
#include "ops/scalars.h"

namespace rltools_py::ops {
namespace {

template <class T>
struct Dropout final : Op {
    enum { X, KEYS, SCALE, Y };
    uint32_t threshold;

    explicit Dropout(const Request& request) : threshold(uint32_t(request.size("threshold"))) {
        outputs = {request.type(X)};
        request.expect(KEYS, {Dtype::INT64, rows = outputs[0].rows, 1});
        request.expect(SCALE, {outputs[0].dtype, 1, 1});
        work = MOVE * outputs[0].width;
    }

    void run(const KernelCall& call) const override {
        const uint32_t width = uint32_t(outputs[0].width), least = threshold;
        const T scale = *call.at<T>(SCALE);
        for (size_t row = 0; row < call.rows; row++) {
            const uint64_t key = call.at<uint64_t>(KEYS)[row];
            const T* __restrict x = call.at<T>(X) + row * width;
            T* __restrict y = call.at<T>(Y) + row * width;
            for (uint32_t i = 0; i < width; i++)
                y[i] = x[i] * (dropout_hash(i, key) < least ? 0 : scale);
        }
    }

    void gradient(Backward& b) const override {
        b.give(X, b.d().apply("dropout", {b.input(KEYS), b.input(SCALE)}, b.node.attributes));
    }
};

const Registration DROPOUT{"dropout", emit<Dropout>};

}  // namespace
}  // namespace rltools_py::ops
