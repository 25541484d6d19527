// For each angle, speed and action: the next observation and the reward.
#include "numbers.h"

#include <rl_tools/rl/environments/pendulum/operations_generic.h>

int main() {
    namespace environments = rlt::rl::environments;
    using Env = environments::Pendulum<environments::pendulum::Specification<double, Index>>;
    Device device;
    Env env;
    Env::Parameters parameters;
    Env::State state, next;
    Matrix<1, 1> action;
    Matrix<1, 3> observation;
    int rng = 0;
    while (std::cin >> state.theta >> state.theta_dot && read(action)) {
        rlt::step(device, env, parameters, state, action, next, rng);
        rlt::observe(device, env, parameters, next, Env::Observation{}, observation, rng);
        print(observation), print(rlt::reward(device, env, parameters, state, action, next, rng));
    }
}
