// The frame of every op that works number by number. Its inputs are broadcast to one size.
#include <algorithm>
#include <utility>

#include "core/simd.h"
#include "ops/function_list.h"

namespace rltools_py::ops {
namespace {

template <class T, class F>
class Elementwise final : public Op {
public:
    Elementwise(const Request& request, const Type& result) : width_(result.width) {
        for (size_t i = 0; i < F::INPUTS; i++) {
            scalar_[i] = request.type(i).is_scalar();
            shared_[i] = request.type(i).is_shared();
            by_row_ |= shared_[i] && !scalar_[i] && !result.is_shared();
            request.expect(i,
                           {result.dtype, shared_[i] ? 1 : result.rows, scalar_[i] ? 1 : width_});
        }
        outputs = {result};
        rows = result.rows;
        work = F::WORK * width_;
        is_constant = F::IS_CONSTANT;
        broadcasts_gradient = true;
    }

    void run(const KernelCall& call) const override {
        loop(call, std::make_index_sequence<F::INPUTS>{});
    }

    void gradient(Backward& backward) const override {
        if constexpr (HAS_RULE) {
            F::gradient(backward);
        } else {
            Op::gradient(backward);
        }
    }

private:
    static constexpr bool HAS_RULE = std::is_function_v<decltype(F::gradient)>;

    // A scalar is read from a vector of its copies, by a pointer that does not advance.
    template <size_t... I>
    void loop(const KernelCall& call, std::index_sequence<I...>) const {
        using namespace simd;
        if (outputs[0].is_scalar()) {
            *call.at<T>(F::INPUTS) = F::value(broadcast(*call.at<T>(I))...)[0];
            return;
        }
        const Vector<T> copies[] = {scalar_[I] ? broadcast(*call.at<T>(I)) : Vector<T>{}...};
        const size_t steps[] = {scalar_[I] ? 0 : LANES<T>...};
        const size_t count = by_row_ ? width_ : call.rows * width_;
        for (size_t first = 0; first < call.rows * width_; first += count) {
            const T* from[] = {scalar_[I] ? reinterpret_cast<const T*>(copies + I)
                                          : call.at<T>(I) + (shared_[I] ? 0 : first)...};
            T* to = call.at<T>(F::INPUTS) + first;
            size_t left = count;
#pragma GCC unroll 2
            for (; left >= LANES<T>; left -= LANES<T>, to += LANES<T>) {
                store(to, F::value(load(from[I])...));
                ((from[I] += steps[I]), ...);
            }
            if (left) store(to, F::value(load(from[I], left)...), left);
        }
    }

    size_t width_;
    bool scalar_[F::INPUTS], shared_[F::INPUTS];
    bool by_row_ = false;  // since an input is one row for all
};

// Broadcasts all inputs but scalars and wide shared rows to one size, which it returns.
Type broadcast_inputs(Request& request) {
    Type result = request.type(0);
    request.require(is_float(result.dtype), "floats");
    for (size_t i = 1; i < request.inputs.size(); i++) {
        if (result.rows == 1) result.rows = request.type(i).rows;
        if (result.width == 1) result.width = request.type(i).width;
    }
    for (size_t i = 0; i < request.inputs.size(); i++) {
        const Type type = request.type(i);
        request.require(type.width == 1 || type.width == result.width, "widths that are alike");
        constexpr size_t WIDE_ROW = 64;  // which is worth a loop of its own
        if (!type.is_scalar() && !(type.is_shared() && type.width >= WIDE_ROW))
            request.inputs[i] = request.builder.broadcast(request.inputs[i], result);
    }
    return result;
}

template <class F>
Values elementwise(const Request& given) {
    given.require(given.inputs.size() == F::INPUTS, "another number of inputs");
    if constexpr (std::is_same_v<F, functions::Multiply>) {
        // As in `mask * 1.0`. Memory is left alone, since it may change before the result is read.
        const Value x = given.inputs[0];
        if (given.builder.is_number(given.inputs[1], 1) && given.builder.producer(x)) return {x};
    }
    Request request = given;
    const Type result = broadcast_inputs(request);
    return with_float(result.dtype, [&](auto zero) {
        const auto op = std::make_shared<Elementwise<decltype(zero), F>>(request, result);
        return request.add(op);
    });
}

#define REGISTRATION(name, Type) {#name, elementwise<functions::Type>},
const Registration ALL[] = {RLTOOLS_PY_FUNCTIONS(REGISTRATION)};

}  // namespace
}  // namespace rltools_py::ops
