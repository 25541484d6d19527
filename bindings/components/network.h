// The Network interface on rl-tools' sequential model.
#pragma once

#include "components/dense.h"

#include <rl_tools/nn_models/sequential/operations_generic.h>

#include "interfaces/network.h"

namespace rltools_py::components {

namespace sequential = rlt::nn_models::sequential;

template <Index LAYER = 0, class T, class Spec>
void bind(NetworkDevice<T>& device, sequential::ModuleGradient<Spec>& model) {
    if constexpr (LAYER < Spec::NUM_LAYERS) {
        bind(device, sequential::layer<LAYER>(model));
        bind<LAYER + 1>(device, model);
    }
}

template <class T, Index INPUTS, class... Layers>
class Sequential final : public Network<T> {
    using Capability = rlt::nn::capability::Gradient<rlt::nn::parameters::Gradient>;
    using Model = sequential::Build<Capability, sequential::Module<Layers...>,
                                    rlt::tensor::Shape<Index, TILE_ROWS, INPUTS>>;
    using Inputs = Tensor<T, TILE_ROWS, INPUTS>;
    using Outputs = Tensor<T, TILE_ROWS, Model::OUTPUT_SHAPE::LAST>;

    // rl-tools' model is a bundle of pointers, so making one for each call costs next to nothing.
    struct Call {
        NetworkDevice<T> device;
        Model model;
        typename Model::template Buffer<> buffer;
        NoContext rng;

        explicit Call(const Pass<T>& pass) {
            static_cast<Pass<T>&>(device) = pass;
            bind(device, model);
            buffer.tick._data = pass.tick;
            buffer.tock._data = pass.tock;
        }
    };

public:
    using Interface = Network<T>;

    void evaluate(const Pass<T>& pass, const T* inputs, T* outputs) const noexcept override {
        Call call(pass);
        Inputs input{{const_cast<T*>(inputs)}};
        Outputs output{{outputs}};
        rlt::evaluate(call.device, call.model, input, output, call.buffer, call.rng);
    }

    void forward(const Pass<T>& pass, const T* inputs) const noexcept override {
        Call call(pass);
        Inputs input{{const_cast<T*>(inputs)}};
        rlt::forward(call.device, call.model, input, call.buffer, call.rng);
    }

    // Always the full traversal: each layer leaves out what LayerMemory says is not wanted.
    void backward(const Pass<T>& pass, const T* inputs, const T* d_outputs,
                  T* d_inputs) const noexcept override {
        Call call(pass);
        Inputs input{{const_cast<T*>(inputs)}}, d_input{{d_inputs}};
        Outputs d_output{{const_cast<T*>(d_outputs)}};
        rlt::backward_full(call.device, call.model, input, d_output, d_input, call.buffer);
    }
};

}  // namespace rltools_py::components
