// A batch environment in rl-tools' sense, whose size and step limit are run-time values.
#pragma once

#include "rl_tools/device.h"

#include <rl_tools/rl/components/on_policy_runner/operations_generic.h>
#include <rl_tools/rl/environments/operations_generic.h>

#include "rl/environment.h"

namespace rltools_py::components {

using rl::TILE_ENVIRONMENTS;

// The observations of some environments.
template <class T>
struct Observed {
    T *observations, *privileged;
};

// Up to TILE_ENVIRONMENTS instances. rl-tools' runner calls the operations below on it.
template <class Env>
struct Tile {
    using T = typename Env::T;
    using TI = Index;
    using Parameters = typename Env::Parameters;
    using State = typename Env::State;
    using Observation = typename Env::Observation;
    using ObservationPrivileged = typename Env::ObservationPrivileged;
    static constexpr TI INSTANCES = TILE_ENVIRONMENTS, N_AGENTS = Env::N_AGENTS;
    static constexpr TI ACTION_DIM = Env::ACTION_DIM;
    static constexpr TI EPISODE_STEP_LIMIT = 0;  // see TileContext
    static constexpr bool ASYMMETRIC = !std::is_same_v<Observation, ObservationPrivileged>;

    Index count;
    Env* instances;
    Random* generators;  // one an instance, so that none depends on its neighbours
    Observed<T> final;
};

struct TileContext {
    Index count, step_limit;
};
using TileDevice = Device<TileContext>;

template <Index COLUMNS, class T>
RLTOOLS_PY_EVERYWHERE auto row_of(T* rows, Index row) {
    return rlt::Matrix<rlt::matrix::Specification<T, Index, 1, COLUMNS>>{{rows + row * COLUMNS}};
}

template <class Env, class Kind>
void observe_one(TileDevice& device, Tile<Env>& tile, typename Env::Parameters* parameters,
                 typename Env::State* states, Kind kind, typename Env::T* rows, Index i) {
    auto row = row_of<Kind::DIM>(rows, i);
    observe(device, tile.instances[i], parameters[i], states[i], kind, row, tile.generators[i]);
}

template <class Env, class Parameters, class States, class Kind, class Rows>
void observe(TileDevice& device, Tile<Env>& tile, Parameters& parameters, States& states, Kind kind,
             Rows& rows, NoContext&) {
    for (Index i = 0; i < tile.count; i++) {
        observe_one(device, tile, parameters._data, states._data, kind, rows._data, i);
    }
}

template <class Env, class Parameters, class States, class Actions>
void step(TileDevice& device, Tile<Env>& tile, Parameters& parameters, States& states,
          Actions& actions, States& next_states, NoContext&) {
    for (Index i = 0; i < tile.count; i++) {
        step(device, tile.instances[i], parameters._data[i], states._data[i],
             row_of<Env::ACTION_DIM>(actions._data, i), next_states._data[i], tile.generators[i]);
    }
}

template <class Env, class Parameters, class States, class Actions, class Rewards>
void reward(TileDevice& device, Tile<Env>& tile, Parameters& parameters, States& states,
            Actions& actions, States& next_states, Rewards& rewards, NoContext&) {
    for (Index i = 0; i < tile.count; i++) {
        rewards._data[i] = reward(device, tile.instances[i], parameters._data[i], states._data[i],
                                  row_of<Env::ACTION_DIM>(actions._data, i), next_states._data[i],
                                  tile.generators[i]);
    }
}

template <class Env, class Parameters, class States, class Flags>
void terminated(TileDevice& device, Tile<Env>& tile, Parameters& parameters, States& states,
                Flags& flags, NoContext&) {
    for (Index i = 0; i < tile.count; i++) {
        flags._data[i] = terminated(device, tile.instances[i], parameters._data[i], states._data[i],
                                    tile.generators[i]);
    }
}

// Nothing to do: an ended episode's parameters must last until it has been observed, below.
template <class Env, class Parameters, class Flags>
void sample_initial_parameters(TileDevice&, Tile<Env>&, Parameters&, Flags&, NoContext&) {}

template <class Env, class Parameters, class States, class Flags>
void sample_initial_state(TileDevice& device, Tile<Env>& tile, Parameters& parameters,
                          States& states, Flags& ended, NoContext&) {
    for (Index i = 0; i < tile.count; i++) {
        if (!ended._data[i]) continue;
        if (tile.final.observations) {
            observe_one(device, tile, parameters._data, states._data, typename Env::Observation{},
                        tile.final.observations, i);
        }
        if (tile.final.privileged) {
            observe_one(device, tile, parameters._data, states._data,
                        typename Env::ObservationPrivileged{}, tile.final.privileged, i);
        }
        sample_initial_parameters(device, tile.instances[i], parameters._data[i],
                                  tile.generators[i]);
        sample_initial_state(device, tile.instances[i], parameters._data[i], states._data[i],
                             tile.generators[i]);
    }
}

// rl-tools' own step limit is a template argument; this applies the run-time one after it.
template <class DatasetSpec, class Spec>
void record_transition(TileDevice& device,
                       rlt::rl::components::on_policy_runner::Dataset<DatasetSpec>& dataset,
                       rlt::rl::components::OnPolicyRunner<Spec>& runner,
                       const rlt::rl::components::on_policy_runner::Buffer<Spec>& buffer,
                       typename Spec::TI step) {
    for (Index i = 0; i < device.count; i++) {
        rlt::record_transition(device, dataset, runner, buffer.rewards._data[i],
                               buffer.terminated._data[i], step, i);
        if (device.step_limit && runner.episode_step._data[i] >= device.step_limit) {
            rlt::reset_episode(device, runner, i);
        }
    }
}

}  // namespace rltools_py::components
