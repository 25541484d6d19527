// join(x, y, ...) puts the columns of its inputs side by side.
#include <algorithm>
#include <numeric>

#include "core/copy.h"
#include "ops/view.h"

namespace rltools_py::ops {
namespace {

template <class T>
class Join final : public Op {
public:
    explicit Join(const Request& request) {
        for (size_t i = 0; i < request.inputs.size(); i++) {
            widths_.push_back(request.type(i).width);
            request.expect(i, request.type(0).with_width(widths_.back()));
        }
        outputs = {request.type(0).with_width(std::reduce(widths_.begin(), widths_.end()))};
        rows = outputs[0].rows;
        work = MOVE * outputs[0].width;
    }

    void run(const KernelCall& call) const override {
        constexpr size_t NARROW = 8;  // under this, a loop beats a call of memcpy for each row
        const size_t rows = call.rows, whole = outputs[0].width;
        T* to = call.at<T>(widths_.size());
        if (whole == widths_.size()) {
            if (whole == 2) return interleave<2>(call, to);
            if (whole == 3) return interleave<3>(call, to);
            if (whole == 4) return interleave<4>(call, to);
        }
        for (size_t input = 0; input < widths_.size(); input++) {
            const size_t width = widths_[input];
            const T* from = call.at<T>(input);
            if (width < NARROW) {
                for (size_t i = 0; i < width; i++) {
                    for (size_t row = 0; row < rows; row++)
                        to[row * whole + i] = from[row * width + i];
                }
            } else {
                for (size_t row = 0; row < rows; row++) {
                    copy_bytes(to + row * whole, from + row * width, width * sizeof(T));
                }
            }
            to += width;
        }
    }

    void gradient(Backward& b) const override {
        for (size_t input = 0, first = 0; input < widths_.size(); first += widths_[input++]) {
            if (b.wanted[input])
                b.give(input, b.d().apply("view", {}, view_of(first, {widths_[input]}, {1})));
        }
    }

private:
    // Single columns. With their number known, the compiler shuffles whole vectors.
    template <size_t COUNT>
    static void interleave(const KernelCall& call, T* __restrict to) {
        const T* columns[COUNT];
        for (size_t i = 0; i < COUNT; i++) columns[i] = call.at<T>(i);
        for (size_t row = 0, rows = call.rows; row < rows; row++) {
            for (size_t i = 0; i < COUNT; i++) to[row * COUNT + i] = columns[i][row];
        }
    }

    std::vector<size_t> widths_;
};

Values join(const Request& request) {
    return request.inputs.size() == 1 ? request.inputs : emit_on_items<Join>(request);
}

const Registration JOIN{"join", join};

}  // namespace
}  // namespace rltools_py::ops
