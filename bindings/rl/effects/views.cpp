// Reading a component's arrays, whatever their strides and dtype.
#include <cstring>

#include "rl/effects/effect.h"

namespace rltools_py::rl::effects {
namespace {

// read(; view, dtype, rows, width) gives the view's bytes as they are at this point of the program.
Values read(const Request& request) {
    const auto view = request.target<ops::ArrayView>("view");
    const Type type{request.get<Dtype>("dtype"), request.size("rows"), request.size("width")};
    const size_t count = view.size();
    request.require(count * view.item_bytes == type.rows * type.row_bytes(), "the view's size");
    const auto kernel = [=](const KernelCall& call) {
        for (size_t i = 0; i < count; i++) {
            int64_t rest = int64_t(i), offset = 0;
            for (size_t axis = view.shape.size(); axis-- > 0; rest /= view.shape[axis])
                offset += rest % view.shape[axis] * view.strides[axis];
            std::memcpy(call.operands[0] + i * view.item_bytes, view.data + offset,
                        view.item_bytes);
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
