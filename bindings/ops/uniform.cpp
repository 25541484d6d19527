// uniform(keys; first, width, dtype) draws evenly from [0, 1), with float32's resolution. A row's
// numbers follow from its key and their places, which start at `first`.
#include "ops/op.h"

namespace rltools_py::ops {
namespace {

// SplitMix64.
inline uint64_t hash(uint64_t key, uint64_t place) {
    uint64_t z = key + (place + 1) * 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    return (z ^ (z >> 27)) * 0x94d049bb133111eb;
}

struct Uniform final : Op {
    size_t first;

    explicit Uniform(const Request& request) : first(request.size(0)) {
        request.expect(0, {Dtype::INT64, rows = request.type(0).rows, 1});
        outputs = {{Dtype(request.size(2)), rows, request.size(1)}};
        request.require(is_float(outputs[0].dtype), "floats");
        work = 2 * MOVE * outputs[0].width;
    }

    void run(const Call& call) const override {
        with_float(outputs[0].dtype, [&](auto zero) {
            using T = decltype(zero);
            const size_t width = outputs[0].width;
            const uint64_t* keys = call.at<uint64_t>(0);
            T* y = call.at<T>(1);
            for (size_t i = 0; i < width; i++) {
                for (size_t row = 0; row < call.rows; row++)
                    y[row * width + i] = T(int32_t(hash(keys[row], first + i) >> 40)) * T(0x1p-24);
            }
        });
    }
};

Values uniform(const Request& request) {
    return request.builder.add(request.name, std::make_shared<Uniform>(request), request.inputs);
}

const Registration UNIFORM{"uniform", uniform};

}  // namespace
}  // namespace rltools_py::ops
