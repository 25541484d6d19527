// Functions of unsigned bytes and of bools, which stay bytes: byte_minimum(x, y; dtype) and so on.
// An input may be one row for all, or one column for all.
#include <algorithm>
#include <utility>

#include "core/simd.h"
#include "ops/axis.h"

namespace rltools_py::ops {
namespace {

// Rows are often too short for a wider one. The narrowest row that these ops take is this long.
constexpr size_t LANES = 16;
typedef uint8_t Bytes __attribute__((vector_size(LANES)));

template <class Mask>
Bytes flags(Mask mask) {
    return Bytes(mask) & 1;
}

Bytes minimum(Bytes x, Bytes y) {
    return x < y ? x : y;
}
Bytes maximum(Bytes x, Bytes y) {
    return x < y ? y : x;
}
Bytes equal(Bytes x, Bytes y) {
    return flags(x == y);
}
Bytes not_equal(Bytes x, Bytes y) {
    return flags(x != y);
}
Bytes less(Bytes x, Bytes y) {
    return flags(x < y);
}
Bytes less_equal(Bytes x, Bytes y) {
    return flags(x <= y);
}
Bytes where(Bytes condition, Bytes yes, Bytes no) {
    return condition != 0 ? yes : no;
}

template <auto FUNCTION, size_t INPUTS>
class Bytewise final : public Op {
public:
    explicit Bytewise(const Request& request) {
        request.require(request.inputs.size() == INPUTS, "another number of inputs");
        for (size_t i = 0; i < INPUTS; i++) {
            if (!request.type(i).is_shared()) rows = request.type(i).rows;
            width_ = std::max(width_, request.type(i).width);
        }
        outputs = {{request.get<Dtype>("dtype"), rows, width_}};
        request.require(width_ >= LANES && item_bytes(outputs[0].dtype) == 1, "a row of bytes");
        for (size_t i = 0; i < INPUTS; i++) {
            const Type type = request.type(i);
            is_column_[i] = type.width == 1;
            strides_[i] = type.is_shared() ? 0 : type.width;
            request.require(item_bytes(type.dtype) == 1 &&
                                (is_column_[i] || type.width == width_) &&
                                (type.is_shared() || type.rows == rows),
                            "bytes that fit each other");
            by_row_ |= is_column_[i] != type.is_shared();
        }
        work = double(width_);
        is_constant = true;
    }

    void run(const KernelCall& call) const override {
        loop(call, std::make_index_sequence<INPUTS>{});
    }

private:
    static Bytes load(const uint8_t* from) {
        Bytes bytes;
        std::memcpy(&bytes, from, LANES);
        return bytes;
    }

    // A column is read from a vector of its copies, by a pointer that does not advance.
    template <size_t... I>
    void loop(const KernelCall& call, std::index_sequence<I...>) const {
        const size_t lines = by_row_ ? call.rows : 1,
                     length = by_row_ ? width_ : call.rows * width_;
        const size_t strides[] = {strides_[I]...}, moves[] = {is_column_[I] ? 0 : SIZE_MAX...};
        const uint8_t* inputs[] = {call.at<uint8_t>(I)...};
        uint8_t* to = call.at<uint8_t>(INPUTS);
        for (size_t line = 0; line < lines;
             line++, to += length, ((inputs[I] += strides[I]), ...)) {
            const Bytes copies[] = {Bytes{} + *inputs[I]...};
            const uint8_t* from[] = {moves[I] ? inputs[I]
                                              : reinterpret_cast<const uint8_t*>(copies + I)...};
            const auto apply = [&](size_t at) {
                const Bytes result = FUNCTION(load(from[I] + (at & moves[I]))...);
                std::memcpy(to + at, &result, LANES);
            };
            for (size_t at = 0; at + LANES < length; at += LANES) apply(at);
            apply(length - LANES);
        }
    }

    size_t width_ = 1, strides_[INPUTS];
    bool is_column_[INPUTS], by_row_ = false;
};

template <auto FUNCTION, size_t INPUTS = 2>
Values bytewise(const Request& request) {
    return request.add(std::make_shared<Bytewise<FUNCTION, INPUTS>>(request));
}

// byte_sum(x; length, inner) gives float64.
struct ByteSum final : Op {
    Axis axis;

    explicit ByteSum(const Request& request) : axis(request) {
        request.require(item_bytes(request.type(0).dtype) == 1, "bytes");
        outputs = {{Dtype::FLOAT64, rows = request.type(0).rows, axis.reduced_width()}};
        work = double(axis.width());
        is_constant = true;
    }

    static uint64_t sum(const uint8_t* x, size_t length) {
        uint64_t total = 0;
        size_t at = 0;
#if defined(__SSE2__)
        __m128i halves = _mm_setzero_si128();
        for (; at + LANES <= length; at += LANES) {
            const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(x + at));
            halves = _mm_add_epi64(halves, _mm_sad_epu8(bytes, _mm_setzero_si128()));
        }
        total = uint64_t(halves[0] + halves[1]);
#endif
        for (; at < length; at++) total += x[at];
        return total;
    }

    void run(const KernelCall& call) const override {
        const uint8_t* x = call.at<uint8_t>(0);
        double* y = call.at<double>(1);
        const size_t length = axis.length, inner = axis.inner;
        axis.for_each_line(call.rows, [=](size_t start, size_t line) {
            uint64_t total = inner == 1 ? sum(x + start, length) : 0;
            for (size_t k = 0; inner > 1 && k < length; k++) total += x[start + k * inner];
            y[line] = double(int64_t(total));
        });
    }
};

Values byte_sum(const Request& request) {
    return request.add(std::make_shared<ByteSum>(request));
}

const Registration ALL[] = {
    {"byte_minimum", bytewise<minimum>}, {"byte_maximum", bytewise<maximum>},
    {"byte_equal", bytewise<equal>},     {"byte_not_equal", bytewise<not_equal>},
    {"byte_less", bytewise<less>},       {"byte_less_equal", bytewise<less_equal>},
    {"byte_where", bytewise<where, 3>},  {"byte_sum", byte_sum}};

}  // namespace
}  // namespace rltools_py::ops
