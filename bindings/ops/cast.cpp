// cast(x; dtype). Most ops take integers as float64, so one that this cannot hold is an error.
#include <cmath>
#include <cstring>
#include <type_traits>

#include "core/simd.h"
#include "ops/backward.h"

namespace rltools_py::ops {
namespace {

// Between int64 and float64, for which only AVX-512 has a vector instruction. A small integer plus
// this number has that integer as its low bits. Returns false if any was not small and whole.
template <class From, class To>
bool convert_small(const From* __restrict x, size_t count, To* __restrict y) {
    constexpr double SHIFT = 0x1.8p52;
    const auto shift_bits = simd::bit_cast<uint64_t>(SHIFT);
    uint64_t beyond = 0;
    for (size_t i = 0; i < count; i++) {
        if constexpr (std::is_integral_v<From>) {
            const uint64_t bits = uint64_t(x[i]) + shift_bits;
            y[i] = simd::bit_cast<double>(bits) - SHIFT;
            beyond |= (bits ^ shift_bits) >> 52;
        } else {
            const double shifted = x[i] + SHIFT;
            const auto bits = simd::bit_cast<uint64_t>(shifted);
            y[i] = To(bits - shift_bits);
            beyond |= (bits ^ shift_bits) >> 52 | simd::bit_cast<uint64_t>(shifted - SHIFT - x[i]);
        }
    }
    return !beyond;
}

template <class From, class To>
void convert(const From* __restrict x, size_t count, bool as_flags, To* __restrict y) {
    if constexpr (sizeof(From) == 8 && sizeof(To) == 8 && !std::is_same_v<From, To>) {
        if (convert_small(x, count, y)) return;
    }
    if constexpr (std::is_same_v<From, int64_t> ||
                  (std::is_same_v<To, int64_t> && !std::is_integral_v<From>)) {
        using Wide = std::conditional_t<std::is_integral_v<From>, int64_t, double>;
        constexpr auto LIMIT = Wide(int64_t(1) << 53);
        size_t exact = 0;
        for (size_t i = 0; i < count; i++) exact += (x[i] > -LIMIT) & (x[i] < LIMIT);
        if (exact < count)
            throw std::invalid_argument("An integer is NaN, or not within 2**53 of 0.");
    }
    if (as_flags) {
        for (size_t i = 0; i < count; i++) y[i] = To(x[i] != 0);
    } else {
        for (size_t i = 0; i < count; i++) y[i] = To(x[i]);
    }
}

struct Cast final : Op {
    Dtype from, to;

    explicit Cast(const Request& request)
        : from(request.type(0).dtype), to(request.get<Dtype>("dtype")) {
        outputs = {{to, rows = request.type(0).rows, request.type(0).width}};
        work = MOVE * outputs[0].width;
        is_constant = !is_float(from) || !is_float(to);
        broadcasts_gradient = true;
    }

    void run(const KernelCall& call) const override {
        with_item(from, [&](auto source) {
            with_item(to, [&](auto target) {
                convert(call.at<decltype(source)>(0), call.rows * outputs[0].width,
                        from == Dtype::BOOL || to == Dtype::BOOL, call.at<decltype(target)>(1));
            });
        });
    }

    void gradient(Backward& b) const override {
        b.give(0, b.d().apply("cast", {}, {{"dtype", from}}));
    }
};

Values cast(const Request& request) {
    const Dtype to = request.get<Dtype>("dtype");
    if (to == request.type(0).dtype) return request.inputs;
    return request.add(std::make_shared<Cast>(request));
}

// reinterpret(x) has the same bits: a float64 for an int64, and an int64 for a float64.
struct Reinterpret final : Op {
    explicit Reinterpret(const Request& request) {
        const Type x = request.type(0);
        request.require(item_bytes(x.dtype) == 8, "numbers of 8 bytes");
        outputs = {{is_float(x.dtype) ? Dtype::INT64 : Dtype::FLOAT64, rows = x.rows, x.width}};
        work = MOVE * x.width;
        is_constant = true;
    }

    void run(const KernelCall& call) const override {
        std::memcpy(call.operands[1], call.operands[0], call.rows * outputs[0].row_bytes());
    }
};

Values reinterpret(const Request& request) {
    const Node* producer = request.builder.producer(request.inputs.at(0));
    if (producer && producer->name == "reinterpret") return producer->inputs;
    return request.add(std::make_shared<Reinterpret>(request));
}

const Registration ALL[] = {{"cast", cast}, {"reinterpret", reinterpret}};

}  // namespace
}  // namespace rltools_py::ops
