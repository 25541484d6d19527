// matmul(a, b; lines, depth, columns, transpose_a, transpose_b) multiplies the matrices that lie
// one after another in each row. Each result is [lines, columns]. At most one factor is transposed.
#include <algorithm>

#include "ops/backward.h"
#include "ops/dense_kernel.h"

namespace rltools_py::ops {
namespace {

template <class T>
class Matmul final : public Op {
public:
    explicit Matmul(const Request& request)
        : lines_(request.size("lines")),
          depth_(request.size("depth")),
          columns_(request.size("columns")),
          transpose_a_(request.get<bool>("transpose_a")),
          transpose_b_(request.get<bool>("transpose_b")) {
        request.require(lines_ && depth_ && columns_ && !(transpose_a_ && transpose_b_),
                        "sizes above 0, and one plain factor");
        const Type a = request.type(0);
        count_ = a.width / (lines_ * depth_);
        request.expect(0, a.with_width(count_ * lines_ * depth_));
        request.expect(1, a.with_width(count_ * depth_ * columns_));
        outputs = {a.with_width(count_ * lines_ * columns_)};
        rows = a.rows;
        work = double(outputs[0].width) * double(depth_ + MOVE);
    }

    size_t scratch_bytes(size_t, const Counts&) const override {
        const DenseKernel<T> layer = kernel();
        return sizeof(T) * layer.packed_size() +
               layer.scratch_bytes(transpose_a_ ? depth_ : lines_);
    }

    void run(const KernelCall& call) const override {
        for (size_t i = 0; i < call.rows * count_; i++) {
            multiply_one(call.at<T>(0) + i * lines_ * depth_, call.at<T>(1) + i * depth_ * columns_,
                         call.at<T>(2) + i * lines_ * columns_, static_cast<T*>(call.scratch));
        }
    }

    void gradient(Backward& b) const override {
        const Term x = b.input(0), y = b.input(1), d = b.d();
        if (transpose_a_) {
            b.give(0, product(y, d, depth_, columns_, lines_, false, true));
            b.give(1, product(x, d, depth_, lines_, columns_, false, false));
            return;
        }
        b.give(0, product(d, y, lines_, columns_, depth_, false, !transpose_b_));
        b.give(1, transpose_b_ ? product(d, x, columns_, lines_, depth_, true, false)
                               : product(x, d, depth_, lines_, columns_, true, false));
    }

private:
    static Term product(const Term& a, const Term& b, size_t lines, size_t depth, size_t columns,
                        bool transpose_a, bool transpose_b) {
        return a.apply("matmul", {b},
                       {{"lines", lines},
                        {"depth", depth},
                        {"columns", columns},
                        {"transpose_a", transpose_a},
                        {"transpose_b", transpose_b}});
    }

    // The three cases are a dense layer's three products.
    DenseKernel<T> kernel() const {
        if (transpose_b_) return {depth_, columns_};
        return {columns_, transpose_a_ ? lines_ : depth_};
    }

    void multiply_one(const T* a, const T* b, T* c, T* scratch) const {
        constexpr size_t TINY = 128;  // multiply-adds, which are done before a kernel has started
        const DenseKernel<T> layer = kernel();
        if (lines_ * depth_ * columns_ < TINY) {
            multiply_plainly(a, b, c);
        } else if (transpose_b_) {
            T* rest = scratch + layer.packed_size();
            layer.pack(b, scratch, rest);
            layer.forward(lines_, a, b, scratch, nullptr, Activation::IDENTITY, c, c, rest);
        } else if (transpose_a_) {
            std::fill_n(c, lines_ * columns_, T(0));
            layer.add_weight_gradient(depth_, a, lines_, b, c, scratch);
        } else {
            layer.input_gradient(lines_, a, depth_, b, nullptr, c, columns_, scratch);
        }
    }

    void multiply_plainly(const T* a, const T* b, T* c) const {
        for (size_t i = 0; i < lines_; i++) {
            for (size_t j = 0; j < columns_; j++) {
                T sum = 0;
                for (size_t k = 0; k < depth_; k++) {
                    sum += a[transpose_a_ ? k * lines_ + i : i * depth_ + k] *
                           b[transpose_b_ ? j * depth_ + k : k * columns_ + j];
                }
                c[i * columns_ + j] = sum;
            }
        }
    }

    size_t lines_, depth_, columns_, count_;
    bool transpose_a_, transpose_b_;
};

const Registration MATMUL{"matmul", emit<Matmul>};

}  // namespace
}  // namespace rltools_py::ops
