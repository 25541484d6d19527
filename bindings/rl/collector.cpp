#include "rl/collector.h"

#include <stdexcept>
#include <string>
#include <utility>

#include "core/arrays.h"
#include "core/pool.h"

namespace rltools_py::rl {

// One call, on numbers of one type.
template <class T>
class Collector::Loop {
public:
    Loop(Collector& collector, const Task& task, Progress& progress)
        : self_(collector),
          s_(collector.sizes),
          m_(collector.memory),
          task_(task),
          progress_(progress),
          tiles_{s_.environments, task.environments.tile_rows()} {}

    void run(bool resume) {
        const double step_work = self_.work(task_);
        // Lanes cannot be stopped within a step, so a very long one is split by the actor instead.
        // A lane must also outweigh waking its thread, hence the sixteenth.
        const bool in_lanes = task_.actor.allows_lanes() && step_work < 100 * Progress::CHECK_EVERY;
        const double between_meetings = step_work * (task_.remote ? 2 : double(s_.steps));
        lanes_ = in_lanes ? task_.environments.open_lanes(between_meetings / 16) : 1;
        task_.actor.prepare(lanes_, s_.environments * s_.agents, s_.steps, progress_);
        if (!resume) start_episodes();
        while (true) {
            fill_rollout(step_work);
            for (const Episode& episode : self_.ended_) self_.log.add(episode);
            if (!task_.sink.take(s_, m_, self_.ended_)) return;
            progress_.advance(step_work * double(s_.steps));
        }
    }

private:
    static T* at(char* array, size_t row, size_t width = 1) {
        return reinterpret_cast<T*>(array) + row * width;
    }

    char* observation(char* array, size_t row) const {
        return array + row * s_.observation_bytes();
    }

    void check_observations(const LaneProgress& run, const char* what, const void* rows) const {
        if (is_float(s_.observation_dtype)) require_finite(run, what, rows, s_.observation);
    }

    void require_finite(const LaneProgress& run, const char* what, const void* rows,
                        size_t width) const {
        const T* own = static_cast<const T*>(rows) + run.first * width;
        const size_t count = run.count * width,
                     bad = count ? Arrays<T>::find_beyond(own, count) : 0;
        if (bad != count) refuse(run, what, own[bad], run.first + bad / width);
    }

    [[noreturn]] void refuse(const LaneProgress& run, const char* what, T number,
                             size_t environment) const {
        throw StepError(std::string(task_.call) + ": the " + what + " of environment " +
                        std::to_string(environment) + " at step " +
                        std::to_string(earlier_steps_ + run.step) + " holds " +
                        std::to_string(number) + ", expected finite numbers.");
    }

    void start_episodes() {
        const LaneProgress all{{0, 0, s_.environments}};
        task_.environments.reset({m_.next_observations, m_.next_privileged, m_.next_masks});
        check_observations(all, "first observation", m_.next_observations);
        require_finite(all, "first privileged observation", m_.next_privileged, s_.privileged);
        std::fill_n(m_.running_returns, s_.environments, 0);
        std::fill_n(m_.running_lengths, s_.environments, 0);
    }

    void normalize(const Lane& lane, size_t step) const {
        if (!task_.normalizer) return;
        const size_t row = step * s_.environments + lane.first;
        task_.normalizer->apply(at(m_.raw_observations, row, s_.observation),
                                lane.count * s_.agents, at(m_.observations, row, s_.observation));
    }

    void fill_rollout(double step_work) {
        const size_t count = s_.environments, rows = s_.steps * count;
        if (task_.noise) task_.noise->draw(at(self_.noise_.data(), 0), rows * s_.action, progress_);
        std::memcpy(m_.raw_observations, m_.next_observations, count * s_.observation_bytes());
        std::copy_n(at(m_.next_privileged, 0), count * s_.privileged, at(m_.privileged, 0));
        std::copy_n(m_.next_masks, count * s_.mask, m_.masks);
        normalize({0, 0, count}, 0);
        std::fill_n(m_.valid, rows, 1);
        self_.ended_.clear();

        // Lanes meet only so that the caller can stop them. A meeting costs more than a lone
        // lane's pause, so it comes after this many times as much work for each.
        constexpr double MEETING_INTERVAL = 20;
        const double pace = lanes_ == 1 ? step_work : step_work / double(lanes_) / MEETING_INTERVAL;
        if (task_.remote) {
            run_in_halves(*task_.remote, step_work);
        } else {
            progress_.in_runs(s_.steps, pace, [&](size_t first, size_t steps) {
                run_lanes(first, first + steps, 0, tiles_.count());
            });
        }

        std::memcpy(m_.next_observations, observation(m_.raw_observations, rows),
                    count * s_.observation_bytes());
        std::copy_n(at(m_.privileged, rows, s_.privileged), count * s_.privileged,
                    at(m_.next_privileged, 0));
        std::copy_n(m_.masks + rows * s_.mask, count * s_.mask, m_.next_masks);
        std::sort(self_.ended_.begin(), self_.ended_.end(), [](const Episode& a, const Episode& b) {
            return std::pair(a.last_step, a.environment) < std::pair(b.last_step, b.environment);
        });
        earlier_steps_ += s_.steps;
    }

    void run_in_halves(Remote& remote, double step_work) {
        const size_t bounds[] = {0, remote.first_half, tiles_.count()};
        const size_t first = remote.first_half ? 0 : 1;
        std::memcpy(remote.observations, m_.observations, s_.environments * s_.observation_bytes());
        for (size_t half = first; half < 2; half++) remote.send(half);
        for (size_t step = 0; step < s_.steps; step++) {
            for (size_t half = first; half < 2; half++) {
                remote.wait(half);
                run_lanes(step, step + 1, bounds[half], bounds[half + 1] - bounds[half]);
                if (step + 1 < s_.steps) remote.send(half);
            }
            progress_.advance(step_work);
        }
    }

    // On that many `tiles` of the environments, from the one at `start`.
    void run_lanes(size_t first_step, size_t end, size_t start, size_t tiles) {
        std::vector<LaneProgress>& runs = self_.runs_;
        runs.resize(std::min(lanes_, tiles));
        for (LaneProgress& run : runs) {  // as a lane that gets no share is left
            run.step = end;
            run.ended.clear();
            run.error = nullptr;
        }
        pool::spread(runs.size(), tiles, [&](size_t index, size_t first_tile, size_t end_tile) {
            LaneProgress& run = runs[index];
            static_cast<Lane&>(run) = tiles_.lane(index, start + first_tile, start + end_tile);
            Unstoppable unstoppable;
            try {
                for (run.step = first_step; run.step < end; run.step++) {
                    take_step(run, lanes_ == 1 ? progress_ : unstoppable);
                }
            } catch (...) {
                run.error = std::current_exception();
            }
        });
        LaneProgress& slowest = *std::min_element(
            runs.begin(), runs.end(),
            [](const LaneProgress& a, const LaneProgress& b) { return a.step < b.step; });
        self_.steps_taken = earlier_steps_ + slowest.step;
        if (slowest.error) std::rethrow_exception(std::exchange(slowest.error, nullptr));
        for (const LaneProgress& run : runs)
            self_.ended_.insert(self_.ended_.end(), run.ended.begin(), run.ended.end());
    }

    void take_step(LaneProgress& run, Progress& progress) {
        const size_t row = run.step * s_.environments, next = row + s_.environments,
                     own = row + run.first;
        const auto bytes = [](char* array, size_t at_row, size_t width) {
            return array + at_row * width * sizeof(T);
        };
        uint8_t* starting = &self_.starting_[run.first * s_.agents];
        for (size_t i = 0; (s_.state || task_.actor.reads_resets()) && i < run.count; i++)
            std::fill_n(starting + i * s_.agents, s_.agents, !m_.running_lengths[run.first + i]);
        if (task_.remote) {
            std::memcpy(bytes(m_.outputs, own, s_.output),
                        bytes(task_.remote->outputs, run.first, s_.output),
                        run.count * s_.output * sizeof(T));
        }
        task_.actor.act({run.index, run.count * s_.agents, observation(m_.observations, own),
                         bytes(self_.noise_.data(), own, s_.action), starting,
                         m_.masks + own * s_.mask, bytes(m_.state, run.first, s_.state),
                         bytes(m_.outputs, own, s_.output), bytes(m_.actions, own, s_.action)},
                        progress);
        require_finite(run, "action", at(m_.actions, row, s_.action), s_.action);

        const Step step{
            {observation(m_.raw_observations, next), at(m_.privileged, next, s_.privileged),
             m_.masks + next * s_.mask},
            {observation(m_.final_observations, row), at(m_.final_privileged, row, s_.privileged),
             m_.final_masks + row * s_.mask},
            at(m_.rewards, row),
            at(m_.terminated, row),
            at(m_.truncated, row),
            self_.infos_.data()};
        std::memset(observation(m_.final_observations, own), 0, run.count * s_.observation_bytes());
        std::fill_n(at(m_.final_privileged, own, s_.privileged), run.count * s_.privileged, T(0));
        task_.environments.step(run, at(m_.actions, row, s_.action), step, m_.valid + row);
        require_finite(run, "reward", step.rewards, 1);
        check_observations(run, "observation", step.next.observations);
        require_finite(run, "privileged observation", step.next.privileged, s_.privileged);
        count_step(run, step);
        normalize(run, run.step + 1);
        if (task_.remote) {
            std::memcpy(observation(task_.remote->observations, run.first),
                        observation(m_.observations, next + run.first),
                        run.count * s_.observation_bytes());
        }
    }

    // Adds the step to the running episodes, and closes those that it ended.
    void count_step(LaneProgress& run, const Step& step) const {
        const size_t row = run.step * s_.environments, ended_before = run.ended.size();
        const uint8_t* valid = m_.valid + row;
        const T *rewards = at(m_.rewards, row), *terminated = at(m_.terminated, row),
                *truncated = at(m_.truncated, row);
        T* reset = at(m_.reset, row);
        double* returns = m_.running_returns;
        int64_t* lengths = m_.running_lengths;
        for (size_t i = run.first, end = i + run.count; i < end; i++) {
            reset[i] = valid[i] && !lengths[i];
            if (!valid[i]) continue;
            returns[i] += rewards[i];
            lengths[i]++;
            if (terminated[i] + truncated[i] == 0) continue;
            const double* infos = step.infos + i * s_.infos;
            run.ended.push_back({std::exchange(returns[i], 0),
                                 std::exchange(lengths[i], 0),
                                 i,
                                 run.step,
                                 {infos, infos + s_.infos}});
        }
        if (run.ended.size() == ended_before) return;
        check_observations(run, "final observation", step.final.observations);
        require_finite(run, "final privileged observation", step.final.privileged, s_.privileged);
        if (!task_.normalizer || task_.sink.takes_raw_observations()) return;
        for (size_t i = ended_before; i < run.ended.size(); i++) {
            T* last = at(m_.final_observations, row + run.ended[i].environment, s_.observation);
            task_.normalizer->apply(last, s_.agents, last);
        }
    }

    Collector& self_;
    const Sizes s_;
    const RolloutMemory m_;
    const Task& task_;
    Progress& progress_;
    const Tiles tiles_;
    size_t lanes_ = 1, earlier_steps_ = 0;
};

Collector::Collector(const Sizes& sizes, const RolloutMemory& memory)
    : sizes(sizes),
      memory(memory),
      noise_(sizes.steps * sizes.environments * sizes.action * item_bytes(sizes.dtype)),
      infos_(sizes.environments * sizes.infos),
      starting_(sizes.environments * sizes.agents) {}

double Collector::work(const Task& task) const {
    return task.actor.work(sizes.environments * sizes.agents) + task.environments.work();
}

void Collector::collect(const Task& task, bool resume, Progress& progress) {
    steps_taken = 0;
    with_float(sizes.dtype,
               [&](auto zero) { Loop<decltype(zero)>(*this, task, progress).run(resume); });
}

}  // namespace rltools_py::rl
