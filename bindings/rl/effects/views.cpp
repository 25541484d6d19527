// Reading a component's arrays, whatever their strides and dtype.
#include <cstring>

#include "ops/axis.h"
#include "rl/effects/effect.h"

namespace rltools_py::rl::effects {
namespace {

// Copies the part of the view at `from` that starts at that axis. Returns where the copy ends.
char* copy_part(const ops::ArrayView& view, size_t axis, const char* from, char* to) {
    const size_t axes = view.shape.size();
    if (axis == axes || (axis + 1 == axes && view.strides[axis] == int64_t(view.item_bytes))) {
        const size_t bytes = view.item_bytes * (axis == axes ? 1 : size_t(view.shape[axis]));
        std::memcpy(to, from, bytes);
        return to + bytes;
    }
    for (int64_t i = 0; i < view.shape[axis]; i++)
        to = copy_part(view, axis + 1, from + i * view.strides[axis], to);
    return to;
}

// read(; view, dtype, rows, width) gives the view's bytes as they are at this point of the program.
// read(indices; ...) gives those of view[indices], and touches no others.
Values read(const Request& request) {
    const auto view = request.target<ops::ArrayView>("view");
    const Type type{request.get<Dtype>("dtype"), request.size("rows"), request.size("width")};
    const size_t indices = request.inputs.empty() ? 0 : request.type(0).size();
    request.require(
        !indices || (request.type(0).dtype == Dtype::FLOAT64 && view.size() && !view.shape.empty()),
        "indices, and an axis for them");
    const size_t count = indices ? view.size() / size_t(view.shape[0]) * indices : view.size();
    request.require(count * view.item_bytes == type.rows * type.row_bytes(), "the view's size");
    const auto kernel = [=](const KernelCall& call) {
        if (!indices) return void(copy_part(view, 0, view.data, call.operands[0]));
        char* to = call.operands[1];
        for (size_t i = 0; i < indices; i++) {
            const size_t row = ops::position_of(call.at<double>(0)[i], size_t(view.shape[0]));
            to = copy_part(view, 1, view.data + int64_t(row) * view.strides[0], to);
        }
    };
    return emit(request, Effect::ORDERED, {type}, 8 * MOVE * double(count), kernel);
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

const Registration ALL[] = {{"read", read}, {"decode", decode}};

}  // namespace
}  // namespace rltools_py::rl::effects
