#include "drivers/collector.h"

#include <stdexcept>
#include <string>
#include <utility>

#include "kernels/arrays.h"

namespace rltools_py::drivers {

template <class T>
void Collector<T>::require_finite(const char* what, const T* rows, size_t width) const {
    if (!width) return;
    const size_t at = kernels::Arrays<T>::find_beyond(rows, sizes.environments * width);
    if (at == sizes.environments * width) return;
    throw std::invalid_argument("OnPolicyRunner.collect: the " + std::string(what) +
                                " of environment " + std::to_string(at / width) + " at step " +
                                std::to_string(step_index) + " holds " + std::to_string(rows[at]) +
                                ", expected finite numbers.");
}

template <class T>
void Collector<T>::observe(const kernels::ColumnMap* normalizer, size_t row) const {
    if (!normalizer) return;
    const size_t at = row * sizes.observation;
    normalizer->apply(memory.raw_observations + at, starting_.size(), memory.observations + at);
}

template <class T>
void Collector<T>::close_step(const Step<T>& step, const kernels::ColumnMap* normalizer,
                              std::vector<Episode>& ended) {
    require_finite("reward", step.rewards, 1);
    require_finite("observation", step.next.observations, sizes.observation);
    require_finite("privileged observation", step.next.privileged, sizes.privileged);
    const size_t count = sizes.environments, row = step_index * count;
    const uint8_t* valid = memory.valid + row;
    double* returns = memory.running_returns;
    int64_t* lengths = memory.running_lengths;
    bool checked = false;
    for (size_t i = 0; i < count; i++) {
        memory.reset[row + i] = valid[i] && !lengths[i];
        if (!valid[i]) continue;
        returns[i] += step.rewards[i];
        lengths[i]++;
        if (step.terminated[i] + step.truncated[i] == 0) continue;
        if (!std::exchange(checked, true)) {
            require_finite("final observation", step.final.observations, sizes.observation);
            require_finite("final privileged observation", step.final.privileged, sizes.privileged);
        }
        T* last = step.final.observations + i * sizes.observation;
        if (normalizer) normalizer->apply(last, sizes.agents, last);
        ended.push_back({std::exchange(returns[i], 0), std::exchange(lengths[i], 0)});
    }
}

template <class T>
std::vector<Episode> Collector<T>::collect(bool resume, World<T>& world, Actor<T>& actor,
                                           const kernels::ColumnMap* normalizer,
                                           double work_per_step, Progress& progress) {
    const RolloutMemory<T>& m = memory;
    const size_t count = sizes.environments;
    const auto observed = [&](T* observations, T* privileged, size_t row) {
        return Observed<T>{observations + row * sizes.observation,
                           privileged + row * sizes.privileged};
    };
    const auto copy = [&](const Observed<T>& from, const Observed<T>& to) {
        std::copy_n(from.observations, count * sizes.observation, to.observations);
        std::copy_n(from.privileged, count * sizes.privileged, to.privileged);
    };
    const Observed<T> between_calls{m.next_observations, m.next_privileged};
    step_index = 0;
    if (!resume) {
        world.reset(between_calls);
        require_finite("first observation", m.next_observations, sizes.observation);
        require_finite("first privileged observation", m.next_privileged, sizes.privileged);
        std::fill_n(m.running_returns, count, 0);
        std::fill_n(m.running_lengths, count, 0);
    }
    copy(between_calls, {m.raw_observations, m.privileged});
    observe(normalizer, 0);
    std::fill_n(m.valid, sizes.steps * count, 1);

    std::vector<Episode> ended;
    for (; step_index < sizes.steps; step_index++) {
        const size_t row = step_index * count;
        T* actions = m.actions + row * sizes.action;
        for (size_t i = 0; i < count; i++)
            std::fill_n(&starting_[i * sizes.agents], sizes.agents, !m.running_lengths[i]);
        actor.act(starting_.size(), m.observations + row * sizes.observation, starting_.data(),
                  m.outputs + row * sizes.output, actions);
        require_finite("action", actions, sizes.action);
        const Step<T> step{observed(m.raw_observations, m.privileged, row + count),
                           observed(m.final_observations, m.final_privileged, row), m.rewards + row,
                           m.terminated + row, m.truncated + row};
        std::fill_n(step.final.observations, count * sizes.observation, T(0));
        std::fill_n(step.final.privileged, count * sizes.privileged, T(0));
        world.step(actions, step, m.valid + row);
        close_step(step, normalizer, ended);
        observe(normalizer, row + count);
        progress.advance(work_per_step);
    }
    copy(observed(m.raw_observations, m.privileged, sizes.steps * count), between_calls);
    return ended;
}

template class Collector<float>;
template class Collector<double>;

}  // namespace rltools_py::drivers
