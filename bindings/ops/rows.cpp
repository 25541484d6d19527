// Ops between rows and shared values.
#include <algorithm>
#include <cstring>

#include "core/arrays.h"
#include "ops/backward.h"

namespace rltools_py::ops {
namespace {

// repeat_rows(x; rows)
template <class T>
struct RepeatRows final : Op {
    explicit RepeatRows(const Request& request) {
        request.require(request.type(0).is_shared(), "a single row");
        outputs = {request.type(0).with_rows(rows = request.size(0))};
        work = MOVE * outputs[0].width;
        is_differentiable = true;
    }

    void run(const Call& call) const override {
        const size_t width = outputs[0].width, size = call.rows * width;
        T* y = call.at<T>(1);
        if (width == 1) return void(std::fill_n(y, size, *call.at<T>(0)));
        std::copy_n(call.at<T>(0), width, y);
        for (size_t done = width; done < size; done *= 2) {
            std::copy_n(y, std::min(done, size - done), y + done);
        }
    }

    void gradient(Backward& b) const override { b.give(0, b.d().apply("sum_rows")); }
};

// Adds in float64, so that a long batch loses nothing.
template <class T>
struct SumRows final : Op {
    explicit SumRows(const Request& request) {
        outputs = {{Dtype::FLOAT64, 1, request.type(0).width}};
        rows = request.type(0).rows;
        work = MOVE * outputs[0].width;
        reach = Reach::SUM;
        is_differentiable = broadcasts_gradient = true;
    }

    void run(const Call& call) const override {
        const size_t width = outputs[0].width;
        const T* x = call.at<T>(0);
        double* sums = call.at<double>(1);
        if (width == 1) {
            *sums += Arrays<T>::sum(x, call.rows);
            return;
        }
        for (size_t row = 0; row < call.rows; row++, x += width) {
            for (size_t i = 0; i < width; i++) sums[i] += x[i];
        }
    }

    void gradient(Backward& b) const override {
        b.give(0, b.d().apply("cast", {}, {int64_t(b.input(0).type().dtype)}));
    }
};

// sum_rows(x) is in x's dtype, and sum_rows(x; dtype) in that one.
Values sum_rows(const Request& request) {
    const Type type = request.type(0);
    const Values sums = type.is_shared() ? request.inputs : emit<SumRows>(request);
    const int64_t dtype = request.attributes.empty() ? int64_t(type.dtype) : request.attributes[0];
    return request.builder.apply("cast", sums, {dtype});
}

// count_rows(; rows, dtype) is that number, even if only a call gives it.
struct CountRows final : Op {
    size_t counted;

    explicit CountRows(const Request& request) : counted(request.size(0)) {
        outputs = {{Dtype(request.size(1)), 1, 1}};
        request.require(is_float(outputs[0].dtype), "floats");
    }

    void run(const Call& call) const override {
        with_float(outputs[0].dtype, [&](auto zero) {
            *call.at<decltype(zero)>(0) = decltype(zero)(call.counts.of(counted));
        });
    }
};

Values count_rows(const Request& request) {
    return request.add(std::make_shared<CountRows>(request));
}

// reshape(x; rows) has the same numbers in that many rows. Without the attribute, it is a copy.
struct Reshape final : Op {
    Type from;

    explicit Reshape(const Request& request) : from(request.type(0)) {
        outputs = {from};
        rows = from.rows;
        work = MOVE * from.width;
        is_differentiable = true;
        if (request.attributes.empty()) return;
        const size_t to = request.size(0);
        request.require(to && from.rows < ANY_ROWS && from.rows * from.width % to == 0,
                        "sizes that are fixed, and fit");
        outputs = {{from.dtype, to, from.rows * from.width / to}};
        reach = Reach::ALL;
    }

    void run(const Call& call) const override {
        std::memcpy(call.operands[1], call.operands[0], call.rows * from.row_bytes());
    }

    void gradient(Backward& b) const override {
        b.give(0, b.d().apply("reshape", {}, {int64_t(from.rows)}));
    }
};

Values copy(const Request& request) {
    return request.add(std::make_shared<Reshape>(request));
}

Values reshape(const Request& request) {
    return request.size(0) == request.type(0).rows ? request.inputs : copy(request);
}

const Registration ALL[] = {{"repeat_rows", emit<RepeatRows>},
                            {"sum_rows", sum_rows},
                            {"count_rows", count_rows},
                            {"copy", copy},
                            {"reshape", reshape}};

}  // namespace
}  // namespace rltools_py::ops
