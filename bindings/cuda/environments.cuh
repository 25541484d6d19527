// rl-tools' own environments, a thread for each, on the memory of rl_tools/environment.h.
#pragma once

#include "cuda/device.cuh"
#include "cuda/instruction.cuh"

#include "rl_tools/zoo.h"

#include <rl_tools/rl/environments/pendulum/operations_generic.h>

namespace rltools_py::cuda::instructions {

namespace rlt = rl_tools;

template <class T>
using Pendulum =
    components::zoo::Pendulum<components::zoo::pendulum::Specification<T, components::Index>>;

enum StepSlot {
    ACTIONS,
    STATES,
    PARAMETERS,
    INSTANCES,
    EPISODE_STEPS,
    GENERATORS,
    OBSERVATIONS,
    PRIVILEGED,
    FINAL_OBSERVATIONS,
    FINAL_PRIVILEGED,
    REWARDS,
    TERMINATED,
    TRUNCATED
};

template <class Env>
__device__ __noinline__ void step_one(const Execution run, int r) {
    using T = typename Env::T;
    using State = typename Env::State;
    using Plain = typename Env::Observation;
    using Privileged = typename Env::ObservationPrivileged;
    rlt::KernelDevice device;
    Env& env = run.view<Env>(INSTANCES)(r);
    auto& parameters = run.view<typename Env::Parameters>(PARAMETERS)(r);
    State& state = run.view<State>(STATES)(r);
    Random random = run.view<Random>(GENERATORS)(r);
    uint64_t& age = run.view<uint64_t>(EPISODE_STEPS)(r);
    const auto observe = [&](StepSlot plain, StepSlot privileged, bool counts) {
        const auto fill = [&](auto kind, StepSlot slot) {
            auto row = components::row_of<decltype(kind)::DIM>(run.view<T>(slot).row(r), 0);
            if (counts) return rlt::observe(device, env, parameters, state, kind, row, random);
            for (size_t i = 0; i < decltype(kind)::DIM; i++) row._data[i] = 0;
        };
        fill(Plain{}, plain);
        if constexpr (!std::is_same_v<Plain, Privileged>) fill(Privileged{}, privileged);
    };

    T clipped[Env::ACTION_DIM];
    for (size_t i = 0; i < Env::ACTION_DIM; i++)
        clipped[i] = std::fmin(std::fmax(run.view<T>(ACTIONS)(r, int(i)), T(-1)), T(1));
    const auto action = components::row_of<Env::ACTION_DIM>(clipped, 0);
    components::Repair<Env>::state(state);
    State next;
    rlt::step(device, env, parameters, state, action, next, random);
    if constexpr (std::is_same_v<Env, Pendulum<T>>) {  // as on the CPU, the angle does not grow
        constexpr T TURN = T(6.28318530717958647692);
        next.theta -= TURN * std::rint(next.theta / TURN);
    }
    run.view<T>(REWARDS)(r) = rlt::reward(device, env, parameters, state, action, next, random);
    const bool terminated = rlt::terminated(device, env, parameters, next, random);
    const bool ended = ++age >= run.attribute<uint64_t>(0) || terminated;
    run.view<T>(TERMINATED)(r) = terminated, run.view<T>(TRUNCATED)(r) = ended && !terminated;
    state = next;
    observe(FINAL_OBSERVATIONS, FINAL_PRIVILEGED, ended);
    if (ended) {
        rlt::sample_initial_parameters(device, env, parameters, random);
        rlt::sample_initial_state(device, env, parameters, state, random);
        age = 0;
    }
    observe(OBSERVATIONS, PRIVILEGED, true);
    run.view<Random>(GENERATORS)(r) = random;
}

// (as StepSlot lists them; the step limit). The function is an index into BUILT_IN of
// _devices/cuda/environments.py. The quadrotor is left to its own kernel.
template <class T>
__device__ void step(const Execution& run) {
    run.for_each(1, [&](int r, int) {
        switch (run.op->function) {
            case 0:
                return step_one<Pendulum<T>>(run, r);
            case 1:
                return step_one<components::Acrobot<T>>(run, r);
            case 2:
                return step_one<components::Reacher<T>>(run, r);
            case 3:
                return step_one<components::Memory<T>>(run, r);
        }
    });
}

// (episodes, each block's count[, total, ring, next total]; the ring's rows). The episodes that
// ended are the rows whose second number, the length, is not 0. A first pass, without the last
// three slots, counts them. The second appends them to the ring, in order.
template <class>
__device__ void log_episodes(const Execution& run) {
    const auto episodes = run.view<double>(0);
    double* counts = run.view<double>(1).row(0);
    const int64_t each = (run.rows + run.threads - 1) / run.threads, first = run.thread * each;
    const int64_t end = first + each < run.rows ? first + each : run.rows;
    double own = 0, earlier;
    for (int64_t r = first; r < end; r++) own += episodes(r, 1) != 0;
    if (run.op->slots == 2) return leave_sum(run, counts, own);

    const double before = run.view<double>(2)(0), all = sum_of(counts, run.threads / THREADS);
    const double in_earlier_blocks = sum_of(counts, run.thread / THREADS);
    block_sum(own, &earlier);
    const bool has_failed = run.faults.any();
    if (!run.thread) run.view<double>(4)(0) = has_failed ? before : before + all;
    const auto ring = run.view<double>(3);
    const int64_t length = run.attribute(0), oldest = int64_t(before + all) - length;
    for (int64_t r = first, next = int64_t(before + in_earlier_blocks + earlier);
         r < end && !has_failed; r++) {
        if (episodes(r, 1) == 0) continue;
        for (int i = 0; i < ring.width && next >= oldest; i++)
            ring(next % length, i) = episodes(r, i);
        next++;
    }
}

}  // namespace rltools_py::cuda::instructions
