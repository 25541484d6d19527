// Adam on 12 bfloat16 weights with a float32 master copy. It reads the weights, and then one
// gradient after another; it prints the master copy, and then the weights that products would use.
#include "numbers.h"

#include <cmath>

// clang-format off
#include <rl_tools/nn/optimizers/adam/instance/operations_generic.h>
#include <rl_tools/nn/parameters/operations_generic.h>
#include <rl_tools/nn/optimizers/adam/operations_generic.h>
// clang-format on

// GCC has no __bf16 before version 13.
struct Bfloat16 {
    float value;

    Bfloat16() = default;
    Bfloat16(float x) {
        int exponent;
        const float fraction = std::frexp(x, &exponent);
        value = std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
    }
    operator float() const { return value; }
};

namespace nn = rlt::nn;
namespace types = rlt::numeric_types;
using Mixed = types::Policy<float, types::UseCase<types::categories::Parameter, Bfloat16>,
                            types::UseCase<types::categories::MasterParameter, float>>;

struct Settings : nn::optimizers::adam::DEFAULT_PARAMETERS_PYTORCH<Mixed> {
    static constexpr float ALPHA = 1e-4, EPSILON_SQRT = 0;
};

int main() {
    Device device;
    nn::optimizers::Adam<nn::optimizers::adam::Specification<Mixed, Index, Settings, false>> adam;
    nn::parameters::Adam::Instance<nn::parameters::Adam::Specification<
        Mixed, Index, rlt::tensor::Shape<Index, 3, 4>, nn::parameters::groups::Normal,
        nn::parameters::categories::Weights, false>>
        weights{};
    rlt::init(device, adam);
    read(weights.master_parameters);
    for (Index age = 1; read(weights.gradient); age++) {
        adam.first_order_moment_bias_correction._data[0] = 1 / (1 - std::pow(0.9, age));
        adam.second_order_moment_bias_correction._data[0] = 1 / (1 - std::pow(0.999, age));
        rlt::update(device, weights, adam);
    }
    for (Index i = 0; i < 12; i++) print(double(weights.master_parameters._data[i]));
    for (Index i = 0; i < 12; i++) print(double(weights.parameters._data[i].value));
}
