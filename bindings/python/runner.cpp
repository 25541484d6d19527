// The collection loop for Python. Its caller holds the locks of every component involved.
#include <nanobind/stl/array.h>

#include "python/actors.h"
#include "python/environment.h"
#include "python/normalizer.h"
#include "python/random.h"

namespace rltools_py::python {
namespace {

// Environments in Python: see _worlds/gym.py for what `reset` and `step` return.
template <class T>
class PythonWorld final : public drivers::World<T> {
public:
    PythonWorld(nb::handle world, const drivers::Sizes& sizes) : world_(world), sizes_(sizes) {}

    void reset(const Observed<T>& observed) override {
        take_observed(call(world_.attr("reset")), observed);
    }

    void step(const Lane&, const T* actions, const Step<T>& step, uint8_t* valid) override {
        const Output<T> argument({sizes_.environments, sizes_.action});
        std::copy_n(actions, argument.size(), argument.data());
        const nb::object result = call(world_.attr("step"), argument.object());
        take_observed(result[0], step.next);
        if (!result[1].is_none()) take_observed(result[1], step.final);
        take(result[2], 1, step.rewards);
        take(result[3], 1, step.terminated);
        take(result[4], 1, step.truncated);
        if (!result[5].is_none()) take(result[5], 1, valid);
    }

private:
    template <class Item>
    void take(const nb::object& value, size_t width, Item* to) const {
        if (!width) return;
        const nb::object array = to_ndarray(NAME, value);
        if (size_t(PyArray_SIZE(numpy(array))) != sizes_.environments * width)
            NAME.fail("has the wrong size.");
        const auto copy = [&](const auto& rows) { std::copy_n(rows.data(), rows.size(), to); };
        // NumPy's own casts cost more than these few rows.
        if (PyArray_TYPE(numpy(array)) == NPY_BOOL) return copy(Flags(NAME, array));
        is_double(array) ? copy(Input<double>(NAME, array)) : copy(Input<T>(NAME, array));
    }

    void take_observed(const nb::object& pair, const Observed<T>& to) const {
        take(pair[0], sizes_.observation, to.observations);
        take(pair[1], sizes_.privileged, to.privileged);
    }

    static constexpr Name NAME{COLLECT, "the environment's result"};
    nb::handle world_;
    const drivers::Sizes& sizes_;
};

template <class T>
class Runner : public Lock {
public:
    Runner(std::array<size_t, 7> s, const nb::dict& arrays)
        : arrays_(checked(PyDict_Copy(arrays.ptr()))),
          collector_({s[0], s[1], s[2], s[3], s[4], s[5], s[6]},
                     memory({s[0], s[1], s[2], s[3], s[4], s[5], s[6]})) {}
    Runner(const Runner&) = delete;

    // With no `log_std`, the policy is categorical. Returns the ended episodes' returns and
    // lengths.
    nb::object collect(bool resume, nb::handle environments, nb::handle model,
                       nb::handle log_std_array, BoundNormalizer<T>* normalizer,
                       Generator& generator) {
        const drivers::Sizes& sizes = collector_.sizes;
        const size_t outputs = sizes.output / sizes.agents;
        std::optional<kernels::Gaussian<T>> gaussian;
        if (!log_std_array.is_none()) {
            const Input<T> log_std({COLLECT, "log_std"}, log_std_array);
            log_std.expect({outputs});
            gaussian.emplace(log_std.data(), outputs);
        }
        std::optional<kernels::ColumnMap> map;  // a copy, which no callback can change
        if (normalizer) {
            if (normalizer->dim * sizes.agents != sizes.observation) {
                Name{COLLECT, "normalizer"}.fail("does not fit the environment.");
            }
            map = normalizer->map();
        }
        Evaluator<T> evaluator(model, arrays_["policy_state"], sizes, workspaces_);
        PythonWorld<T> python(environments, sizes);
        auto* native = nb::isinstance<NativeWorld<T>>(environments)
                           ? nb::cast<NativeWorld<T>*>(environments)
                           : nullptr;
        drivers::World<T>& world = native ? static_cast<drivers::World<T>&>(*native) : python;
        const double work = evaluator.work() + (native ? native->work() : 0);
        // A step so long that Ctrl-C must reach into it is spread piece by piece instead.
        const bool in_lanes =
            native && evaluator.is_native() && work < 100 * drivers::Progress::CHECK_EVERY;
        const size_t lanes = in_lanes ? native->open_lanes(work * sizes.steps / 16) : 1;
        evaluator.open_lanes(lanes);

        std::vector<drivers::Episode> ended;
        {
            // With Python in the loop the GIL stays held: that code releases it as any does.
            LongCall long_call(native && !evaluator.needs_gil() ? work * sizes.steps : 0);
            PolicyActor<T> actor(evaluator, gaussian, outputs, lanes == 1 ? &long_call : nullptr);
            draw_noise(generator, collector_.memory.actions,
                       sizes.steps * sizes.environments * sizes.action, long_call);
            ended = collector_.collect({world, actor, map ? &*map : nullptr, lanes, work}, resume,
                                       long_call);
            if (gaussian) weigh_actions(*gaussian, outputs, long_call);
        }
        const Output<T> returns({ended.size()});
        const Output<int64_t> lengths({ended.size()});
        for (size_t i = 0; i < ended.size(); i++) {
            returns.data()[i] = T(ended[i].total_reward);
            lengths.data()[i] = ended[i].length;
        }
        return nb::make_tuple(returns.object(), lengths.object());
    }

    size_t failed_step() const { return collector_.failed_step; }

private:
    drivers::RolloutMemory<T> memory(const drivers::Sizes& s) {
        const size_t count = s.environments, rows = s.steps * count;
        const auto numbers = [&](const char* name, size_t size) {
            return memory_of<T>(arrays_[name], size);
        };
        log_probs_ = numbers("log_probs", rows * s.agents);
        return {numbers("raw_observations", (rows + count) * s.observation),
                numbers("observations", (rows + count) * s.observation),
                numbers("privileged", (rows + count) * s.privileged),
                numbers("final_observations", rows * s.observation),
                numbers("final_privileged", rows * s.privileged),
                numbers("action_means", rows * s.output),
                numbers("actions", rows * s.action),
                numbers("rewards", rows),
                numbers("terminated", rows),
                numbers("truncated", rows),
                numbers("reset", rows),
                memory_of<uint8_t>(arrays_["valid"], rows),
                numbers("next_observations", count * s.observation),
                numbers("next_privileged", count * s.privileged),
                memory_of<double>(arrays_["running_returns"], count),
                memory_of<int64_t>(arrays_["running_lengths"], count)};
    }

    void weigh_actions(const kernels::Gaussian<T>& gaussian, size_t dim,
                       LongCall& long_call) const {
        const drivers::Sizes& s = collector_.sizes;
        long_call.in_runs(s.steps * s.environments * s.agents, 4 * drivers::MOVE * dim,
                          [&](size_t first, size_t count) {
                              gaussian.log_probs(count, collector_.memory.outputs + first * dim,
                                                 collector_.memory.actions + first * dim,
                                                 log_probs_ + first, nullptr);
                          });
    }

    nb::object arrays_;
    T* log_probs_;
    drivers::Collector<T> collector_;
    typename Evaluator<T>::Workspaces workspaces_;
};

template <class T>
void bind(nb::module_ module) {
    nb::class_<Runner<T>, Lock>(module, "Runner")
        .def(nb::init<std::array<size_t, 7>, const nb::dict&>())
        .def("collect", &Runner<T>::collect, any("resume"), any("environments"), any("model"),
             any("log_std"), any("normalizer"), nb::arg("generator"))
        .def_prop_ro("failed_step", &Runner<T>::failed_step);
}

}  // namespace

void init_runner(Modules modules) {
    bind<float>(modules.float32);
    bind<double>(modules.float64);
}

}  // namespace rltools_py::python
