// The mean and the deviation after some batches of 8 x 3.
#include "numbers.h"

#include <rl_tools/rl/components/running_normalizer/operations_generic.h>

int main() {
    namespace components = rlt::rl::components;
    Device device;
    components::RunningNormalizer<
        components::running_normalizer::Specification<Types, Index, 3, false>>
        normalizer;
    rlt::init(device, normalizer);
    for (Matrix<8, 3> batch; read(batch);) rlt::update(device, normalizer, batch);
    print(normalizer.mean), print(normalizer.std);
}
