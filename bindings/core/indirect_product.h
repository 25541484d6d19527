// A matrix product whose rows and terms are found through tables of offsets. A convolution is one,
// and so needs no copy of its patches (Dukhan, "The indirect convolution algorithm", 2019).
#pragma once

#include "core/product.h"

namespace rltools_py {

// result[result_rows[r] + c] is the sum over k of
// left[left_rows[r] + left_terms[k]] * right[right_terms[k] + c].
template <class T>
struct IndirectProduct {
    size_t rows, depth, columns;
    const T* left;
    const size_t *left_rows, *left_terms;
    const T* right;
    const size_t* right_terms;
    T* result;
    const size_t* result_rows;
    bool rounds_right = false;  // to bfloat16
    bool accumulates = false;   // whether the sums are added to the result
    const T* biases = nullptr;  // one for each column
    bool relu = false;
};

namespace product_detail {

// The panel from `column` on. It works on a copy of the product, which no store can alias.
template <class T, size_t VECTORS>
[[gnu::noinline]] void multiply_indirect_panel(const IndirectProduct<T>& given, size_t column,
                                               T* panel) {
    using namespace simd;
    // A narrow block needs more rows, or each sum would wait for its last term.
    constexpr size_t W = LANES<T>, ROWS = 2 * VECTORS <= BLOCK_VECTORS ? 8 : BLOCK_ROWS;
    const IndirectProduct<T> p = given;
    const size_t last_lanes = std::min(W, p.columns - column - (VECTORS - 1) * W);
    const auto lanes = [=](size_t v) { return v + 1 < VECTORS ? W : last_lanes; };
    for (size_t k = 0; k < p.depth; k++) {
#pragma GCC unroll 4
        for (size_t v = 0; v < VECTORS; v++) {
            const Vector<T> numbers = load(p.right + p.right_terms[k] + column + v * W, lanes(v));
            store(panel + (k * VECTORS + v) * W,
                  p.rounds_right ? bfloat16::nearest(numbers) : numbers);
        }
    }
    alignas(BYTES) T biases[VECTORS * W] = {};
    if (p.biases) std::copy_n(p.biases + column, (VECTORS - 1) * W + last_lanes, biases);

    for (size_t row = 0; row < p.rows; row += ROWS) {
        const size_t count = std::min(ROWS, p.rows - row);  // the others repeat the last
        const T* lines[ROWS];
        Vector<T> sums[ROWS][VECTORS];
#pragma GCC unroll 8
        for (size_t r = 0; r < ROWS; r++) {
            lines[r] = p.left + p.left_rows[row + std::min(r, count - 1)];
            asm("" : "+r"(lines[r]));  // or GCC adds `left` again for every term
#pragma GCC unroll 4
            for (size_t v = 0; v < VECTORS; v++) sums[r][v] = load(biases + v * W);
        }
        const T* right = panel;
        for (const size_t* term = p.left_terms; term != p.left_terms + p.depth; term++) {
            Vector<T> line[VECTORS];
#pragma GCC unroll 4
            for (size_t v = 0; v < VECTORS; v++, right += W) line[v] = load(right);
#pragma GCC unroll 8
            for (size_t r = 0; r < ROWS; r++) {
#pragma GCC unroll 4
                for (size_t v = 0; v < VECTORS; v++) sums[r][v] += lines[r][*term] * line[v];
            }
        }
#pragma GCC unroll 8
        for (size_t r = 0; r < ROWS; r++) {
            if (r >= count) break;
            T* result = p.result + p.result_rows[row + r] + column;
#pragma GCC unroll 4
            for (size_t v = 0; v < VECTORS; v++) {
                Vector<T> sum = sums[r][v];
                if (p.accumulates) sum += load(result + v * W, lanes(v));
                store(result + v * W, p.relu ? relu_of(sum) : sum, lanes(v));
            }
        }
    }
}

template <class T, size_t VECTORS = BLOCK_VECTORS>
void multiply_indirect_from(const IndirectProduct<T>& p, size_t column, T* panel) {
    if constexpr (VECTORS > 1) {
        if (p.columns - column <= (VECTORS - 1) * simd::LANES<T>)
            return multiply_indirect_from<T, VECTORS - 1>(p, column, panel);
    }
    multiply_indirect_panel<T, VECTORS>(p, column, panel);
}

}  // namespace product_detail

// `scratch` holds depth * PANEL numbers. The depth may be 0.
template <class T>
void multiply(const IndirectProduct<T>& product, T* scratch) {
    for (size_t column = 0; column < product.columns; column += PANEL<T>)
        product_detail::multiply_indirect_from(product, column, scratch);
}

}  // namespace rltools_py
