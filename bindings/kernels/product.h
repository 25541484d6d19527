// Matrix products at run-time sizes: the inner loops of every layer.
#pragma once

#include <algorithm>

#include "kernels/pool.h"
#include "kernels/simd.h"

namespace rltools_py::kernels {

// A block of the result lives in registers: BLOCK_ROWS rows of BLOCK_VECTORS vectors.
inline constexpr size_t BLOCK_ROWS = 6;
inline constexpr size_t BLOCK_VECTORS = simd::REGISTERS / 8;
// The right factor is cut into panels, each as wide as a block.
template <class T>
inline constexpr size_t PANEL = BLOCK_VECTORS * simd::LANES<T>;

template <class T>
constexpr size_t whole_vectors(size_t count) {
    return (count + simd::LANES<T> - 1) / simd::LANES<T> * simd::LANES<T>;
}

// result[rows, columns] = left[rows, depth] * right[depth, columns]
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

namespace detail {

template <class T, size_t ROWS, size_t VECTORS>
void multiply_block(const Product<T>& p, size_t row) {
    using namespace simd;
    constexpr size_t W = LANES<T>;
    Vector<T> sums[ROWS][VECTORS] = {};
    const T* left = p.left + row * p.left_row_stride;
    const T* right = p.right;
    for (size_t k = 0; k < p.depth; k++, left += p.left_depth_stride, right += p.right_stride) {
        Vector<T> line[VECTORS];
#pragma GCC unroll 4
        for (size_t v = 0; v < VECTORS; v++) line[v] = load(right + v * W);
#pragma GCC unroll 8
        for (size_t r = 0; r < ROWS; r++) {
            const T factor = left[r * p.left_row_stride];
#pragma GCC unroll 4
            for (size_t v = 0; v < VECTORS; v++) sums[r][v] += factor * line[v];
        }
    }
    const Product<T> q = p;  // a copy, which the stores below cannot alias
#pragma GCC unroll 8
    for (size_t r = 0; r < ROWS; r++) {
#pragma GCC unroll 4
        for (size_t v = 0; v < VECTORS; v++) {
            Vector<T> sum = sums[r][v];
            if (q.addend) sum += load(q.addend + (row + r) * q.addend_stride + v * W);
            if (q.relu) sum = sum < 0 ? Vector<T>{} : sum;
            if (q.gate)
                sum = load(q.gate + (row + r) * q.gate_stride + v * W) <= 0 ? Vector<T>{} : sum;
            store(q.result + (row + r) * q.result_stride + v * W, sum);
        }
    }
}

// Picks the instantiation for a block of `rows` rows and `vectors` vectors.
template <class T, size_t ROWS = BLOCK_ROWS, size_t VECTORS = BLOCK_VECTORS>
inline void multiply_any_block(const Product<T>& p, size_t row, size_t rows, size_t vectors) {
    if constexpr (ROWS > 1) {
        if (rows < ROWS) return multiply_any_block<T, ROWS - 1, VECTORS>(p, row, rows, vectors);
    }
    if constexpr (VECTORS > 1) {
        if (vectors < VECTORS) {
            return multiply_any_block<T, ROWS, VECTORS - 1>(p, row, rows, vectors);
        }
    }
    multiply_block<T, ROWS, VECTORS>(p, row);
}

// A panel that ends inside a vector: its blocks go through a padded copy. It takes no gate.
template <class T>
void multiply_ragged_panel(const Product<T>& p) {
    alignas(simd::BYTES) T addend[BLOCK_ROWS][PANEL<T>] = {};
    alignas(simd::BYTES) T result[BLOCK_ROWS][PANEL<T>];
    Product<T> block = p;
    block.result = result[0];
    block.result_stride = PANEL<T>;
    block.addend = p.addend ? addend[0] : nullptr;
    block.addend_stride = p.addend_stride ? PANEL<T> : 0;
    if (p.addend) std::copy_n(p.addend, p.columns, addend[0]);
    for (size_t row = 0; row < p.rows; row += BLOCK_ROWS) {
        const size_t rows = std::min(BLOCK_ROWS, p.rows - row);
        for (size_t r = 0; p.addend_stride && r < rows; r++) {
            std::copy_n(p.addend + (row + r) * p.addend_stride, p.columns, addend[r]);
        }
        block.left = p.left + row * p.left_row_stride;
        multiply_any_block(block, 0, rows, whole_vectors<T>(p.columns) / simd::LANES<T>);
        for (size_t r = 0; r < rows; r++) {
            std::copy_n(result[r], p.columns, p.result + (row + r) * p.result_stride);
        }
    }
}

// The part of a product that falls in the panel starting at `column`.
template <class T>
Product<T> panel_at(Product<T> p, size_t column) {
    p.columns = std::min(PANEL<T>, p.columns - column);
    p.right += column;
    p.result += column;
    if (p.addend) p.addend += column;
    if (p.gate) p.gate += column;
    return p;
}

// The rows of the right factor must be readable up to a whole number of vectors.
template <class T>
void multiply_panel(const Product<T>& p) {
    if (p.columns % simd::LANES<T>) return multiply_ragged_panel(p);
    for (size_t row = 0; row < p.rows; row += BLOCK_ROWS) {
        multiply_any_block(p, row, p.rows - row, p.columns / simd::LANES<T>);
    }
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
        Product<T> p = detail::panel_at(whole, column);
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
        detail::multiply_panel(p);
    }
}

template <class T>
[[gnu::noinline]] void multiply_on_stack(const Product<T>& whole, size_t first, size_t last) {
    alignas(simd::BYTES) T scratch[STACK_DEPTH * PANEL<T>];
    multiply_columns(whole, first, last, scratch);
}

}  // namespace detail

// `scratch` holds depth * PANEL numbers.
template <class T>
void multiply(const Product<T>& whole, T* scratch) {
    if (whole.depth > detail::STACK_DEPTH)
        return detail::multiply_columns(whole, 0, whole.columns, scratch);
    detail::spread_product(whole, [&](size_t part, const Product<T>& p, size_t first, size_t last) {
        if (part) return detail::multiply_on_stack(p, first, last);
        detail::multiply_columns(p, first, last, scratch);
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
            store(to + k * width, Vector<T>{});
            for (size_t i = 0; i < count; i++) to[k * width + i] = from[i * depth + k];
        }
    }
}

// As `multiply`, with a right factor from `pack_transposed`.
template <class T>
void multiply_packed(const Product<T>& whole) {
    detail::spread_product(whole, [&](size_t, const Product<T>& rows, size_t first, size_t last) {
        for (size_t column = first; column < last; column += PANEL<T>) {
            Product<T> p = detail::panel_at(rows, column);
            p.right = whole.right + column * p.depth;
            p.right_stride = whole_vectors<T>(p.columns);
            detail::multiply_panel(p);
        }
    });
}

// Lane i is the dot product of `vector` and row i of matrix[rows, depth], for depth >= LANES.
// Lanes from `rows` on repeat the last row.
template <class T>
simd::Vector<T> dot_rows(const T* matrix, size_t rows, size_t depth, const T* vector) {
    using namespace simd;
    constexpr size_t W = LANES<T>;
    Vector<T> sums[W] = {};
    const auto accumulate = [&](size_t k, Vector<T> factor) {
        const T* row = matrix + k;
#pragma GCC unroll 16
        for (size_t i = 0; i < W; i++) {
            sums[i] += factor * load(row);
            // No branch: across one, the compiler would fuse only some lanes' multiply-adds.
            row += depth * (i + 1 < rows);
        }
    };
    for (size_t k = 0; k + W <= depth; k += W) accumulate(k, load(vector + k));
    if (depth % W) {
        // The last vector overlaps the one before it; the lanes already counted are zeroed.
        Vector<T> lane;
        for (size_t i = 0; i < W; i++) lane[i] = T(i);
        accumulate(depth - W, lane < T(W - depth % W) ? Vector<T>{} : load(vector + depth - W));
    }
    return sum_each<T>(sums);
}

}  // namespace rltools_py::kernels
