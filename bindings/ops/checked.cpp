// checked(x, is_valid; message) is x, or a ValueError unless every number of is_valid is true.
// Since it has no effect, it runs tile by tile, and only if a result needs it.
#include <algorithm>

#include "ops/backward.h"

namespace rltools_py::ops {
namespace {

template <class T>
struct Checked final : Op {
    std::string message;

    explicit Checked(const Request& request) : message(request.get<std::string>("message")) {
        outputs = {request.type(0)};
        request.expect(1, outputs[0]);
        rows = outputs[0].rows;
        work = MOVE * outputs[0].width;
    }

    void run(const KernelCall& call) const override {
        const size_t count = call.rows * outputs[0].width;
        if (std::count(call.at<T>(1), call.at<T>(1) + count, T(0)))
            throw std::invalid_argument(message);
        std::copy_n(call.at<T>(0), count, call.at<T>(2));
    }

    void gradient(Backward& b) const override { b.give(0, b.d()); }
};

const Registration CHECKED{"checked", emit<Checked>};

}  // namespace
}  // namespace rltools_py::ops
