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
    using Workspaces = std::vector<typename drivers::Model<T>::Workspace>;

    Evaluator(nb::handle model, nb::handle state, const drivers::Sizes& sizes,
              Workspaces& workspaces)
        : function_(model),
          agents_(sizes.agents),
          rows_(sizes.environments * sizes.agents),
          inputs_(sizes.observation / sizes.agents),
          outputs_(sizes.output / sizes.agents),
          workspaces_(workspaces) {
        if (nb::isinstance<BoundNetwork<T>>(model)) {
            native_ = &nb::cast<BoundNetwork<T>&>(model).model;
            bind(native_->plan.inputs, native_->plan.outputs, rows_, native_->plan.state_size,
                 state);
            work_ = native_->work(rows_);
        } else if (nb::isinstance<Staged<T>>(model)) {
            const Staged<T>& staged = nb::cast<Staged<T>&>(model);
            bind(staged.inputs, staged.outputs, staged.rows, staged.state_size, state);
            staged_ = staged.model.get();
            work_ = double(rows_) * staged.numbers;
        }
    }

    bool needs_gil() const { return !native_ && !staged_; }
    bool is_native() const { return native_; }
    double work() const { return work_; }

    // Only a native network can have more than one.
    void open_lanes(size_t lanes) {
        if (!native_) return;
        workspaces_.resize(lanes);
        for (auto& workspace : workspaces_) native_->prepare(workspace, TILE_ROWS);
    }

    size_t rows_of(const Lane& lane) const { return lane.count * agents_; }

    void evaluate(const Lane& lane, const T* inputs, const uint8_t* reset, T* outputs,
                  drivers::Progress& progress) {
        if (native_) {
            T* state = state_ + lane.first * agents_ * native_->plan.state_size;
            const size_t rows = rows_of(lane);
            return native_->evaluate(workspaces_[lane.index],
                                     {rows, inputs, outputs, rows, reset, state}, progress);
        }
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
    size_t agents_, rows_, inputs_, outputs_;
    double work_ = 0;
    const drivers::Model<T>* native_ = nullptr;
    StagedModel<T>* staged_ = nullptr;
    T* state_ = nullptr;
    Workspaces& workspaces_;
};

// Gaussian, or with no `gaussian` categorical: an action is then an index, held as a number.
template <class T>
struct PolicyActor final : drivers::Actor<T> {
    Evaluator<T>& evaluator;
    const std::optional<kernels::Gaussian<T>>& gaussian;
    size_t outputs;
    drivers::Progress* progress;  // null if there are several lanes

    PolicyActor(Evaluator<T>& evaluator, const std::optional<kernels::Gaussian<T>>& gaussian,
                size_t outputs, drivers::Progress* progress)
        : evaluator(evaluator), gaussian(gaussian), outputs(outputs), progress(progress) {}

    void act(const Lane& lane, const T* observations, const uint8_t* reset, T* means,
             T* actions) override {
        drivers::Unstoppable unstoppable;
        evaluator.evaluate(lane, observations, reset, means, progress ? *progress : unstoppable);
        const size_t rows = evaluator.rows_of(lane);
        if (gaussian) return gaussian->shift_noise(rows, means, actions);
        for (size_t row = 0; row < rows; row++) {
            const kernels::Categorical<T> choices(means + row * outputs, outputs);
            actions[row] =
                std::isnan(choices.log_total) ? choices.log_total : T(choices.choose(actions[row]));
        }
    }
};

}  // namespace rltools_py::python
