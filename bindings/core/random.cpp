#include "core/random.h"

#include <algorithm>

#include "core/vector_math.h"

namespace rltools_py {
namespace {

using namespace simd;
using Words = Vector<uint32_t>;

// In (0, 1].
Vector<float> next_uniform(Words (&state)[4]) {
    const auto positive = bit_cast<Vector<int32_t>>(xoshiro<32>(state) >> 1 | 1);
    return __builtin_convertvector(positive, Vector<float>) * 0x1p-31f;
}

// The Box-Muller transform.
void draw_block(Noise& noise, float* block) {
    for (size_t stream = 0; stream < Noise::STREAMS; stream += LANES<float>) {
        Words state[4];
        for (size_t i = 0; i < 4; i++) state[i] = load(noise.state[i] + stream);
        const auto radius = simd::sqrt(-2 * simd::log(next_uniform(state)));
        Vector<float> sine, cosine;
        simd::sincos(2 * PI<float> * next_uniform(state), sine, cosine);
        store(block + stream, radius * cosine);
        store(block + Noise::STREAMS + stream, radius * sine);
        for (size_t i = 0; i < 4; i++) store(noise.state[i] + stream, state[i]);
    }
}

}  // namespace

Noise Noise::seeded(Random& random) {
    Noise noise;
    for (auto& words : noise.state) {
        for (uint32_t& word : words) word = uint32_t(random.next() >> 32);
    }
    return noise;
}

template <class T>
void Noise::fill(T* out, size_t count) {
    float block[BLOCK];
    for (size_t i = 0; i < count; i += BLOCK) {
        draw_block(*this, block);
        std::copy_n(block, std::min(BLOCK, count - i), out + i);
    }
}

template void Noise::fill(float*, size_t);
template void Noise::fill(double*, size_t);

}  // namespace rltools_py
