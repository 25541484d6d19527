#include "rl/traced_environments.h"

#include <cstring>
#include <numeric>

#include "core/arrays.h"
#include "core/copy.h"
#include "core/random.h"
#include "program/executor.h"

namespace rltools_py::rl {
namespace {

using program::Executor;
using program::Plan;

ops::Type output_type(const Plan& plan, size_t index) {
    return plan.graph.type(plan.outputs[index]);
}

// The environment that a program's row belongs to.
struct Rows {
    size_t first;
    const size_t* listed = nullptr;

    size_t operator[](size_t row) const { return listed ? listed[row] : first + row; }
};

// A program that one lane runs, with memory for the outputs that have no other place.
class Runner {
public:
    explicit Runner(std::shared_ptr<const Plan> plan)
        : inputs(plan->inputs.size()),
          outputs(plan->outputs.size()),
          executor_(std::move(plan)),
          own_(outputs.size()) {}

    ops::Type type(size_t output) const { return output_type(executor_.plan(), output); }
    char* at(size_t output) const { return static_cast<char*>(outputs[output]); }

    // The outputs that are null get its own memory.
    void run(const std::string& function, size_t count, Rows rows, bool is_live) {
        for (size_t i = 0; i < outputs.size(); i++) {
            if (outputs[i]) continue;
            own_[i].reserve(checked_product(count, type(i).row_bytes()));
            outputs[i] = own_[i].data();
        }
        Unstoppable unstoppable;
        const ops::Counts counts{count, 1, true};
        try {
            if (is_live || !is_prepared_) executor_.prepare(counts, unstoppable);
            is_prepared_ = true;
            executor_.run_prepared(inputs, outputs, counts, unstoppable);
        } catch (const ops::RowError& error) {
            const size_t cut = std::min(error.source_line.find('\n'), error.source_line.size());
            const std::string place =
                error.source_line.substr(std::min(cut + 1, error.source_line.size()));
            throw std::invalid_argument((cut ? error.source_line.substr(0, cut) : function) +
                                        " failed in environment " +
                                        std::to_string(rows[error.row]) + ": " + error.what() +
                                        (place.empty() ? "" : " ") + place);
        } catch (const std::logic_error& error) {
            throw std::invalid_argument(function + " failed in every environment: " + error.what());
        }
    }

    void require_finite(size_t output, const std::string& function, const char* what, size_t count,
                        Rows rows) const {
        const ops::Type own = type(output);
        if (!is_float(own.dtype)) return;
        with_float(own.dtype, [&](auto zero) {
            const auto* numbers = static_cast<const decltype(zero)*>(outputs[output]);
            const size_t size = count * own.width;
            const size_t bad = Arrays<decltype(zero)>::find_beyond(numbers, size);
            if (bad == size) return;
            throw std::invalid_argument(function + " gave " + std::to_string(numbers[bad]) +
                                        " in the " + what + " of environment " +
                                        std::to_string(rows[bad / own.width]) +
                                        ", expected finite numbers.");
        });
    }

    std::vector<void*> inputs, outputs;

private:
    Executor executor_;
    std::vector<Buffer<char>> own_;
    bool is_prepared_ = false;
};

// T is the type of the actions, the rewards and the flags.
template <class T>
class TracedInstances final : public Instances {
    // What one lane works with.
    struct alignas(64) LaneMemory {
        Runner reset, step;
        Buffer<T> actions;
        Buffer<uint64_t> keys;
        std::vector<size_t> starting;
        std::string error;

        explicit LaneMemory(const TracedType& type) : reset(type.reset), step(type.step) {}
    };
    // An array with a row for each environment.
    struct Array {
        char* data;
        size_t row_bytes;

        char* row(size_t environment) const { return data + environment * row_bytes; }
    };

public:
    TracedInstances(const TracedType& type, size_t count, size_t step_limit)
        : type_(type),
          layout_(type_.layout),
          count_(count),
          step_limit_(step_limit),
          episode_steps_(count),
          generators_(count) {
        for (size_t i = 0; i < layout_.leaves; i++)
            state_bytes_ += output_type(*type.reset, i).row_bytes();
        states_ = Buffer<char>(checked_product(count, state_bytes_));
        char* next = states_.data();
        for (size_t i = 0; i < layout_.leaves; i++) {
            leaves_.push_back({next, output_type(*type.reset, i).row_bytes()});
            next = leaves_.back().row(count);
        }
        for (size_t i = layout_.leaves; i < type.reset->outputs.size(); i++)
            observed_bytes_.push_back(output_type(*type.reset, i).row_bytes());
        for (size_t i = 0; i < count * layout_.agents; i++) {
            low_.insert(low_.end(), layout_.low.begin(), layout_.low.end());
            high_.insert(high_.end(), layout_.high.begin(), layout_.high.end());
        }
        add_lane();
    }

    void seed(uint64_t seed) noexcept override {
        auto seeds = Random::seeded(seed);
        for (Random& generator : generators_) generator = Random::seeded(seeds.next());
    }

    const char* reset(const Observed& observed) noexcept override {
        return attempt(*lanes_[0], [&](LaneMemory& own) {
            own.starting.resize(count_);
            std::iota(own.starting.begin(), own.starting.end(), 0);
            start_episodes(own, observed);
        });
    }

    size_t open_lanes(size_t count) noexcept override try {
        count = std::min({count, type_.reset->most_threads(), type_.step->most_threads()});
        while (lanes_.size() < count) add_lane();
        return count;
    } catch (...) {
        return lanes_.size();
    }

    const char* step(const Lane& lane, const void* actions, const Step& step) noexcept override {
        return attempt(*lanes_[lane.index], [&](LaneMemory& own) {
            const size_t first = lane.first / layout_.agents, count = lane.count / layout_.agents;
            advance(own, first, count, static_cast<const T*>(actions), step);
            end_episodes(own, first, count, step);
            start_episodes(own, step.next);
            require_legal_actions(step.next.masks, first, count);
        });
    }

    PartMemory memory(Part part) noexcept override {
        if (part == Part::STATES) return {states_.data(), state_bytes_, true};
        if (part == Part::EPISODE_STEPS) return {episode_steps_.data(), sizeof(uint64_t), true};
        return {generators_.data(), part == Part::GENERATORS ? sizeof(Random) : 0, true};
    }

    void destroy() noexcept override { delete this; }

private:
    void add_lane() { lanes_.push_back(std::make_unique<LaneMemory>(type_)); }

    template <class Work>
    static const char* attempt(LaneMemory& own, Work work) noexcept {
        try {
            work(own);
            return nullptr;
        } catch (const std::exception& error) {
            return (own.error = error.what()).c_str();
        }
    }

    // The one of those arrays that the programs give at that place among them.
    Array array_of(const Observed& observed, size_t index) const {
        void* data = index == 0                             ? observed.observations
                     : index == 1 && layout_.has_privileged ? observed.privileged
                                                            : observed.masks;
        return {static_cast<char*>(data), observed_bytes_[index]};
    }

    void check_observed(const Runner& runner, size_t output, size_t count, Rows rows) const {
        runner.require_finite(output, layout_.observe_name, "observation", count, rows);
        if (layout_.has_privileged)
            runner.require_finite(output + 1, "privileged", "observation", count, rows);
    }

    void advance(LaneMemory& own, size_t first, size_t count, const T* given, const Step& step) {
        const size_t agents = layout_.agents, width = agents * layout_.low.size();
        own.actions.reserve(count * width);
        own.keys.reserve(count);
        const T *from = given + first * width, *low = low_.data(), *high = high_.data();
        T* __restrict to = own.actions.data();
        for (size_t i = 0; i < count * width; i++)
            to[i] = std::min(std::max(from[i], low[i]), high[i]);
        for (size_t i = 0; layout_.step_draws && i < count; i++)
            own.keys[i] = generators_[first + i].next();

        Runner& runner = own.step;
        const Plan& plan = *type_.step;
        for (size_t i = 0; i < leaves_.size(); i++) runner.inputs[i] = leaves_[i].row(first);
        runner.inputs[leaves_.size()] = own.actions.data();
        runner.inputs[leaves_.size() + 1] = own.keys.data();
        std::fill(runner.outputs.begin(), runner.outputs.end(), nullptr);
        const size_t changed = layout_.changed.size();
        for (size_t i = 0; i < changed; i++) {
            const size_t leaf = layout_.changed[i];
            if (plan.outputs[i] == plan.inputs[leaf]) runner.outputs[i] = runner.inputs[leaf];
        }
        runner.outputs[changed] = static_cast<T*>(step.rewards) + first * agents;
        runner.outputs[changed + 1] = static_cast<T*>(step.terminated) + first * agents;
        for (size_t i = 0; i < observed_bytes_.size(); i++)
            runner.outputs[changed + 2 + i] = array_of(step.next, i).row(first);
        runner.run(layout_.step_name, count, {first}, layout_.is_live);

        for (const size_t output : layout_.checked)
            runner.require_finite(output, layout_.step_name, "state", count, {first});
        runner.require_finite(changed, layout_.reward_name, "reward", count, {first});
        check_observed(runner, changed + 2, count, {first});
        for (size_t i = 0; i < changed; i++) {
            const Array& leaf = leaves_[layout_.changed[i]];
            if (runner.at(i) != leaf.row(first))
                std::memcpy(leaf.row(first), runner.at(i), count * leaf.row_bytes);
        }
    }

    // Lists in `starting` those whose episode is over, and keeps what they saw last.
    void end_episodes(LaneMemory& own, size_t first, size_t count, const Step& step) {
        const size_t agents = layout_.agents, end = first + count;
        const uint64_t limit = step_limit_ ? step_limit_ : UINT64_MAX;
        const T* terminated = static_cast<T*>(step.terminated);
        T* truncated = static_cast<T*>(step.truncated);
        uint64_t* __restrict ages = episode_steps_.data();
        size_t left = 0;
        const auto count_step = [&](size_t i, size_t column) {  // with no branch, for vectors
            truncated[column] = ++ages[i] >= limit ? 1 - terminated[column] : 0;
            left += terminated[column] + truncated[column] != 0;
        };
        for (size_t i = first; agents == 1 && i < end; i++) count_step(i, i);
        for (size_t i = first; agents > 1 && i < end; i++) {
            count_step(i, i * agents);
            std::fill_n(truncated + i * agents + 1, agents - 1, truncated[i * agents]);
        }
        own.starting.resize(left);
        for (size_t i = first, found = 0; found < left; i++) {  // no branch is mispredicted here
            own.starting[found] = i;
            found += terminated[i * agents] + truncated[i * agents] != 0;
        }
        for (size_t k = 0; k < observed_bytes_.size(); k++) {
            const Array next = array_of(step.next, k), final = array_of(step.final, k);
            for (const size_t i : own.starting)
                copy_bytes(final.row(i), next.row(i), next.row_bytes);
        }
        for (size_t k = 0; !layout_.masked_choices.empty() && k < left; k++)
            allow_all_where_none_is_legal(step.final.masks, own.starting[k]);
        if (!layout_.has_infos) return;
        const size_t output = layout_.changed.size() + 2 + observed_bytes_.size();
        const size_t bytes = own.step.type(output).row_bytes();
        const Array given{own.step.at(output), bytes},
            kept{reinterpret_cast<char*>(step.infos), bytes};
        for (const size_t i : own.starting) copy_bytes(kept.row(i), given.row(i - first), bytes);
    }

    // Of those in `starting`, side by side. `observed` is that of all.
    void start_episodes(LaneMemory& own, const Observed& observed) {
        Runner& runner = own.reset;
        for (size_t done = 0; done < own.starting.size(); done += program::TILE_ROWS) {
            const size_t count = std::min(program::TILE_ROWS, own.starting.size() - done);
            const Rows rows{0, &own.starting[done]};
            own.keys.reserve(count);
            for (size_t i = 0; i < count; i++) own.keys[i] = generators_[rows[i]].next();
            runner.inputs[0] = own.keys.data();
            std::fill(runner.outputs.begin(), runner.outputs.end(), nullptr);
            runner.run(layout_.reset_name, count, rows, layout_.is_live);
            for (size_t i = 0; i < leaves_.size(); i++)
                runner.require_finite(i, layout_.reset_name, "state", count, rows);
            check_observed(runner, leaves_.size(), count, rows);
            for (size_t k = 0; k < runner.outputs.size(); k++) {
                const Array to =
                    k < leaves_.size() ? leaves_[k] : array_of(observed, k - leaves_.size());
                const Array from{runner.at(k), to.row_bytes};
                for (size_t i = 0; i < count; i++)
                    copy_bytes(to.row(rows[i]), from.row(i), to.row_bytes);
            }
            for (size_t i = 0; i < count; i++) {
                episode_steps_[rows[i]] = 0;
                require_legal_actions(observed.masks, rows[i], 1);
            }
        }
    }

    // Calls function(mask, size) for each choice of each agent that has no legal action.
    template <class Function>
    void for_each_empty_mask(uint8_t* masks, size_t environment, Function function) const {
        uint8_t* mask = masks + environment * observed_bytes_.back();
        for (size_t agent = 0; agent < layout_.agents; agent++) {
            for (const size_t size : layout_.masked_choices) {
                if (std::none_of(mask, mask + size, [](uint8_t is_legal) { return is_legal; }))
                    function(mask, size);
                mask += size;
            }
        }
    }

    // As in a game's last position, whose value is still looked up.
    void allow_all_where_none_is_legal(uint8_t* masks, size_t environment) const {
        for_each_empty_mask(masks, environment,
                            [](uint8_t* mask, size_t size) { std::fill_n(mask, size, 1); });
    }

    void require_legal_actions(uint8_t* masks, size_t first, size_t count) const {
        for (size_t i = first; !layout_.masked_choices.empty() && i < first + count; i++) {
            for_each_empty_mask(masks, i, [i](uint8_t*, size_t) {
                throw std::invalid_argument("mask rules out every action in environment " +
                                            std::to_string(i) + ", expected a legal one.");
            });
        }
    }

    const TracedType type_;
    const TracedType::Layout& layout_;
    const size_t count_, step_limit_;
    size_t state_bytes_ = 0;
    std::vector<size_t> observed_bytes_;
    std::vector<T> low_, high_;  // for every agent, so that one loop clips all
    Buffer<char> states_;
    std::vector<Array> leaves_;
    std::vector<uint64_t> episode_steps_;
    std::vector<Random> generators_;
    std::vector<std::unique_ptr<LaneMemory>> lanes_;
};

TracedType::SharedPlan planned(const Plan& given, const std::vector<size_t>& changed) {
    std::vector<program::Update> updates;
    for (size_t i = 0; i < changed.size(); i++) updates.push_back({changed[i], i});
    const auto plan = std::make_shared<Plan>(given.graph, given.inputs, given.outputs, updates);
    plan->names_rows = true;
    return plan;
}

}  // namespace

TracedType::TracedType(const Plan& given_reset, const Plan& given_step, Layout given)
    : layout(std::move(given)),
      reset(planned(given_reset, {})),
      step(planned(given_step, layout.changed)) {}

EnvironmentInfo TracedType::info() const noexcept {
    const size_t agents = layout.agents, rewards = layout.changed.size();
    size_t next = rewards + 2, row_bytes = 0;
    const auto width_if = [&](bool has) {
        return has ? output_type(*step, next++).width / agents : 0;
    };
    for (size_t i = 0; i < reset->outputs.size(); i++)
        row_bytes += output_type(*reset, i).row_bytes();
    EnvironmentInfo made{};
    made.dtype = output_type(*step, rewards).dtype;
    made.observation_dtype = output_type(*step, next).dtype;
    made.observation_dim = width_if(true);
    made.privileged_dim = width_if(layout.has_privileged);
    made.mask_dim = width_if(!layout.masked_choices.empty());
    made.info_dim = width_if(layout.has_infos);
    made.action_dim = layout.low.size();
    made.agents = 1, made.columns = agents;
    made.instance_bytes = 2 * row_bytes + 64;
    made.step_work = (step->work({2}) - step->work({1})) / double(agents);
    made.is_traced = true;
    return made;
}

Instances* TracedType::create(size_t count, size_t step_limit, size_t) const noexcept try {
    return with_float(info().dtype, [&](auto zero) -> Instances* {
        return new TracedInstances<decltype(zero)>(*this, count / layout.agents, step_limit);
    });
} catch (...) {
    return nullptr;
}

}  // namespace rltools_py::rl
