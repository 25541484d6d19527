// Loads the tar in argument 1 if it is there, and else draws weights and saves it. Prints the
// outputs for 2 images of 9x7x3.
#include "numbers.h"

// clang-format off
#include <rl_tools/nn/layers/dense/operations_generic.h>
#include <rl_tools/nn/layers/conv2d/operations_generic.h>
#include <rl_tools/nn/layers/max_pool2d/operations_generic.h>
#include <rl_tools/nn/layers/flatten/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
#include <rl_tools/persist/backends/tar/operations_cpu.h>
#include <rl_tools/nn/layers/dense/persist.h>
#include <rl_tools/nn/layers/conv2d/persist.h>
#include <rl_tools/nn/layers/max_pool2d/persist.h>
#include <rl_tools/nn/layers/flatten/persist.h>
#include <rl_tools/nn_models/sequential/persist.h>
// clang-format on

#include <fstream>
#include <iterator>

using namespace rlt::nn::layers;
namespace tar = rlt::persist::backends::tar;

using Model = rlt::nn_models::sequential::Build<
    rlt::nn::capability::Forward<>,
    rlt::nn_models::sequential::Module<
        conv2d::BindConfiguration<conv2d::Configuration<Types, Index, 5, 4, 3, 2, 1, 1, 2,
                                                        rlt::nn::activation_functions::TANH>>,
        max_pool2d::BindConfiguration<max_pool2d::Configuration<Types, Index, 2, 3, 1, 2>>,
        flatten::BindConfiguration<flatten::Configuration<Types, Index>>,
        dense::BindConfiguration<
            dense::Configuration<Types, Index, 2, rlt::nn::activation_functions::IDENTITY>>>,
    rlt::tensor::Shape<Index, 2, 9, 7, 3>>;

int main(int, char** arguments) {
    Device device;
    Model model;
    Model::Buffer<> buffer;
    Device::SPEC::RANDOM::ENGINE<> rng;
    Tensor<2, 9, 7, 3> input;
    rlt::Tensor<rlt::tensor::Specification<double, Index, Model::OUTPUT_SHAPE>> output;
    rlt::malloc(device, model), rlt::malloc(device, buffer), rlt::malloc(device, output);
    rlt::init_weights(device, model, rng);
    if (std::ifstream file{arguments[1], std::ios::binary}) {
        const std::string bytes{std::istreambuf_iterator<char>(file), {}};
        tar::ReaderGroup<tar::ReaderGroupSpecification<Index>> root{"",
                                                                    {bytes.data(), bytes.size()}};
        auto actor = rlt::get_group(device, root, "actor");
        if (!rlt::load(device, model, actor)) return 1;
    } else {
        tar::Writer writer;
        tar::WriterGroup<tar::WriterGroupSpecification<Index, tar::Writer>> root{"", &writer};
        rlt::save(device, model, root);
        tar::finalize(device, writer);
        std::ofstream(arguments[1], std::ios::binary)
            .write(writer.buffer.data(), writer.buffer.size());
    }
    read(input);
    rlt::evaluate(device, model, input, output, buffer, rng);
    print(output);
}
