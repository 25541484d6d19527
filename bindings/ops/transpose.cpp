// transpose(x; columns) transposes each row, which is a matrix of that many columns.
#include "core/simd.h"
#include "ops/backward.h"

namespace rltools_py::ops {
namespace {

using namespace simd;

template <class T>
struct Transpose final : Op {
    size_t columns, lines;

    explicit Transpose(const Request& request)
        : columns(request.size("columns")),
          lines(request.type(0).width / std::max<size_t>(columns, 1)) {
        outputs = {request.type(0).with_width(lines * columns)};
        request.expect(0, outputs[0]);
        rows = outputs[0].rows;
        work = MOVE * outputs[0].width;
    }

    void run(const KernelCall& call) const override {
        constexpr size_t W = LANES<T>;
        const size_t size = lines * columns;
        for (size_t row = 0; row < call.rows; row++) {
            const T* x = call.at<T>(0) + row * size;
            T* y = call.at<T>(1) + row * size;
            if (lines < W || columns < W) {
                for (size_t i = 0; i < lines; i++) {
                    for (size_t j = 0; j < columns; j++) y[j * lines + i] = x[i * columns + j];
                }
                continue;
            }
            // The last square of each direction overlaps the one before it.
            for (size_t i = 0; i < lines; i += W) {
                for (size_t j = 0; j < columns; j += W)
                    move_square(x, y, std::min(i, lines - W), std::min(j, columns - W));
            }
        }
    }

    void move_square(const T* x, T* y, size_t line, size_t column) const {
        const size_t from = columns, to = lines;
        Vector<T> square[LANES<T>];
#pragma GCC unroll 16
        for (size_t k = 0; k < LANES<T>; k++) square[k] = load(x + (line + k) * from + column);
        transpose<T>(square);
#pragma GCC unroll 16
        for (size_t k = 0; k < LANES<T>; k++) store(y + (column + k) * to + line, square[k]);
    }

    void gradient(Backward& b) const override {
        b.give(0, b.d().apply("transpose", {}, {{"columns", lines}}));
    }
};

const Registration TRANSPOSE{"transpose", emit<Transpose>};

}  // namespace
}  // namespace rltools_py::ops
