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
        outputs = {request.type(0).with_rows(rows = request.size("rows"))};
        work = MOVE * outputs[0].width;
    }

    void run(const KernelCall& call) const override {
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
        broadcasts_gradient = true;
    }

    void run(const KernelCall& call) const override {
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
        b.give(0, b.d().apply("cast", {}, {{"dtype", b.input(0).type().dtype}}));
    }
};

// sum_rows(x) is in x's dtype, and sum_rows(x; dtype) in that one.
Values sum_rows(const Request& request) {
    const Type type = request.type(0);
    const Values sums = type.is_shared() ? request.inputs : emit<SumRows>(request);
    const Dtype dtype = request.has("dtype") ? request.get<Dtype>("dtype") : type.dtype;
    return request.builder.apply("cast", sums, {{"dtype", dtype}});
}

// count_rows(; rows, dtype) is that number, even if only a call gives it.
struct CountRows final : Op {
    size_t counted;

    explicit CountRows(const Request& request) : counted(request.size("rows")) {
        outputs = {{request.get<Dtype>("dtype"), 1, 1}};
        request.require(is_float(outputs[0].dtype), "floats");
    }

    void run(const KernelCall& call) const override {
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
        if (!request.has("rows")) return;
        const size_t to = request.size("rows");
        request.require(to && from.rows < ANY_ROWS && from.rows * from.width % to == 0,
                        "sizes that are fixed, and fit");
        outputs = {{from.dtype, to, from.rows * from.width / to}};
        reach = Reach::ALL;
    }

    void run(const KernelCall& call) const override {
        std::memcpy(call.operands[1], call.operands[0], call.rows * from.row_bytes());
    }

    void gradient(Backward& b) const override {
        b.give(0, b.d().apply("reshape", {}, {{"rows", from.rows}}));
    }
};

Values copy(const Request& request) {
    return request.add(std::make_shared<Reshape>(request));
}

Values reshape(const Request& request) {
    return request.size("rows") == request.type(0).rows ? request.inputs : copy(request);
}

const Registration ALL[] = {{"repeat_rows", emit_on_items<RepeatRows>},
                            {"sum_rows", sum_rows},
                            {"count_rows", count_rows},
                            {"copy", copy},
                            {"reshape", reshape}};

}  // namespace
}  // namespace rltools_py::ops
