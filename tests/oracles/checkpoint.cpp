// Loads the tar in argument 1 if it is there, and else draws weights and saves it. Prints the
// outputs for the input, 4 steps x 2 sequences x 3.
#include "numbers.h"

// clang-format off
#include <rl_tools/nn/layers/dense/operations_generic.h>
#include <rl_tools/nn/layers/gru/operations_generic.h>
#include <rl_tools/nn/layers/standardize/operations_generic.h>
#include <rl_tools/nn_models/mlp/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
#include <rl_tools/persist/backends/tar/operations_cpu.h>
#include <rl_tools/nn/layers/dense/persist.h>
#include <rl_tools/nn/layers/gru/persist.h>
#include <rl_tools/nn/layers/standardize/persist.h>
#include <rl_tools/nn_models/mlp/persist.h>
#include <rl_tools/nn_models/sequential/persist.h>
// clang-format on

#include <fstream>
#include <iterator>

using namespace rlt::nn::layers;
using namespace rlt::nn::activation_functions;
namespace tar = rlt::persist::backends::tar;

template <class Last>
using Model = rlt::nn_models::sequential::Build<
    rlt::nn::capability::Forward<>,
    rlt::nn_models::sequential::Module<
        standardize::BindConfiguration<standardize::Configuration<Types, Index>>,
        gru::BindConfiguration<gru::Configuration<Types, Index, 5>>, Last>,
    rlt::tensor::Shape<Index, 4, 2, 3>>;

template <class Last, class Function>
void run(Function function) {
    Device device;
    Model<Last> model;
    typename Model<Last>::template Buffer<> buffer;
    Device::SPEC::RANDOM::ENGINE<> rng;
    Tensor<4, 2, 3> input;
    rlt::Tensor<rlt::tensor::Specification<double, Index, rlt::tensor::Shape<Index, 4, 2, 2>>>
        output;
    rlt::malloc(device, model), rlt::malloc(device, buffer), rlt::malloc(device, output);
    rlt::init_weights(device, model, rng);
    function(device, model);
    read(input);
    rlt::evaluate(device, model, input, output, buffer, rng);
    print(output);
}

int main(int, char** arguments) {
    if (std::ifstream file{arguments[1], std::ios::binary}) {
        const std::string bytes{std::istreambuf_iterator<char>(file), {}};
        run<dense::BindConfiguration<dense::Configuration<Types, Index, 2, GELU>>>(
            [&](auto& device, auto& model) {
                tar::ReaderGroup<tar::ReaderGroupSpecification<Index>> root{
                    "", {bytes.data(), bytes.size()}};
                auto actor = rlt::get_group(device, root, "actor");
                if (!rlt::load(device, model, actor)) std::exit(1);
            });
        return 0;
    }
    namespace mlp = rlt::nn_models::mlp;
    run<mlp::BindConfiguration<mlp::Configuration<Types, Index, 2, 3, 7, FAST_TANH, IDENTITY>>>(
        [&](auto& device, auto& model) {
            tar::Writer writer;
            tar::WriterGroup<tar::WriterGroupSpecification<Index, tar::Writer>> root{"", &writer};
            rlt::save(device, model, root);
            tar::finalize(device, writer);
            std::ofstream(arguments[1], std::ios::binary)
                .write(writer.buffer.data(), writer.buffer.size());
        });
}
