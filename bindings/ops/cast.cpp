// cast(x; dtype). Integers are worked on as float64, so one that this cannot hold is an error.
#include <cmath>
#include <type_traits>

#include "ops/backward.h"

namespace rltools_py::ops {
namespace {

template <class From, class To>
void convert(const From* x, size_t count, To* y) {
    if constexpr (std::is_same_v<From, int64_t> || std::is_same_v<To, int64_t>) {
        bool exact = true;
        for (size_t i = 0; i < count; i++) exact &= std::abs(double(x[i])) < 0x1p53;
        if (!exact) throw std::invalid_argument("An integer is NaN, or not within 2**53 of 0.");
    }
    constexpr bool FLAGS = std::is_same_v<From, uint8_t> || std::is_same_v<To, uint8_t>;
    for (size_t i = 0; i < count; i++) y[i] = FLAGS ? To(x[i] != 0) : To(x[i]);
}

struct Cast final : Op {
    Dtype from, to;

    explicit Cast(const Request& request)
        : from(request.type(0).dtype), to(Dtype(request.size(0))) {
        outputs = {{to, rows = request.type(0).rows, request.type(0).width}};
        work = MOVE * outputs[0].width;
        is_differentiable = broadcasts_gradient = is_float(from) && is_float(to);
    }

    void run(const Call& call) const override {
        with_item(from, [&](auto source) {
            with_item(to, [&](auto target) {
                convert(call.at<decltype(source)>(0), call.rows * outputs[0].width,
                        call.at<decltype(target)>(1));
            });
        });
    }

    void gradient(Backward& b) const override {
        b.give(0, b.d().apply("cast", {}, {int64_t(from)}));
    }
};

Values cast(const Request& request) {
    request.require(request.size(0) <= size_t(Dtype::BOOL), "a dtype");
    if (Dtype(request.size(0)) == request.type(0).dtype) return request.inputs;
    return request.builder.add(request.name, std::make_shared<Cast>(request), request.inputs);
}

const Registration CAST{"cast", cast};

}  // namespace
}  // namespace rltools_py::ops
