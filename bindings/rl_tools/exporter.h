// The Exporter interface on rl-tools' save_code.
#pragma once

#include "rl_tools/layers.h"

// The order matters: each of these calls the ones before it.
// clang-format off
#include <rl_tools/numeric_types/persist_code.h>
#include <rl_tools/containers/matrix/persist_code.h>
#include <rl_tools/containers/tensor/persist_code.h>
#include <rl_tools/nn/parameters/persist_code.h>
#include <rl_tools/nn/layers/dense/persist_code.h>
#include <rl_tools/nn/layers/conv2d/persist_code.h>
#include <rl_tools/nn/layers/flatten/persist_code.h>
#include <rl_tools/nn/layers/gru/persist_code.h>
#include <rl_tools/nn/layers/standardize/persist_code.h>
#include <rl_tools/nn_models/sequential/persist_code.h>
#include <rl_tools/nn_models/parallel/persist_code.h>
// clang-format on

#include "rl_tools/code_writer.h"

// Python replaces these placeholders by the groups' names, and declares them.
template <size_t NUMBER>
struct rl_tools::nn::group::CodeName<rltools_py::components::Tag<NUMBER>> {
    static constexpr char VALUE[] = {
        '@', char('0' + NUMBER / 100), char('0' + NUMBER / 10 % 10), char('0' + NUMBER % 10), '@',
        0};
    static constexpr const char* DEFINITION = "";
};

namespace rltools_py::components::exported {

template <class T, class Model>
class Code final : public Exporter {
public:
    using Interface = Exporter;

    bool write_code(const void* numbers, Sink sink, void* context) const noexcept override {
        try {
            Device<> device;
            Model model;
            T* next = static_cast<T*>(const_cast<void*>(numbers));
            for_each_parameter(model, [&](auto& each) {
                each.parameters._data = next;
                next += decltype(each.parameters)::SPEC::SIZE;
            });
            const std::string code = rlt::save_code(device, model, "@namespace@", true);
            sink(context, code.data(), code.size());
            return true;
        } catch (...) {
            return false;
        }
    }
};

}  // namespace rltools_py::components::exported
