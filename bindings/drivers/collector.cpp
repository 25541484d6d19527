#include "drivers/collector.h"

#include <stdexcept>
#include <string>
#include <utility>

#include "kernels/arrays.h"
#include "kernels/pool.h"

namespace rltools_py::drivers {

template <class T>
void Collector<T>::require_finite(const Run& run, const char* what, const T* rows,
                                  size_t width) const {
    if (!width) return;
    rows += run.first * width;
    const size_t at = kernels::Arrays<T>::find_beyond(rows, run.count * width);
    if (at == run.count * width) return;
    throw std::invalid_argument("OnPolicyRunner.collect: the " + std::string(what) +
                                " of environment " + std::to_string(run.first + at / width) +
                                " at step " + std::to_string(run.step) + " holds " +
                                std::to_string(rows[at]) + ", expected finite numbers.");
}

template <class T>
void Collector<T>::observe(const Task& task, const Lane& lane, size_t step) const {
    if (!task.normalizer) return;
    const size_t at = (step * sizes.environments + lane.first) * sizes.observation;
    task.normalizer->apply(memory.raw_observations + at, lane.count * sizes.agents,
                           memory.observations + at);
}

template <class T>
void Collector<T>::start(const Task& task, bool resume) {
    const RolloutMemory<T>& m = memory;
    const size_t count = sizes.environments;
    const Run all{{0, 0, count}};
    if (!resume) {
        task.world.reset({m.next_observations, m.next_privileged});
        require_finite(all, "first observation", m.next_observations, sizes.observation);
        require_finite(all, "first privileged observation", m.next_privileged, sizes.privileged);
        std::fill_n(m.running_returns, count, 0);
        std::fill_n(m.running_lengths, count, 0);
    }
    std::copy_n(m.next_observations, count * sizes.observation, m.raw_observations);
    std::copy_n(m.next_privileged, count * sizes.privileged, m.privileged);
    observe(task, all, 0);
    std::fill_n(m.valid, sizes.steps * count, 1);
}

template <class T>
void Collector<T>::take_step(const Task& task, Run& run) {
    const RolloutMemory<T>& m = memory;
    const Sizes& s = sizes;
    const size_t row = run.step * s.environments, next = row + s.environments,
                 own = row + run.first;
    uint8_t* starting = &starting_[run.first * s.agents];
    const int64_t* lengths = m.running_lengths + run.first;
    for (size_t agent = 0, agents = s.agents, count = run.count; agent < agents; agent++) {
        for (size_t i = 0; i < count; i++) starting[i * agents + agent] = !lengths[i];
    }
    task.actor.act(run, m.observations + own * s.observation, starting, m.outputs + own * s.output,
                   m.actions + own * s.action);
    require_finite(run, "action", m.actions + row * s.action, s.action);

    const Step<T> step{
        {m.raw_observations + next * s.observation, m.privileged + next * s.privileged},
        {m.final_observations + row * s.observation, m.final_privileged + row * s.privileged},
        m.rewards + row,
        m.terminated + row,
        m.truncated + row};
    std::fill_n(m.final_observations + own * s.observation, run.count * s.observation, T(0));
    std::fill_n(m.final_privileged + own * s.privileged, run.count * s.privileged, T(0));
    task.world.step(run, m.actions + row * s.action, step, m.valid + row);
    close_step(task, run, step);
    observe(task, run, run.step + 1);
}

template <class T>
void Collector<T>::close_step(const Task& task, Run& run, const Step<T>& step) const {
    require_finite(run, "reward", step.rewards, 1);
    require_finite(run, "observation", step.next.observations, sizes.observation);
    require_finite(run, "privileged observation", step.next.privileged, sizes.privileged);
    const size_t row = run.step * sizes.environments;
    const uint8_t* valid = memory.valid + row;
    double* returns = memory.running_returns;
    int64_t* lengths = memory.running_lengths;
    bool checked = false;
    for (size_t i = run.first, end = i + run.count; i < end; i++) {
        memory.reset[row + i] = valid[i] && !lengths[i];
        if (!valid[i]) continue;
        returns[i] += step.rewards[i];
        lengths[i]++;
        if (step.terminated[i] + step.truncated[i] == 0) continue;
        if (!std::exchange(checked, true)) {
            require_finite(run, "final observation", step.final.observations, sizes.observation);
            require_finite(run, "final privileged observation", step.final.privileged,
                           sizes.privileged);
        }
        T* last = step.final.observations + i * sizes.observation;
        if (task.normalizer) task.normalizer->apply(last, sizes.agents, last);
        run.ended.push_back({std::exchange(returns[i], 0), std::exchange(lengths[i], 0), run.step});
    }
}

template <class T>
std::vector<Episode> Collector<T>::collect(const Task& task, bool resume, Progress& progress) {
    const size_t count = sizes.environments;
    failed_step = 0;
    start(task, resume);
    std::vector<Episode> ended;
    std::vector<Run> runs;
    // Lanes meet only so that the caller can stop them, and so less often than a lone one pauses.
    const double pace = task.lanes == 1 ? task.work_per_step : task.work_per_step / 20 / task.lanes;
    progress.in_runs(sizes.steps, pace, [&](size_t done, size_t span) {
        const size_t end = done + span;
        runs.assign(task.lanes, Run{{}, end});  // as a lane that gets no share is left
        kernels::pool::spread(
            task.lanes, Lane::tiles(count), [&](size_t index, size_t first_tile, size_t end_tile) {
                Run& run = runs[index] = {Lane::of(count, index, first_tile, end_tile), done};
                try {
                    for (; run.step < end; run.step++) take_step(task, run);
                } catch (...) {
                    run.error = std::current_exception();
                }
            });
        const Run& last = *std::min_element(
            runs.begin(), runs.end(), [](const Run& a, const Run& b) { return a.step < b.step; });
        failed_step = last.step;
        if (last.error) std::rethrow_exception(last.error);
        for (const Run& run : runs) ended.insert(ended.end(), run.ended.begin(), run.ended.end());
    });

    const size_t row = sizes.steps * count;
    std::copy_n(memory.raw_observations + row * sizes.observation, count * sizes.observation,
                memory.next_observations);
    std::copy_n(memory.privileged + row * sizes.privileged, count * sizes.privileged,
                memory.next_privileged);
    std::stable_sort(ended.begin(), ended.end(),
                     [](const Episode& a, const Episode& b) { return a.last_step < b.last_step; });
    return ended;
}

template class Collector<float>;
template class Collector<double>;

}  // namespace rltools_py::drivers
