// A critic's values of a rollout.
#include <cstring>

#include "program/executor.h"
#include "rl/collector.h"
#include "rl/effects/effect.h"

namespace rltools_py::rl::effects {
namespace {

// Makes the calls of _runners/values.py, on the same rows, and so gives the same bits.
template <class T>
class Estimator {
public:
    explicit Estimator(const Request& request)
        : critic_(request.target<std::shared_ptr<const program::Plan>>("critic")),
          call_(request.get<std::string>("call")),
          memory_(request.target<Collector*>("collector")->memory),
          steps_(request.target<Collector*>("collector")->sizes.steps),
          count_(request.target<Collector*>("collector")->sizes.environments),
          seen_(request.target<ops::ArrayView>("seen").data),
          final_(request.target<ops::ArrayView>("final").data),
          values_(numbers(request.target<ops::ArrayView>("values").data)),
          final_values_(numbers(request.target<ops::ArrayView>("final_values").data)),
          state_(request.target<ops::ArrayView>("state").data),
          row_bytes_(input_bytes(0)),
          state_bytes_(critic_.plan().inputs.size() > 1 ? input_bytes(1) : 0),
          states_(3 * count_ * state_bytes_),
          starts_(count_) {}

    double work() const { return critic_.plan().work({(steps_ + 1) * count_}); }

    void run(Progress& progress) {
        std::fill_n(final_values_, steps_ * count_, T(0));
        if (state_bytes_) {
            run_step_by_step(progress);
        } else {
            critic_.run({seen_}, {values_}, {(steps_ + 1) * count_}, progress);
            estimate_final_values(0, steps_ * count_, nullptr, progress);
        }
        require_finite(values_, (steps_ + 1) * count_);
        require_finite(final_values_, steps_ * count_);
    }

private:
    static T* numbers(char* bytes) { return reinterpret_cast<T*>(bytes); }

    size_t input_bytes(size_t index) const {
        return critic_.plan().graph.type(critic_.plan().inputs[index]).row_bytes();
    }

    void run_step_by_step(Progress& progress) {
        const size_t bytes = count_ * state_bytes_;
        char *state = states_.data(), *next = state + bytes;
        std::memcpy(state, state_, bytes);
        for (size_t step = 0, row = 0; step <= steps_; step++, row += count_) {
            for (size_t i = 0; i < count_; i++) {
                starts_[i] = step < steps_ ? numbers(memory_.reset)[row + i] != 0
                                           : !memory_.running_lengths[i];
            }
            critic_.run({seen_ + row * row_bytes_, state, starts_.data()}, {values_ + row, next},
                        {count_}, progress);
            if (step == steps_) break;
            std::swap(state, next);
            estimate_final_values(row, count_, state, progress);
            progress.advance(work() / double(steps_));
        }
        std::memcpy(state_, state, bytes);
    }

    // Of the episodes that ended in these rows. `state` has a row for each of the rows.
    void estimate_final_values(size_t first, size_t count, const char* state, Progress& progress) {
        ended_.clear();
        for (size_t row = first; row < first + count; row++) {
            if (numbers(memory_.terminated)[row] + numbers(memory_.truncated)[row] != 0)
                ended_.push_back(row);
        }
        const size_t rows = ended_.size();
        if (!rows) return;
        inputs_.reserve(aligned(rows * row_bytes_) + rows * state_bytes_);
        outputs_.reserve(rows);
        char* own_states = inputs_.data() + aligned(rows * row_bytes_);
        for (size_t i = 0; i < rows; i++) {
            std::copy_n(final_ + ended_[i] * row_bytes_, row_bytes_, &inputs_[i * row_bytes_]);
            if (state) {
                std::copy_n(state + (ended_[i] - first) * state_bytes_, state_bytes_,
                            own_states + i * state_bytes_);
            }
        }
        std::fill(starts_.begin(), starts_.end(), 0);
        critic_.run({inputs_.data(), own_states, starts_.data()},
                    {outputs_.data(), states_.data() + 2 * count_ * state_bytes_}, {rows},
                    progress);
        for (size_t i = 0; i < rows; i++) final_values_[ended_[i]] = outputs_[i];
    }

    void require_finite(const T* estimates, size_t size) const {
        const size_t bad = Arrays<T>::find_beyond(estimates, size);
        if (bad == size) return;
        throw std::invalid_argument(call_ + ": the critic's value of environment " +
                                    std::to_string(bad % count_) + " at step " +
                                    std::to_string(bad / count_) + " is not finite.");
    }

    program::Executor critic_;
    const std::string call_;
    const RolloutMemory memory_;
    const size_t steps_, count_;
    const char *seen_, *final_;
    T *values_, *final_values_;
    char* state_;
    const size_t row_bytes_, state_bytes_;
    Buffer<char> states_, inputs_;
    Buffer<T> outputs_;
    std::vector<uint8_t> starts_;
    std::vector<size_t> ended_;
};

// estimate_values(; critic, collector, seen, final, values, final_values, state, call). The
// critic's program goes from observations to values, and a recurrent one's also from (state, reset)
// to the next state.
Values estimate_values(const Request& request) {
    return with_float(request.target<Collector*>("collector")->sizes.dtype, [&](auto zero) {
        const auto estimator = std::make_shared<Estimator<decltype(zero)>>(request);
        return emit(request, Effect::ORDERED, {}, estimator->work(),
                    [=](const KernelCall& call) { estimator->run(call.progress); });
    });
}

const Registration ESTIMATE_VALUES{"estimate_values", estimate_values};

}  // namespace
}  // namespace rltools_py::rl::effects
