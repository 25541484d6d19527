// A policy, as the collection loop sees it: a model on some device, and a distribution.
#pragma once

#include <optional>

#include "drivers/collector.h"
#include "kernels/categorical.h"
#include "kernels/gaussian.h"
#include "python/devices.h"
#include "python/network.h"

namespace rltools_py::python {

inline constexpr const char* COLLECT = "OnPolicyRunner.collect";

// A native network, one staged on another device, or a Python function of a batch of observations.
template <class T>
class Evaluator {
public:
    Evaluator(nb::handle model, nb::handle state, const drivers::Sizes& sizes,
              typename drivers::Model<T>::Workspace& workspace)
        : function_(model),
          rows_(sizes.environments * sizes.agents),
          inputs_(sizes.observation / sizes.agents),
          outputs_(sizes.output / sizes.agents),
          workspace_(workspace) {
        if (nb::isinstance<BoundNetwork<T>>(model)) {
            native_ = &nb::cast<BoundNetwork<T>&>(model).model;
            bind(native_->plan.inputs, native_->plan.outputs, rows_, native_->plan.state_size,
                 state);
            native_->prepare(workspace_, TILE_ROWS);
        } else if (nb::isinstance<Staged<T>>(model)) {
            const Staged<T>& staged = nb::cast<Staged<T>&>(model);
            bind(staged.inputs, staged.outputs, staged.rows, staged.state_size, state);
            staged_ = staged.model.get();
            work_ = double(rows_) * staged.numbers;
        }
        if (native_) work_ = native_->work(rows_);
    }

    bool needs_gil() const { return !native_ && !staged_; }
    double work() const { return work_; }

    void evaluate(const T* inputs, const uint8_t* reset, T* outputs, LongCall& long_call) {
        if (native_)
            return native_->evaluate(workspace_, {rows_, inputs, outputs, rows_, reset, state_},
                                     long_call);
        if (staged_) {
            std::copy_n(inputs, rows_ * inputs_, staged_->inputs());
            check_device(staged_->evaluate(reset, state_));
            std::copy_n(staged_->outputs(), rows_ * outputs_, outputs);
            return;
        }
        // A copy: the function may keep its argument, or change it.
        const Output<T> argument({rows_, inputs_});
        std::copy_n(inputs, argument.size(), argument.data());
        const Input<T> result({COLLECT, "the policy's output"}, call(function_, argument.object()));
        result.expect_rows({rows_, outputs_});
        std::copy_n(result.data(), result.size(), outputs);
    }

private:
    void bind(size_t inputs, size_t outputs, size_t rows, size_t state_size, nb::handle state) {
        if (inputs != inputs_ || outputs != outputs_ || rows != rows_) {
            Name{COLLECT, "policy"}.fail("does not fit the environment.");
        }
        state_ = memory_of<T>(state, rows * state_size);
    }

    nb::handle function_;
    size_t rows_, inputs_, outputs_;
    double work_ = 0;
    const drivers::Model<T>* native_ = nullptr;
    StagedModel<T>* staged_ = nullptr;
    T* state_ = nullptr;
    typename drivers::Model<T>::Workspace& workspace_;
};

// Gaussian, or with no `gaussian` categorical: an action is then an index, held as a number.
template <class T>
struct PolicyActor final : drivers::Actor<T> {
    Evaluator<T>& evaluator;
    const std::optional<kernels::Gaussian<T>>& gaussian;
    size_t outputs;
    LongCall& long_call;

    PolicyActor(Evaluator<T>& evaluator, const std::optional<kernels::Gaussian<T>>& gaussian,
                size_t outputs, LongCall& long_call)
        : evaluator(evaluator), gaussian(gaussian), outputs(outputs), long_call(long_call) {}

    void act(size_t rows, const T* observations, const uint8_t* reset, T* means,
             T* actions) override {
        evaluator.evaluate(observations, reset, means, long_call);
        if (gaussian) return gaussian->shift_noise(rows, means, actions);
        for (size_t row = 0; row < rows; row++) {
            const kernels::Categorical<T> choices(means + row * outputs, outputs);
            actions[row] =
                std::isnan(choices.log_total) ? choices.log_total : T(choices.choose(actions[row]));
        }
    }
};

}  // namespace rltools_py::python
