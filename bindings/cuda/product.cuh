// One block's matrix product, with run-time sizes and any alignment.
#pragma once

#include <type_traits>

#include "cuda/platform.cuh"

namespace rltools_py::cuda {

// Element (i, k) is at[i * stride + k] if ALONG_K, and else at[k * stride + i].
template <class T, bool ALONG_K>
struct Factor {
    const T* at;
    int stride, count;

    __device__ bool aligned() const {
        return !ALONG_K || (size_t(at) % 16 == 0 && stride % 4 == 0);
    }

    __device__ T operator()(int i, int k) const {
        return at[ALONG_K ? i * stride + k : k * stride + i];
    }

    // Four numbers from k on. Past `count` it repeats the last line, whose results nobody takes.
    template <bool WHOLE>
    __device__ void load(int i, int k, int depth, float (&to)[4]) const {
        i = i < count ? i : count - 1;
        if constexpr (WHOLE && ALONG_K) {
            const float4 four = *reinterpret_cast<const float4*>(at + i * stride + k);
            to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
        } else {
#pragma unroll
            for (int j = 0; j < 4; j++) {
                to[j] = WHOLE || k + j < depth ? (*this)(i, k + j) : 0;
            }
        }
    }
};

// Without TF32, each operand is split into two such numbers, and three products give float32's
// accuracy. Tensor cores truncate their sums, so those start at 0, and the total is added to apart.
template <bool TF32>
__device__ void multiply_add(float (&c)[4], const float (&a)[4], const float (&b)[2]) {
    const float high_a[4] = {to_tf32(a[0]), to_tf32(a[1]), to_tf32(a[2]), to_tf32(a[3])};
    const float high_b[2] = {to_tf32(b[0]), to_tf32(b[1])};
    if constexpr (TF32) {
        mma(c, high_a, high_b);
    } else {
        float part[4] = {};
        mma(part, {a[0] - high_a[0], a[1] - high_a[1], a[2] - high_a[2], a[3] - high_a[3]}, high_b);
        mma(part, high_a, {b[0] - high_b[0], b[1] - high_b[1]});
        mma(part, high_a, high_b);
#pragma unroll
        for (int e = 0; e < 4; e++) c[e] += part[e];
    }
}

template <bool TF32, int TALL>
__device__ void multiply_add(float (&c)[TALL][2][4], const float (&left)[2 * TALL][4],
                             const float (&right)[2][4]) {
#pragma unroll
    for (int step = 0; step < 4 * TALL; step++) {
        const int j = step % 2, i = step / 2 % TALL, h = step / (2 * TALL) * 2;
        multiply_add<TF32>(
            c[i][j],
            {left[2 * i][h], left[2 * i + 1][h], left[2 * i][h + 1], left[2 * i + 1][h + 1]},
            {right[j][h], right[j][h + 1]});
    }
}

// Sixteen values of k. A lane holds four adjoining ones: any order does, if both operands agree.
template <int TALL, bool WHOLE, class A, class B>
__device__ void take_sixteen(bool tf32, float (&c)[TALL][2][4], A a, B b, int m, int n, int k,
                             int depth) {
    float left[2 * TALL][4], right[2][4];
#pragma unroll
    for (int i = 0; i < 2 * TALL; i++) a.template load<WHOLE>(m + 8 * i, k, depth, left[i]);
#pragma unroll
    for (int j = 0; j < 2; j++) b.template load<WHOLE>(n + 8 * j, k, depth, right[j]);
    tf32 ? multiply_add<true, TALL>(c, left, right) : multiply_add<false, TALL>(c, left, right);
}

template <int TALL, class A, class B, class Out>
__device__ void product_in_patches(bool tf32, A a, B b, int depth, Out out) {
    const int group = threadIdx.x % WARP / 4, member = threadIdx.x % 4;
    const int down = (a.count + 16 * TALL - 1) / (16 * TALL), across = (b.count + 15) / 16;
    const int whole = a.aligned() && b.aligned() ? depth / 16 * 16 : 0;
    for (int patch = threadIdx.x / WARP; patch < down * across; patch += WARPS) {
        const int m = patch % down * 16 * TALL + group, n = patch / down * 16;
        float c[TALL][2][4] = {};
#pragma unroll 1
        for (int k = 0; k < whole; k += 16)
            take_sixteen<TALL, true>(tf32, c, a, b, m, n + group, k + 4 * member, depth);
#pragma unroll 1
        for (int k = whole; k < depth; k += 16) {
            take_sixteen<TALL, false>(tf32, c, a, b, m, n + group, k + 4 * member, depth);
        }
#pragma unroll
        for (int e = 0; e < 8 * TALL; e++) {
            const int row = m + 16 * (e / 8) + 8 * (e % 4 / 2),
                      column = n + 8 * (e / 4 % 2) + 2 * member + e % 2;
            if (row < a.count && column < b.count) out(row, column, c[e / 8][e / 4 % 2][e % 4]);
        }
    }
}

// Calls out(m, n, the sum over k of a(m, k) * b(n, k)). Without tensor cores it is a plain loop, to
// which only the smallest layers are left.
template <class T, class A, class B, class Out>
__device__ void product([[maybe_unused]] bool tf32, A a, B b, int depth, Out out) {
    const auto plainly = [&] {
        for (int i = threadIdx.x; i < a.count * b.count; i += THREADS) {
            const int m = i % a.count, n = i / a.count;
            T sum = 0;
            for (int k = 0; k < depth; k++) sum += a(m, k) * b(n, k);
            out(m, n, sum);
        }
    };
    if constexpr (std::is_same_v<T, float>) {
        const bool is_large = a.count > 16 && a.count * b.count >= 32 * 16 * WARPS;
        if (!has_tensor_cores()) return plainly();
        is_large ? product_in_patches<2>(tf32, a, b, depth, out)
                 : product_in_patches<1>(tf32, a, b, depth, out);
    } else {
        plainly();
    }
}

}  // namespace rltools_py::cuda
