// The Network interface on rl-tools' sequential model.
#pragma once

#include "components/dense.h"

#include <rl_tools/nn_models/sequential/operations_generic.h>

#include "interfaces/network.h"

namespace rltools_py::components {

namespace sequential = rlt::nn_models::sequential;

// Groups are numbered in Python, so that their names never reach the compiler.
template <Index NUMBER>
struct Tag;
using DefaultTag = rlt::nn::group::Default;
template <class GroupTag, class... Layers>
using Group = rlt::nn_models::Group<GroupTag, sequential::Module<Layers...>>;

template <Index LAYER = 0, class T, class Spec>
void bind(NetworkDevice<T>& device, sequential::ModuleGradient<Spec>& model) {
    if constexpr (LAYER < Spec::NUM_LAYERS) {
        bind(device, sequential::layer<LAYER>(model));
        bind<LAYER + 1>(device, model);
    }
}

// Runs layers in a row. rl-tools' model is a bundle of pointers, so making one for each call costs
// next to nothing.
template <class T, class Capability, Index INPUTS, class... Layers>
struct Chain {
    // The rows are nominal: our overloads take their number from the device.
    template <Index WIDTH>
    using Rows = Tensor<T, 1, TILE_ROWS, WIDTH>;
    using Model =
        sequential::Build<Capability, sequential::Module<Layers...>, typename Rows<INPUTS>::SHAPE>;
    static constexpr Index OUTPUTS = Model::OUTPUT_SHAPE::LAST;

    // Returns where the outputs are.
    static const T* forward(NetworkDevice<T>& device, const T* inputs) {
        Model model;
        typename Model::template Buffer<> buffer;
        Rows<INPUTS> input{{const_cast<T*>(inputs)}};
        NoContext rng;
        bind(device, model);
        rlt::forward(device, model, input, buffer, rng);
        return rlt::output(device, model)._data;
    }

    // Always the full traversal: each layer leaves out what LayerMemory says is not wanted.
    static void backward(NetworkDevice<T>& device, const T* inputs, const T* d_outputs, T* d_inputs,
                         T* hidden) {
        Model model;
        typename Model::template Buffer<> buffer;
        Rows<INPUTS> input{{const_cast<T*>(inputs)}}, d_input{{d_inputs}};
        Rows<OUTPUTS> d_output{{const_cast<T*>(d_outputs)}};
        buffer.tick._data = hidden;
        buffer.tock._data = hidden + device.hidden_size;
        bind(device, model);
        rlt::backward_full(device, model, input, d_output, d_input, buffer);
    }
};

template <class T, Index INPUTS, class... Layers>
class Sequential final : public Network<T> {
    using All =
        Chain<T, rlt::nn::capability::Gradient<rlt::nn::parameters::Gradient>, INPUTS, Layers...>;

    static NetworkDevice<T> device_for(const Pass<T>& pass) {
        NetworkDevice<T> device;
        static_cast<Pass<T>&>(device) = pass;
        return device;
    }

public:
    using Interface = Network<T>;

    void forward(const Pass<T>& pass, const T* inputs) const noexcept override {
        auto device = device_for(pass);
        All::forward(device, inputs);
    }

    void backward(const Pass<T>& pass, const T* inputs, const T* d_outputs,
                  T* d_inputs) const noexcept override {
        auto device = device_for(pass);
        All::backward(device, inputs, d_outputs, d_inputs, pass.hidden);
    }
};

}  // namespace rltools_py::components
