// uniform(keys; first, width, dtype) draws uniformly from [0, 1), with float32's resolution. A
// row's numbers follow from its key and their positions, which start at `first`.
#include "ops/op.h"
#include "ops/scalars.h"

namespace rltools_py::ops {
namespace {

struct Uniform final : Op {
    size_t first;

    explicit Uniform(const Request& request) : first(request.size("first")) {
        request.expect(0, {Dtype::INT64, rows = request.type(0).rows, 1});
        outputs = {{request.get<Dtype>("dtype"), rows, request.size("width")}};
        request.require(is_float(outputs[0].dtype), "floats");
        work = 2 * MOVE * outputs[0].width;
    }

    void run(const KernelCall& call) const override {
        with_float(outputs[0].dtype, [&](auto zero) {
            using T = decltype(zero);
            const size_t width = outputs[0].width;
            const uint64_t* keys = call.at<uint64_t>(0);
            T* y = call.at<T>(1);
            for (size_t i = 0; i < width; i++) {
                for (size_t row = 0; row < call.rows; row++)
                    y[row * width + i] = uniform_at<T>(keys[row], first + i);
            }
        });
    }
};

Values uniform(const Request& request) {
    return request.add(std::make_shared<Uniform>(request));
}

const Registration UNIFORM{"uniform", uniform};

}  // namespace
}  // namespace rltools_py::ops
