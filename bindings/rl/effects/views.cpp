// Reading and writing a component's arrays, whatever their strides and dtype.
#include <atomic>

#include <cstring>

#include "core/gather.h"
#include "core/pool.h"
#include "ops/axis.h"
#include "rl/effects/effect.h"
#include "rl/parameters.h"

namespace rltools_py::rl::effects {
namespace {

// An array as runs of adjoining bytes.
class Runs {
public:
    // Of its axes from `first_axis` on.
    Runs(const ops::ArrayView& view, size_t first_axis)
        : bytes(view.item_bytes), view_(view), first_axis_(first_axis), end_(view.shape.size()) {
        while (end_ > first_axis &&
               (view.strides[end_ - 1] == int64_t(bytes) || view.shape[end_ - 1] == 1))
            bytes *= size_t(view.shape[--end_]);
    }

    bool is_one() const { return end_ == first_axis_; }

    // Calls function(address) on each, in C's order.
    template <class Function>
    void for_each(char* start, const Function& function) const {
        visit(first_axis_, start, function);
    }

    size_t bytes;  // of each

private:
    template <class Function>
    void visit(size_t axis, char* start, const Function& function) const {
        if (axis == end_) return function(start);
        for (int64_t i = 0; i < view_.shape[axis]; i++)
            visit(axis + 1, start + i * view_.strides[axis], function);
    }

    ops::ArrayView view_;
    size_t first_axis_, end_;
};

// Returns where the copy ends.
char* copy_out(const Runs& runs, char* start, char* to) {
    runs.for_each(start, [&](const char* run) { to = std::copy_n(run, runs.bytes, to); });
    return to;
}

Values read_rows(const Request& request, const ops::ArrayView& view, const Type& type) {
    request.require(request.type(0).dtype == Dtype::FLOAT64 && view.size() && !view.shape.empty(),
                    "indices, and an axis for them");
    const size_t count = request.type(0).size(), length = size_t(view.shape[0]);
    const size_t row_bytes = view.size() / length * view.item_bytes;
    request.require(count * row_bytes == type.rows * type.row_bytes(), "the view's size");
    const double work = double(count) * (4 * MOVE + double(row_bytes));
    const auto rows = std::make_shared<Buffer<int64_t>>(count);
    return emit_read(request, {type}, work, [=, runs = Runs(view, 1)](const KernelCall& call) {
        const auto find_rows = [&](size_t first, size_t end) {
            for (size_t i = first; i < end; i++)
                (*rows)[i] = int64_t(ops::position_of(call.at<double>(0)[i], length));
        };
        char* to = call.operands[1];
        if (!runs.is_one() || view.strides[0] < 0) {
            find_rows(0, count);
            for (size_t i = 0; i < count; i++)
                to = copy_out(runs, view.data + (*rows)[i] * view.strides[0], to);
            return;
        }
        const Gathering field{{view.data, size_t(view.strides[0]), row_bytes}, rows->data(), to};
        std::atomic<bool> has_failed{false};
        pool::spread(pool::parts_for(count, work), count, [&](size_t, size_t first, size_t end) {
            try {
                find_rows(first, end);
                gather(&field, 1, first, end - first);
            } catch (...) {
                has_failed = true;
            }
        });
        if (has_failed) find_rows(0, count);  // which throws for the first wrong index
    });
}

// read(; view, dtype, rows, width) gives the view's bytes as they are at this point of the program.
// read(indices; ...) gives those of view[indices], and touches no others.
Values read(const Request& request) {
    const auto view = request.target<ops::ArrayView>("view");
    const Type type{request.get<Dtype>("dtype"), request.size("rows"), request.size("width")};
    if (!request.inputs.empty()) return read_rows(request, view, type);
    request.require(view.size() * view.item_bytes == type.rows * type.row_bytes(),
                    "the view's size");
    const auto kernel = [=, runs = Runs(view, 0)](const KernelCall& call) {
        copy_out(runs, view.data, call.operands[0]);
    };
    return emit_read(request, {type}, MOVE * double(view.size()), kernel);
}

// write(bytes; view[, store]) is the reverse. A view of a model's values comes with its `store`.
Values write(const Request& request) {
    const auto view = request.target<ops::ArrayView>("view");
    const Type type = request.type(0);
    request.require(view.size() * view.item_bytes == type.rows * type.row_bytes(),
                    "the view's size");
    Parameters* store = request.has("store") ? request.target<Parameters*>("store") : nullptr;
    const auto kernel = [=, runs = Runs(view, 0)](const KernelCall& call) {
        const char* from = call.operands[0];
        runs.for_each(view.data, [&](char* run) {
            std::memmove(run, from, runs.bytes);
            from += runs.bytes;
        });
        if (store) store->version++;
    };
    return emit(request, store ? Effect::WRITES : Effect::ORDERED, {}, MOVE * double(view.size()),
                kernel);
}

// decode(bytes; like) gives float64 for numbers of a dtype that programs lack, that of `like`.
Values decode(const Request& request) {
    const auto like = request.target<ops::ArrayView>("like");
    const Type bytes = request.type(0);
    const Type type{Dtype::FLOAT64, bytes.rows, bytes.width / like.item_bytes};
    const auto kernel = [=](const KernelCall& call) {
        for (size_t i = 0; i < type.size(); i++)
            call.at<double>(1)[i] = like.read(call.operands[0] + i * like.item_bytes);
    };
    return emit(request, Effect::NONE, {type}, 2 * MOVE * double(type.size()), kernel);
}

// The bits of the nearest float16.
int64_t half_bits(double x) {
    const int64_t sign = std::signbit(x) ? 0x8000 : 0;
    const double size = std::abs(x);
    if (!(size < 65520)) return sign | (std::isnan(x) ? 0x7e00 : 0x7c00);
    const int exponent = size < 0x1p-14 ? -14 : std::ilogb(size);
    return sign | ((exponent + 14) * 1024 + std::llrint(std::ldexp(size, 10 - exponent)));
}

// encode(x; item_bytes) is the reverse: the low bytes of each int64, or a float64 as a float16.
Values encode(const Request& request) {
    const Type type = request.type(0);
    const size_t item = request.size("item_bytes");
    request.require(item_bytes(type.dtype) == 8 && item < 8, "wide numbers to make narrow");
    const auto kernel = [=](const KernelCall& call) {
        for (size_t i = 0; i < type.size(); i++) {
            const int64_t bits =
                is_float(type.dtype) ? half_bits(call.at<double>(0)[i]) : call.at<int64_t>(0)[i];
            std::memcpy(call.operands[1] + i * item, &bits, item);
        }
    };
    return emit(request, Effect::NONE, {{Dtype::BOOL, type.rows, type.width * item}},
                2 * MOVE * double(type.size()), kernel);
}

const Registration ALL[] = {
    {"read", read}, {"write", write}, {"decode", decode}, {"encode", encode}};

}  // namespace
}  // namespace rltools_py::rl::effects
