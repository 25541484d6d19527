// What turns observations into actions for the collector.
#pragma once

#include <functional>

#include "program/executor.h"
#include "rl/environment.h"

namespace rltools_py::rl {

// One lane's arrays, with a row for each agent.
struct Acting {
    size_t lane, rows;
    const char *observations, *noise;
    const uint8_t *reset, *masks;
    char *state, *outputs, *actions;  // the outputs are the model's
};

class Actor {
public:
    virtual double work(size_t rows) const = 0;
    // Whether it needs `reset` although it has no state there.
    virtual bool reads_resets() const { return false; }
    virtual bool allows_lanes() const { return false; }
    // Called before each run of steps, during which the weights stay.
    virtual void prepare(size_t /* lanes */, size_t /* rows */, size_t /* steps */, Progress&) {}
    virtual void act(const Acting& acting, Progress& progress) = 0;

protected:
    ~Actor() = default;
};

// A function of (observations, masks, reset), and perhaps of more.
class FunctionActor : public Actor {
public:
    static constexpr size_t INPUTS = 3;

    bool reads_resets() const override { return true; }

protected:
    ~FunctionActor() = default;

    static void set_inputs(const Acting& acting, std::vector<void*>& inputs) {
        inputs[0] = const_cast<char*>(acting.observations);
        inputs[1] = const_cast<uint8_t*>(acting.masks);
        inputs[2] = const_cast<uint8_t*>(acting.reset);
    }
};

// A policy's program: (observations, noise, masks) to (actions, the model's outputs), and for a
// recurrent one also (state, reset) to the next state. Where there are no masks, it ignores them.
class PolicyActor : public Actor {
public:
    explicit PolicyActor(std::shared_ptr<const program::Plan> plan, bool has_model = true)
        : plan(std::move(plan)), has_model(has_model) {}
    PolicyActor(const PolicyActor&) = delete;
    virtual ~PolicyActor() = default;

    double work(size_t rows) const override { return plan->work({rows}); }
    bool allows_lanes() const override { return !outside_model; }

    void prepare(size_t lanes, size_t rows, size_t steps, Progress& progress) override {
        while (lanes_.size() < lanes) lanes_.push_back({program::Executor(plan), {}});
        // Whether weights are packed must not depend on a lane's share, or results would.
        packs_ = rows * steps > 4;
        for (size_t i = 0; i < lanes; i++) lanes_[i].executor.prepare({1, 1, packs_}, progress);
    }

    void act(const Acting& acting, Progress& progress) override {
        auto& [executor, next_state] = lanes_[acting.lane];
        if (outside_model) outside_model(acting);
        const bool is_recurrent = plan->inputs.size() > 3;
        const size_t state_bytes =
            is_recurrent ? acting.rows * plan->graph.type(plan->inputs[3]).row_bytes() : 0;
        if (is_recurrent) next_state.reserve(state_bytes);
        executor.run_prepared({has_model ? acting.observations : acting.outputs, acting.noise,
                               acting.masks, acting.state, acting.reset},
                              {acting.actions, acting.outputs, next_state.data()},
                              {acting.rows, 1, packs_}, progress);
        if (state_bytes) std::memcpy(acting.state, next_state.data(), state_bytes);
    }

    const std::shared_ptr<const program::Plan> plan;
    // A model that is no program fills `outputs`, as a Remote does. The plan then starts from
    // those, and masks them where they are.
    const bool has_model;
    std::function<void(const Acting&)> outside_model;

private:
    struct alignas(64) LaneExecutor {
        program::Executor executor;
        Buffer<char> next_state;
    };
    std::vector<LaneExecutor> lanes_;
    bool packs_ = true;
};

}  // namespace rltools_py::rl
