// Prints the core's float32 operations a second, on multiply-adds that wait for nothing.
#include <algorithm>
#include <chrono>
#include <cstdio>

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif
using Vector = float __attribute__((vector_size(4 * LANES)));
volatile float opaque = 0.5f;

int main() {
    constexpr int CHAINS = 12, STEPS = 1'000'000;
    double best = 0;
    for (int round = 0; round < 200; round++) {
        Vector sums[CHAINS], factor = Vector{} + opaque;
        for (Vector& sum : sums) sum = Vector{} + opaque;
        const auto start = std::chrono::steady_clock::now();
        for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
            for (Vector& sum : sums) sum = sum * factor + factor;
        }
        for (Vector sum : sums) {
            for (int lane = 0; lane < LANES; lane++) opaque = sum[lane] / 2;
        }
        const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
        best = std::max(best, 2.0 * LANES * CHAINS * STEPS / time.count());
    }
    std::printf("%g\n", best);
}
