// Matrix products at run-time sizes: the inner loops of every layer.
#pragma once

#include <algorithm>

#include "core/bfloat16.h"
#include "core/pool.h"
#include "core/simd.h"

namespace rltools_py {

// A block of the result lives in registers: BLOCK_ROWS rows of BLOCK_VECTORS vectors.
// Beside it lie a line of the right factor and the left factor's numbers. On NEON each row's number
// takes a register of its own, so a sixth row would spill.
inline constexpr size_t BLOCK_ROWS = simd::IS_NEON ? 5 : 6;
inline constexpr size_t BLOCK_VECTORS = simd::REGISTERS / 8;
// The right factor is cut into panels, each as wide as a block.
template <class T>
inline constexpr size_t PANEL = BLOCK_VECTORS * simd::LANES<T>;

template <class T>
constexpr size_t whole_vectors(size_t count) {
    return (count + simd::LANES<T> - 1) / simd::LANES<T> * simd::LANES<T>;
}

// result[rows, columns] = left[rows, depth] * right[depth, columns], for a depth of 1 or more
template <class T>
struct Product {
    size_t rows, depth, columns;
    const T* left;
    size_t left_row_stride, left_depth_stride;
    const T* right;
    size_t right_stride;
    T* result;
    size_t result_stride;
    const T* addend = nullptr;  // added to the result; a stride of 0 repeats one row
    size_t addend_stride = 0;
    bool relu = false;
    const T* gate = nullptr;  // the result is zeroed where this is not positive
    size_t gate_stride = 0;
    Factors factors = Factors::NUMBERS;
};

// Calls function(part, first row, end row), in threads if a pass of that depth is worth it. Every
// pass over a layer's rows is cut alike, so that they stay in one core's cache.
template <class Function>
void spread_rows(size_t rows, size_t depth, size_t columns, Function function) {
    const size_t units = (rows + BLOCK_ROWS - 1) / BLOCK_ROWS;
    // A thin pass waits for memory, and so takes longer than its multiply-adds.
    const double work =
        double(rows) * std::max<size_t>(depth, 16) * std::max<size_t>(columns, 16) / 4;
    pool::spread(pool::parts_for(units / 4, work), units,
                 [&](size_t part, size_t first, size_t end) {
                     function(part, first * BLOCK_ROWS, std::min(end * BLOCK_ROWS, rows));
                 });
}

// Calls function(part, first column, end column) on runs of panels, in threads if the work is worth
// it.
template <class T, class Function>
void spread_panels(size_t columns, double work, Function function) {
    const size_t panels = (columns + PANEL<T> - 1) / PANEL<T>;
    pool::spread(pool::parts_for(panels, work), panels, [&](size_t part, size_t first, size_t end) {
        function(part, first * PANEL<T>, std::min(end * PANEL<T>, columns));
    });
}

namespace product_detail {

// What becomes of a block's sums. ANY looks it up in the product, and the others save that.
enum class Finish { ANY, STORE, ADD, ADD_AND_RELU, GATE };

template <class T>
Finish finish_of(const Product<T>& p) {
    if (p.gate) return p.addend || p.relu ? Finish::ANY : Finish::GATE;
    if (p.addend) return p.relu ? Finish::ADD_AND_RELU : Finish::ADD;
    return p.relu ? Finish::ANY : Finish::STORE;
}

// The blocks of ROWS rows from `row` up to `end`. It works on a copy, which no store can alias.
template <class T, size_t ROWS, size_t VECTORS, Finish FINISH, Factors FACTORS = Factors::NUMBERS>
[[gnu::noinline]] void multiply_blocks(const Product<T>& given, size_t row, size_t end) {
    using namespace simd;
    constexpr size_t W = LANES<T>;
    const Product<T> p = given;
    const bool adds = FINISH == Finish::ANY
                          ? bool(p.addend)
                          : FINISH == Finish::ADD || FINISH == Finish::ADD_AND_RELU;
    const bool relu = FINISH == Finish::ANY ? p.relu : FINISH == Finish::ADD_AND_RELU;
    const bool gates = FINISH == Finish::ANY ? bool(p.gate) : FINISH == Finish::GATE;
    for (; row < end; row += ROWS) {
        Vector<T> sums[ROWS][VECTORS];
#pragma GCC unroll 8
        for (size_t r = 0; r < ROWS; r++) {
#pragma GCC unroll 4
            for (size_t v = 0; v < VECTORS; v++) {
                sums[r][v] =
                    adds ? load(p.addend + (row + r) * p.addend_stride + v * W) : Vector<T>{};
            }
        }
        const T* left = p.left + row * p.left_row_stride;
        const T* right = p.right;
        size_t k = p.depth;
        do {
            Vector<T> line[VECTORS];
#pragma GCC unroll 4
            for (size_t v = 0; v < VECTORS; v++) line[v] = load(right + v * W);
#pragma GCC unroll 8
            for (size_t r = 0; r < ROWS; r++) {
                const T factor = left[r * p.left_row_stride];
#pragma GCC unroll 4
                for (size_t v = 0; v < VECTORS; v++)
                    sums[r][v] = multiply_add<FACTORS>(sums[r][v], factor, line[v]);
            }
            left += p.left_depth_stride;
            right += p.right_stride;
        } while (--k);
        T* result = p.result + row * p.result_stride;
        const T* gate = gates ? p.gate + row * p.gate_stride : nullptr;
#pragma GCC unroll 8
        for (size_t r = 0; r < ROWS; r++) {
#pragma GCC unroll 4
            for (size_t v = 0; v < VECTORS; v++) {
                Vector<T> sum = sums[r][v];
                if (relu) sum = relu_of(sum);
                if (gates) sum = load(gate + r * p.gate_stride + v * W) <= 0 ? Vector<T>{} : sum;
                store(result + r * p.result_stride + v * W, sum);
            }
        }
    }
}

// The last block, of fewer rows than the others.
template <class T, size_t VECTORS, Factors FACTORS = Factors::NUMBERS, size_t ROWS = BLOCK_ROWS - 1>
inline void multiply_short_block(const Product<T>& p, size_t row) {
    if (p.rows - row == ROWS)
        return multiply_blocks<T, ROWS, VECTORS, Finish::ANY, FACTORS>(p, row, p.rows);
    if constexpr (ROWS > 1) multiply_short_block<T, VECTORS, FACTORS, ROWS - 1>(p, row);
}

template <size_t VECTORS, Factors FACTORS>
[[gnu::noinline]] void multiply_pairs(const Product<float>& p, size_t end) {
    if (end) multiply_blocks<float, BLOCK_ROWS, VECTORS, Finish::ANY, FACTORS>(p, 0, end);
    if (end < p.rows) multiply_short_block<float, VECTORS, FACTORS>(p, end);
}

// A panel of that many whole vectors.
template <class T, size_t VECTORS = BLOCK_VECTORS>
inline void multiply_vectors(const Product<T>& p, size_t vectors) {
    if constexpr (VECTORS > 1) {
        if (vectors < VECTORS) return multiply_vectors<T, VECTORS - 1>(p, vectors);
    }
    const size_t end = p.rows / BLOCK_ROWS * BLOCK_ROWS;
    if constexpr (std::is_same_v<T, float>) {
        if (p.factors == BEST_PAIRS) return multiply_pairs<VECTORS, BEST_PAIRS>(p, end);
        if (p.factors == Factors::PAIRS) return multiply_pairs<VECTORS, Factors::PAIRS>(p, end);
    }
    if (end) {
        constexpr decltype(&multiply_blocks<T, 1, 1, Finish::ANY>) BY_FINISH[] = {
            multiply_blocks<T, BLOCK_ROWS, VECTORS, Finish::ANY>,
            multiply_blocks<T, BLOCK_ROWS, VECTORS, Finish::STORE>,
            multiply_blocks<T, BLOCK_ROWS, VECTORS, Finish::ADD>,
            multiply_blocks<T, BLOCK_ROWS, VECTORS, Finish::ADD_AND_RELU>,
            multiply_blocks<T, BLOCK_ROWS, VECTORS, Finish::GATE>};
        BY_FINISH[static_cast<int>(finish_of(p))](p, 0, end);
    }
    if (end < p.rows) multiply_short_block<T, VECTORS>(p, end);
}

// A panel that ends inside a vector: its blocks go through a padded copy. It takes no gate.
template <class T>
void multiply_ragged_panel(const Product<T>& p) {
    using namespace simd;
    constexpr size_t ROWS = 4 * BLOCK_ROWS;
    const size_t whole = p.columns / LANES<T>, rest = p.columns % LANES<T>;
    const auto for_each_vector = [&](auto function) {
        for (size_t v = 0; v < whole; v++) function(v * LANES<T>, LANES<T>);
        function(whole * LANES<T>, rest);
    };
    alignas(BYTES) T padded[ROWS][PANEL<T>];
    Product<T> part = p;
    part.result = padded[0];
    part.addend = p.addend ? padded[0] : nullptr;
    part.result_stride = part.addend_stride = PANEL<T>;
    for (size_t row = 0; row < p.rows; row += ROWS) {
        part.rows = std::min(ROWS, p.rows - row);
        part.left = p.left + row * p.left_row_stride;
        for (size_t r = 0; p.addend && r < part.rows; r++) {
            const T* addend = p.addend + (row + r) * p.addend_stride;
            for_each_vector(
                [&](size_t i, size_t count) { store(padded[r] + i, load(addend + i, count)); });
        }
        multiply_vectors(part, whole + 1);
        for (size_t r = 0; r < part.rows; r++) {
            T* result = p.result + (row + r) * p.result_stride;
            for_each_vector(
                [&](size_t i, size_t count) { store(result + i, load(padded[r] + i), count); });
        }
    }
}

// The part of a product that falls in the panel starting at `column`.
template <class T>
[[gnu::always_inline]] inline Product<T> panel_at(const Product<T>& p, size_t column,
                                                  const T* right, size_t right_stride) {
    return {p.rows,
            p.depth,
            std::min(PANEL<T>, p.columns - column),
            p.left,
            p.left_row_stride,
            p.left_depth_stride,
            right,
            right_stride,
            p.result + column,
            p.result_stride,
            p.addend ? p.addend + column : nullptr,
            p.addend_stride,
            p.relu,
            p.gate ? p.gate + column : nullptr,
            p.gate_stride,
            p.factors};
}

// The rows of the right factor must be readable up to a whole number of vectors.
template <class T>
void multiply_panel(const Product<T>& p) {
    if (p.columns % simd::LANES<T>) return multiply_ragged_panel(p);
    multiply_vectors(p, p.columns / simd::LANES<T>);
}

// Calls function(part, product, first column, end column). Cuts go between rows if there are
// enough: cores that write to the same row take each other's lines by prefetching.
template <class T, class Function>
void spread_product(const Product<T>& whole, Function function) {
    if (whole.rows < 64) {
        const double work = double(whole.rows + 12) * whole.depth * whole.columns / 4;
        return spread_panels<T>(whole.columns, work, [&](size_t part, size_t first, size_t end) {
            function(part, whole, first, end);
        });
    }
    spread_rows(whole.rows, whole.depth, whole.columns, [&](size_t part, size_t first, size_t end) {
        Product<T> p = whole;
        p.rows = end - first;
        p.left += first * p.left_row_stride;
        p.result += first * p.result_stride;
        if (p.addend) p.addend += first * p.addend_stride;
        if (p.gate) p.gate += first * p.gate_stride;
        function(part, p, 0, p.columns);
    });
}

// The deepest panel that another thread can copy to its stack.
inline constexpr size_t STACK_DEPTH = 1024;

template <class T>
void multiply_columns(const Product<T>& whole, size_t first, size_t last, T* scratch) {
    using namespace simd;
    for (size_t column = first; column < last; column += PANEL<T>) {
        Product<T> p =
            product_detail::panel_at(whole, column, whole.right + column, whole.right_stride);
        const size_t width = whole_vectors<T>(p.columns);
        // Long strides map a panel onto few cache sets. A copy pays if it is read often.
        const bool scattered = p.right_stride > 2 * PANEL<T> && p.rows > 4 * BLOCK_ROWS;
        if (scattered || width != p.columns) {
            const T* end = p.right + (p.depth - 1) * p.right_stride + p.columns;
            for (size_t k = 0; k < p.depth; k++) {
                for (size_t i = 0; i < width; i += LANES<T>) {
                    // Padding lanes are dropped later, so they may hold the next row's numbers.
                    const T* from = p.right + k * p.right_stride + i;
                    const size_t left = end - from;
                    store(scratch + k * width + i,
                          left >= LANES<T> ? load(from) : load(from, left));
                }
            }
            p.right = scratch;
            p.right_stride = width;
        }
        product_detail::multiply_panel(p);
    }
}

template <class T>
[[gnu::noinline]] void multiply_on_stack(const Product<T>& whole, size_t first, size_t last) {
    alignas(simd::BYTES) T scratch[STACK_DEPTH * PANEL<T>];
    multiply_columns(whole, first, last, scratch);
}

}  // namespace product_detail

// `scratch` holds depth * PANEL numbers.
template <class T>
void multiply(const Product<T>& whole, T* scratch) {
    if (whole.depth > product_detail::STACK_DEPTH)
        return product_detail::multiply_columns(whole, 0, whole.columns, scratch);
    product_detail::spread_product(
        whole, [&](size_t part, const Product<T>& p, size_t first, size_t last) {
            if (part) return product_detail::multiply_on_stack(p, first, last);
            product_detail::multiply_columns(p, first, last, scratch);
        });
}

// Lays the transpose of matrix[columns, depth] out in panels: depth * whole_vectors(columns).
template <class T>
void pack_transposed(const T* matrix, size_t columns, size_t depth, T* packed) {
    using namespace simd;
    constexpr size_t W = LANES<T>;
    for (size_t column = 0; column < columns; column += W) {
        const size_t first = column / PANEL<T> * PANEL<T>;
        const size_t width = std::min(PANEL<T>, whole_vectors<T>(columns - first));
        const size_t count = std::min(W, columns - column);
        const T* from = matrix + column * depth;
        T* to = packed + first * depth + (column - first);
        size_t k = 0;
        for (; k + W <= depth; k += W) {
            Vector<T> square[W];
#pragma GCC unroll 16
            for (size_t i = 0; i < W; i++) {
                square[i] = i < count ? load(from + i * depth + k) : Vector<T>{};
            }
            transpose<T>(square);
#pragma GCC unroll 16
            for (size_t i = 0; i < W; i++) store(to + (k + i) * width, square[i]);
        }
        for (; k < depth; k++) {
            store(to + k * width, load_strided(from + k, depth, count));
        }
    }
}

// As `multiply`, with a right factor from `pack_transposed`.
template <class T>
void multiply_packed(const Product<T>& whole) {
    product_detail::spread_product(
        whole, [&](size_t, const Product<T>& rows, size_t first, size_t last) {
            for (size_t column = first; column < last; column += PANEL<T>) {
                const size_t width = whole_vectors<T>(std::min(PANEL<T>, rows.columns - column));
                product_detail::multiply_panel(product_detail::panel_at(
                    rows, column, rows.right + column * rows.depth, width));
            }
        });
}

// Lane i is the dot product of `vector` and row i of matrix[rows, depth], for depth >= LANES and
// rows <= MOST. The other lanes mean nothing.
template <class T, size_t MOST = simd::LANES<T>>
simd::Vector<T> dot_rows(const T* matrix, size_t rows, size_t depth, const T* vector) {
    if constexpr (MOST > 1) {
        if (rows <= MOST / 2) return dot_rows<T, MOST / 2>(matrix, rows, depth, vector);
    }
    using namespace simd;
    constexpr size_t W = LANES<T>;
    Vector<T> sums[W] = {};
    const T* lines[MOST];
#pragma GCC unroll 16
    for (size_t i = 0; i < MOST; i++) lines[i] = matrix + std::min(i, rows - 1) * depth;
    for (size_t k = 0; k + W <= depth; k += W) {
        const Vector<T> factor = load(vector + k);
#pragma GCC unroll 16
        for (size_t i = 0; i < MOST; i++) sums[i] += factor * load(lines[i] + k);
    }
    if (depth % W) {
        // The last vector overlaps the one before it. The lanes already counted keep their sums:
        // a factor of 0 would turn an infinity there into NaN.
        const auto is_counted = lane_numbers<T>() < T(W - depth % W);
        const Vector<T> factor = load(vector + depth - W);
#pragma GCC unroll 16
        for (size_t i = 0; i < MOST; i++)
            sums[i] = is_counted ? sums[i] : sums[i] + factor * load(lines[i] + depth - W);
    }
    return sum_each<T>(sums);
}

}  // namespace rltools_py
