// The instructions for NumPy's functions. Each comment gives the slots and, after a semicolon, the
// attributes. Those named as an op in ops/ do what it does.
#pragma once

#include "cuda/instruction.cuh"

#include "ops/function_list.h"
#include "ops/scalars.h"

namespace rltools_py::cuda::instructions {

#define RLTOOLS_PY_NAME(name, Type) name##_function,
enum { RLTOOLS_PY_FUNCTIONS(RLTOOLS_PY_NAME) };
#undef RLTOOLS_PY_NAME

template <class F, class T>
__device__ T value_of(T a, [[maybe_unused]] T b, [[maybe_unused]] T c) {
    if constexpr (F::INPUTS == 1) return F::value(a);
    if constexpr (F::INPUTS == 2) return F::value(a, b);
    if constexpr (F::INPUTS == 3) return F::value(a, b, c);
}

template <class T>
__device__ T apply(int function, T a, T b, T c) {
#define RLTOOLS_PY_CASE(name, Type) \
    case name##_function:           \
        return value_of<ops::functions::Type>(a, b, c);
    switch (function) { RLTOOLS_PY_FUNCTIONS(RLTOOLS_PY_CASE) }
#undef RLTOOLS_PY_CASE
    return a;
}

// (up to three inputs, y)
template <class T>
__device__ void map(const Execution& run) {
    const int inputs = run.op->slots - 1, function = run.op->function;
    const auto a = run.view<T>(0), b = inputs > 1 ? run.view<T>(1) : a,
               c = inputs > 2 ? run.view<T>(2) : a;
    const auto y = run.view<T>(inputs);
    run.for_each(y.width,
                 [&](int r, int i) { y(r, i) = apply(function, a(r, i), b(r, i), c(r, i)); });
}

// (x, y)
template <class>
__device__ void copy(const Execution& run) {
    with_size(run.slot(1).dtype, [&](auto zero) {
        const auto x = run.view<decltype(zero)>(0), y = run.view<decltype(zero)>(1);
        run.for_each(y.width, [&](int r, int i) { y(r, i) = x(r, i); });
    });
}

// (x, y) copies into a component, unless an error has been reported.
template <class T>
__device__ void store(const Execution& run) {
    if (!run.faults.any()) copy<T>(run);
}

__device__ inline double number_at(const char* row, int i, Dtype dtype) {
    const auto as = [&](auto zero) {
        return double(reinterpret_cast<const decltype(zero)*>(row)[i]);
    };
    switch (dtype) {
        case Dtype::FLOAT32:
            return as(float{});
        case Dtype::FLOAT64:
            return as(double{});
        case Dtype::INT64:
            return as(int64_t{});
        case Dtype::INT32:
            return as(int32_t{});
        case Dtype::UINT32:
            return as(uint32_t{});
        case Dtype::INT16:
            return as(int16_t{});
        case Dtype::UINT16:
            return as(uint16_t{});
        case Dtype::INT8:
            return as(int8_t{});
        default:
            return as(uint8_t{});
    }
}

// (x, y)
template <class>
__device__ void cast(const Execution& run) {
    const Dtype from = run.slot(0).dtype, to = run.slot(1).dtype;
    const auto x = run.view<char>(0), y = run.view<char>(1);
    run.for_each(y.width, [&](int r, int i) {
        double number = number_at(x.row(r), i, from);
        if ((from == Dtype::INT64 || to == Dtype::INT64) && !(fabs(number) < 0x1p53))
            run.fail(), number = 0;
        if (from == Dtype::BOOL || to == Dtype::BOOL) number = number != 0;
        const auto write = [&](auto item) {
            reinterpret_cast<decltype(item)*>(y.row(r))[i] = item;
        };
        if (to == Dtype::FLOAT32) return write(float(number));
        if (to == Dtype::FLOAT64) return write(number);
        with_size(to, [&](auto zero) { write(decltype(zero)(int64_t(number))); });
    });
}

// (flags, yes, no, y) is `where` for items of any dtype. The flags are bytes.
template <class>
__device__ void pick(const Execution& run) {
    const auto flags = run.view<uint8_t>(0);
    with_size(run.slot(3).dtype, [&](auto zero) {
        using Item = decltype(zero);
        const auto yes = run.view<Item>(1), no = run.view<Item>(2), y = run.view<Item>(3);
        run.for_each(y.width, [&](int r, int i) { y(r, i) = flags(r, i) ? yes(r, i) : no(r, i); });
    });
}

// (x; low, high) fails unless every number is within those.
template <class T>
__device__ void check(const Execution& run) {
    const auto x = run.view<T>(0);
    const T low = T(run.attribute<double>(0)), high = T(run.attribute<double>(1));
    run.for_each(x.width, [&](int r, int i) {
        if (!(x(r, i) >= low && x(r, i) <= high)) run.fail();
    });
}

// (x, columns, y). A column of -1 gives 0.
template <class>
__device__ void select(const Execution& run) {
    const int64_t* columns = run.global_view<int64_t>(1).row(0);
    with_size(run.slot(2).dtype, [&](auto zero) {
        const auto x = run.view<decltype(zero)>(0), y = run.view<decltype(zero)>(2);
        run.for_each(y.width, [&](int r, int i) {
            y(r, i) = columns[i] < 0 ? zero : x(r, int(columns[i]));
        });
    });
}

// (d, starts, columns, y). Column i sums the columns listed from starts[i] up to starts[i + 1].
template <class T>
__device__ void scatter(const Execution& run) {
    const auto d = run.view<T>(0), y = run.view<T>(3);
    const int64_t *starts = run.view<int64_t>(1).row(0), *columns = run.view<int64_t>(2).row(0);
    run.for_each(y.width, [&](int r, int i) {
        T sum = 0;
        for (int64_t k = starts[i]; k < starts[i + 1]; k++) sum += d(r, int(columns[k]));
        y(r, i) = sum;
    });
}

// An axis of `length` within rows that are [outer, length, inner].
struct Axis {
    int length, inner;

    // Of position k on the line that gives that column when the axis is reduced.
    __device__ int column(int line, int k) const {
        return (line / inner * length + k) * inner + line % inner;
    }
    __device__ int line_of(int at) const { return at / (length * inner) * inner + at % inner; }
    __device__ int position_of(int at) const { return at / inner % length; }
};

__device__ inline Axis axis_of(const Execution& run) {
    return {run.size(0), run.size(1)};
}

// (x, y; length, inner), by the function add, maximum or minimum.
template <class T>
__device__ void reduce(const Execution& run) {
    const auto x = run.view<T>(0), y = run.view<T>(1);
    const Axis axis = axis_of(run);
    const bool sums = run.op->function == add_function,
               highest = run.op->function == maximum_function;
    run.fold_each(
        run.rows * y.width, axis.length,
        T(sums      ? 0
          : highest ? -INFINITY
                    : INFINITY),
        [&](T a, T b) { return sums      ? a + b
                               : highest ? simd::max(a, b)
                                         : simd::min(a, b); },
        [&](int i, int k) { return x(i / y.width, axis.column(i % y.width, k)); },
        [&](int i, T result) { y(i / y.width, i % y.width) = result; });
}

// (x, indices; length, inner)
template <class T>
__device__ void argmax(const Execution& run) {
    const auto x = run.view<T>(0);
    const auto y = run.view<double>(1);
    const Axis axis = axis_of(run);
    run.for_each(y.width, [&](int r, int line) {
        int best = 0;
        for (int k = 1; k < axis.length; k++) {
            if (ops::beats(x(r, axis.column(line, k)), x(r, axis.column(line, best)))) best = k;
        }
        y(r, line) = best;
    });
}

// (a, b, y; lines, depth, columns, and each factor's two strides), for small matrices.
template <class T>
__device__ void matmul(const Execution& run) {
    const auto a = run.view<T>(0), b = run.view<T>(1), y = run.view<T>(2);
    const int lines = run.size(0), depth = run.size(1), columns = run.size(2);
    const int a_step = run.size(4), b_step = run.size(6);
    run.for_each(y.width, [&](int r, int i) {
        const int matrix = i / (lines * columns);
        const T* left = a.row(r) + matrix * lines * depth + i / columns % lines * run.size(3);
        const T* right = b.row(r) + matrix * depth * columns + i % columns * run.size(5);
        T sum = 0;
        for (int k = 0; k < depth; k++) sum += left[k * a_step] * right[k * b_step];
        y(r, i) = sum;
    });
}

// (probabilities, noise, indices)
template <class T>
__device__ void choose(const Execution& run) {
    const auto shares = run.view<T>(0), noise = run.view<T>(1);
    const auto y = run.view<double>(2);
    run.for_each(1, [&](int r, int) {
        T rest = simd::normal_cdf(noise(r)), chosen = NAN;
        for (int i = 0; i < shares.width; i++) ops::pass_share(shares(r, i), T(i), rest, chosen);
        y(r) = chosen;
    });
}

// (x, y; length, inner, whether from the end)
template <class T>
__device__ void cumsum(const Execution& run) {
    const auto x = run.view<T>(0), y = run.view<T>(1);
    const Axis axis = axis_of(run);
    run.for_each(x.width / axis.length, [&](int r, int line) {
        T sum = 0;
        for (int k = 0; k < axis.length; k++) {
            const int at = axis.column(line, run.size(2) ? axis.length - 1 - k : k);
            y(r, at) = sum += x(r, at);
        }
    });
}

// (x, indices; length, inner). Each number counts those that go before it.
template <class T>
__device__ void argsort(const Execution& run) {
    const auto x = run.view<T>(0);
    const auto y = run.view<double>(1);
    const Axis axis = axis_of(run);
    run.for_each(x.width, [&](int r, int i) {
        const int line = axis.line_of(i), position = axis.position_of(i);
        const auto own = ops::sorting_key(x(r, i));
        int rank = 0;
        for (int k = 0; k < axis.length; k++)
            rank += ops::sorting_key(x(r, axis.column(line, k))) - (k < position) < own;
        y(r, axis.column(line, rank)) = position;
    });
}

// (keys, y; first)
template <class T>
__device__ void uniform(const Execution& run) {
    const auto keys = run.view<uint64_t>(0);
    const auto y = run.view<T>(1);
    run.for_each(y.width, [&](int r, int i) {
        y(r, i) = ops::uniform_at<T>(keys(r), run.attribute(0) + i);
    });
}

// A block's partial sum is its own. The atomic only saves waiting for a load.
template <class T>
__device__ void accumulate(View<T> partial, int column, T number) {
    add_in_global_memory(partial.row(0) + column, number);
}

template <class Sum, class T>
__device__ void sum_columns(const Execution& run, View<T> x, View<Sum> sums) {
    const int repeats = run.size(0);
    run.sum_each<Sum>(
        sums.width, run.rows * repeats,
        [&](int i, int k) {
            return Sum(repeats == 1 ? x(k, i) : x(k / repeats, k % repeats * sums.width + i));
        },
        [&](int i, Sum sum) { accumulate(sums, i, sum); });
}

// (x, partial sums; how often a row of x holds each column). The sums may be float64.
template <class T>
__device__ void column_sums(const Execution& run) {
    if (run.slot(1).dtype == Dtype::FLOAT64)
        return sum_columns(run, run.view<T>(0), run.view<double>(1));
    sum_columns(run, run.view<T>(0), run.view<T>(1));
}

// (the blocks' partial sums, total) sets the total or, with the function 1, adds to it. It leaves
// the partial sums at 0.
template <class T>
__device__ void add_up(const Execution& run) {
    const auto partials = run.view<T>(0), total = run.view<T>(1);
    run.sum_each<T>(
        total.width, run.rows,
        [&](int i, int block) {
            const T part = partials(block, i);
            return partials(block, i) = 0, part;
        },
        [&](int i, T sum) { total(0, i) = run.op->function ? total(0, i) + sum : sum; });
}

}  // namespace rltools_py::cuda::instructions
