// sum, max and min (x; length, inner) along an axis within each row.
#include <algorithm>

#include "core/vector_math.h"
#include "ops/axis.h"
#include "ops/view.h"

namespace rltools_py::ops {
namespace {

using namespace simd;

struct Sum {
    template <class V>
    static V of(V a, V b) {
        return a + b;
    }
};
struct Max {
    template <class V>
    static V of(V a, V b) {
        return simd::max(a, b);
    }
};
struct Min {
    template <class V>
    static V of(V a, V b) {
        return simd::min(a, b);
    }
};

template <class T, class F>
class Reduce final : public Op {
    static constexpr bool SUMS = std::is_same_v<F, Sum>;

public:
    explicit Reduce(const Request& request) : axis_(request) {
        outputs = {request.type(0).with_width(axis_.reduced_width())};
        rows = outputs[0].rows;
        work = MOVE * axis_.width();
        broadcasts_gradient = SUMS;
    }

    void run(const KernelCall& call) const override {
        const T* x = call.at<T>(0);
        T* y = call.at<T>(1);
        const size_t blocks = call.rows * axis_.outer, length = axis_.length, inner = axis_.inner;
        if (inner > 1) {
            for (size_t block = 0; block < blocks; block++, y += inner, x += length * inner) {
                std::copy_n(x, inner, y);
                for (size_t k = 1; k < length; k++) {
                    map(inner, y, [](auto a, auto b) { return F::of(a, b); }, y, x + k * inner);
                }
            }
        } else if (SUMS && length >= LANES<T>) {
            for (size_t block = 0; block < blocks; block++)
                y[block] = sum(x + block * length, length);
        } else if (length >= 2 * LANES<T>) {
            for (size_t block = 0; block < blocks; block++, x += length) {
                Vector<T> result = load(x);
                cover<T>(length, [&](size_t i) { result = F::of(result, load(x + i)); });
                y[block] = across_lanes(result);
            }
        } else {
            // Each lane has a line of its own, since the lines are mostly short.
            for (size_t first = 0; first < blocks; first += LANES<T>) {
                const size_t count = std::min(LANES<T>, blocks - first);
                const auto column = [&](size_t k) {
                    return load_column(x + first * length, length, k, count);
                };
                Vector<T> result = column(0);
                for (size_t k = 1; k < length; k++) result = F::of(result, column(k));
                store(y + first, result, count);
            }
        }
    }

    // Equal extremes share the gradient, as in torch's amax.
    void gradient(Backward& b) const override {
        const Attributes repeated =
            view_of(0, {axis_.outer, axis_.length, axis_.inner}, {axis_.inner, 0, 1});
        const auto spread = [&](const Term& term) {
            return term.type().width == 1 ? term : term.apply("view", {}, repeated);
        };
        if (SUMS) return b.give(0, spread(b.d()));
        const Term extreme = b.input(0) == spread(b.output());
        const Term share = b.d() / extreme.apply("sum", {}, axis_.attributes());
        b.give(0, extreme.where(spread(share), 0.0));
    }

private:
    template <size_t STEP = LANES<T> / 2>
    static T across_lanes(Vector<T> vector) {
        vector = F::of(vector, butterfly<STEP, true>(vector, vector));
        if constexpr (STEP > 1) return across_lanes<STEP / 2>(vector);
        return vector[0];
    }

    Axis axis_;
};

template <class F>
struct With {
    template <class T>
    using Kind = Reduce<T, F>;

    static Values reduce(const Request& request) {
        return request.size("length") == 1 ? request.inputs : emit<Kind>(request);
    }
};

const Registration ALL[] = {
    {"sum", With<Sum>::reduce}, {"max", With<Max>::reduce}, {"min", With<Min>::reduce}};

}  // namespace
}  // namespace rltools_py::ops
