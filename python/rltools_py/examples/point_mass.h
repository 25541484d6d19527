// A worked example of an environment for envs.Custom: push a mass on a line to the origin.
//
//     envs.Custom(path_to_this_file, "example::PointMass", num_envs=64)
#pragma once

#include <rl_tools/rl/environments/environments.h>

namespace example {

// A template on the number type and the index type.
template <class Number, class Index>
struct PointMass : rl_tools::rl::environments::Environment<Number, Index> {
    using T = Number;
    using TI = Index;
    struct Parameters {  // drawn anew for each episode
        T mass;
    };
    struct State {
        T position, velocity;
    };
    struct Observation {
        static constexpr TI DIM = 2;
        using SHAPE = rl_tools::tensor::Shape<TI, DIM>;
    };
    struct ObservationPrivileged {  // for none, write `using ObservationPrivileged = Observation;`
        static constexpr TI DIM = 3;
        using SHAPE = rl_tools::tensor::Shape<TI, DIM>;
    };
    static constexpr TI ACTION_DIM = 1, EPISODE_STEP_LIMIT = 50;
};

// The operations are found by their arguments, so they go in the environment's namespace or in
// rl_tools.
template <class Device, class T, class TI>
void malloc(Device&, PointMass<T, TI>&) {}
template <class Device, class T, class TI>
void init(Device&, PointMass<T, TI>&) {}
template <class Device, class T, class TI>
void free(Device&, PointMass<T, TI>&) {}

template <class Device, class T, class TI, class Parameters, class Rng>
void sample_initial_parameters(Device& device, PointMass<T, TI>&, Parameters& parameters,
                               Rng& rng) {
    parameters.mass = rl_tools::random::uniform_real_distribution(device.random, T(0.5), T(2), rng);
}

template <class Device, class T, class TI, class Parameters, class State, class Rng>
void sample_initial_state(Device& device, PointMass<T, TI>&, Parameters&, State& state, Rng& rng) {
    state = {rl_tools::random::uniform_real_distribution(device.random, T(-1), T(1), rng), 0};
}

// Returns the time that has passed. The action is between -1 and 1.
template <class Device, class T, class TI, class Parameters, class State, class Action, class Rng>
T step(Device&, PointMass<T, TI>&, Parameters& parameters, const State& state, const Action& action,
       State& next, Rng&) {
    constexpr T DT = T(0.1);
    next.velocity = state.velocity + DT * rl_tools::get(action, 0, 0) / parameters.mass;
    next.position = state.position + DT * next.velocity;
    return DT;
}

template <class Device, class T, class TI, class Parameters, class State, class Action, class Rng>
T reward(Device&, PointMass<T, TI>&, Parameters&, const State&, const Action&, const State& next,
         Rng&) {
    return 1 - next.position * next.position / 4;
}

template <class Device, class T, class TI, class Parameters, class State, class Rng>
bool terminated(Device&, PointMass<T, TI>&, Parameters&, const State& state, Rng&) {
    return state.position < -2 || state.position > 2;
}

template <class Device, class T, class TI, class Parameters, class State, class Kind, class Row,
          class Rng>
void observe(Device&, PointMass<T, TI>&, Parameters& parameters, const State& state, Kind, Row& row,
             Rng&) {
    rl_tools::set(row, 0, 0, state.position);
    rl_tools::set(row, 0, 1, state.velocity);
    if constexpr (Kind::DIM == 3) rl_tools::set(row, 0, 2, parameters.mass);
}

}  // namespace example
