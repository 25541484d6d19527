// rl-tools' pendulum, with its step, reward and observation done a vector at a time.
#pragma once

#include "rl_tools/environment.h"

#include <rl_tools/rl/environments/pendulum/operations_generic.h>

#include "core/vector_math.h"

namespace rltools_py::components {

namespace pendulum = rlt::rl::environments::pendulum;

template <class T>
using Pendulum = rlt::rl::environments::Pendulum<pendulum::Specification<T, Index>>;

// Calls function(first, angles, speeds) for each vector of the tile's states.
template <class T, class Function>
void for_each_vector(Tile<Pendulum<T>>& tile, const typename Pendulum<T>::State* states,
                     Function function) {
    for (Index first = 0; first < tile.count; first += simd::LANES<T>) {
        T angles[simd::LANES<T>], speeds[simd::LANES<T>];
        for (Index i = 0; i < simd::LANES<T>; i++) {
            angles[i] = states[first + i].theta;
            speeds[i] = states[first + i].theta_dot;
        }
        function(first, simd::load(angles), simd::load(speeds));
    }
}

template <class V>
V wrap_angle(V angle) {
    constexpr auto TURN = 2 * simd::PI<simd::Element<V>>;
    return angle - TURN * simd::round(angle * (1 / TURN));
}

template <class T, class Parameters, class States, class Actions>
void step(TileDevice&, Tile<Pendulum<T>>& tile, Parameters&, States& states, Actions& actions,
          States& next_states, NoContext&) {
    using P = typename Pendulum<T>::Parameters;
    for_each_vector(tile, states._data, [&](Index first, auto angle, auto speed) {
        decltype(angle) sine, cosine, torque = P::max_torque * simd::load(actions._data + first);
        simd::sincos(angle, sine, cosine);
        speed += (3 * P::g / (2 * P::l) * sine + 3 / (P::m * P::l * P::l) * torque) * P::dt;
        speed = simd::clamp(speed, -P::max_speed, P::max_speed);
        // rl-tools lets the angle grow, which costs precision in a long episode.
        T angles[simd::LANES<T>], speeds[simd::LANES<T>];
        simd::store(angles, wrap_angle(angle + speed * P::dt));
        simd::store(speeds, speed);
        for (Index i = 0; i < simd::LANES<T>; i++) {
            next_states._data[first + i].theta = angles[i];
            next_states._data[first + i].theta_dot = speeds[i];
        }
    });
}

template <class T, class Parameters, class States, class Actions, class Rewards>
void reward(TileDevice&, Tile<Pendulum<T>>& tile, Parameters&, States& states, Actions& actions,
            States&, Rewards& rewards, NoContext&) {
    for_each_vector(tile, states._data, [&](Index first, auto angle, auto speed) {
        const auto torque = Pendulum<T>::Parameters::max_torque * simd::load(actions._data + first);
        angle = wrap_angle(angle);
        const auto cost = angle * angle + T(0.1) * speed * speed + T(0.001) * torque * torque;
        simd::store(rewards._data + first, -cost);
    });
}

template <class T, class Parameters, class States, class Kind, class Rows>
void observe(TileDevice&, Tile<Pendulum<T>>& tile, Parameters&, States& states, Kind, Rows& rows,
             NoContext&) {
    for_each_vector(tile, states._data, [&](Index first, auto angle, auto speed) {
        decltype(angle) sine, cosine;
        simd::sincos(angle, sine, cosine);
        T columns[3][simd::LANES<T>];
        simd::store(columns[0], cosine);
        simd::store(columns[1], sine);
        simd::store(columns[2], speed);
        for (Index i = 0; i < simd::LANES<T>; i++) {
            for (Index j = 0; j < 3; j++) rows._data[3 * (first + i) + j] = columns[j][i];
        }
    });
}

}  // namespace rltools_py::components
