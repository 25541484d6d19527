#include "drivers/collector.h"

#include <stdexcept>
#include <string>

#include "kernels/arrays.h"

namespace rltools_py::drivers {

template <class T>
Collector<T>::Collector(size_t environments, size_t observation_dim, size_t privileged_dim,
                        size_t action_dim)
    : environments(environments),
      observation_dim(observation_dim),
      privileged_dim(privileged_dim),
      action_dim(action_dim),
      observations_(environments * observation_dim),
      privileged_(environments * privileged_dim),
      episodes_(environments),
      starting_(environments) {}

template <class T>
void Collector<T>::require_finite(const char* what, const T* rows, size_t width,
                                  size_t step) const {
    if (!width) return;
    const size_t at = kernels::Arrays<T>::find_beyond(rows, environments * width);
    if (at == environments * width) return;
    throw std::invalid_argument("OnPolicyRunner.collect: the " + std::string(what) +
                                " of environment " + std::to_string(at / width) + " at step " +
                                std::to_string(step) + " holds " + std::to_string(rows[at]) +
                                ", expected finite numbers.");
}

template <class T>
void Collector<T>::observe(const RolloutMemory<T>& rollout, const kernels::ColumnMap* normalizer,
                           size_t row) const {
    if (!normalizer) return;
    const size_t at = row * observation_dim;
    normalizer->apply(rollout.raw_observations + at, environments, rollout.observations + at);
}

template <class T>
void Collector<T>::close_step(const Step<T>& step, const kernels::ColumnMap* normalizer,
                              size_t index, std::vector<Episode>& ended) {
    require_finite("reward", step.rewards, 1, index);
    require_finite("observation", step.next.observations, observation_dim, index);
    require_finite("privileged observation", step.next.privileged, privileged_dim, index);
    bool checked = false;
    for (size_t i = 0; i < environments; i++) {
        Episode& episode = episodes_[i];
        episode.total_reward += step.rewards[i];
        episode.length++;
        if (step.terminated[i] + step.truncated[i] == 0) continue;
        if (!std::exchange(checked, true)) {
            require_finite("final observation", step.final.observations, observation_dim, index);
            require_finite("final privileged observation", step.final.privileged, privileged_dim,
                           index);
        }
        T* last = step.final.observations + i * observation_dim;
        if (normalizer) normalizer->apply(last, 1, last);
        ended.push_back(std::exchange(episode, {}));
    }
}

template <class T>
std::vector<Episode> Collector<T>::collect(size_t steps, const RolloutMemory<T>& r, World<T>& world,
                                           Actor<T>& actor, const kernels::ColumnMap* normalizer,
                                           double work_per_step, Progress& progress) {
    if (!std::exchange(running_, false)) {
        world.reset({observations_.data(), privileged_.data()});
        require_finite("first observation", observations_.data(), observation_dim, 0);
        require_finite("first privileged observation", privileged_.data(), privileged_dim, 0);
        std::fill(episodes_.begin(), episodes_.end(), Episode{});
    }
    const auto observed = [&](T* observations, T* privileged, size_t row) {
        return Observed<T>{observations + row * observation_dim, privileged + row * privileged_dim};
    };
    std::copy_n(observations_.data(), observations_.size(), r.raw_observations);
    std::copy_n(privileged_.data(), privileged_.size(), r.privileged);
    observe(r, normalizer, 0);

    std::vector<Episode> ended;
    for (size_t index = 0; index < steps; index++) {
        const size_t row = index * environments;
        T* actions = r.actions + row * action_dim;
        for (size_t i = 0; i < environments; i++)
            r.reset[row + i] = starting_[i] = !episodes_[i].length;
        actor.act(environments, r.observations + row * observation_dim, starting_.data(),
                  r.action_means + row * action_dim, actions);
        require_finite("action", actions, action_dim, index);
        const Step<T> step{observed(r.raw_observations, r.privileged, row + environments),
                           observed(r.final_observations, r.final_privileged, row), r.rewards + row,
                           r.terminated + row, r.truncated + row};
        std::fill_n(step.final.observations, observations_.size(), T(0));
        std::fill_n(step.final.privileged, privileged_.size(), T(0));
        world.step(actions, step);
        close_step(step, normalizer, index, ended);
        observe(r, normalizer, row + environments);
        progress.advance(work_per_step);
    }

    const Observed<T> last = observed(r.raw_observations, r.privileged, steps * environments);
    std::copy_n(last.observations, observations_.size(), observations_.data());
    std::copy_n(last.privileged, privileged_.size(), privileged_.data());
    running_ = true;
    return ended;
}

template class Collector<float>;
template class Collector<double>;

}  // namespace rltools_py::drivers
