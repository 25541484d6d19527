// The collection loop for Python. Its caller holds the locks of every component involved.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "python/actors.h"
#include "python/arrays.h"
#include "python/environment.h"
#include "python/normalizer.h"
#include "python/random.h"
#include "python/table.h"
#include "rl/sinks.h"
#include "rl/table_sink.h"

namespace rltools_py::python {
namespace {

using rl::Sizes;

// Copies an array of that many numbers. NumPy's own casts cost more than a step's few rows.
template <class T>
void copy_numbers(Name name, nb::handle value, size_t count, T* to) {
    if (!count) return;
    const nb::object array = to_ndarray(name, value);
    if (size_t(PyArray_SIZE(numpy(array))) != count) name.fail("has the wrong size.");
    const auto copy = [&](const auto& rows) { std::copy_n(rows.data(), count, to); };
    if (PyArray_TYPE(numpy(array)) == NPY_BOOL) return copy(Flags(name, array));
    is_double(array) ? copy(Input<double>(name, array)) : copy(Input<float>(name, array));
}

// A new array, since Python may keep it or change it.
nb::object array_of(Dtype dtype, const void* numbers, size_t rows, size_t width) {
    const AnyOutput array(numpy_type(dtype), {rows, width});
    std::memcpy(array.bytes(), numbers, array.byte_count());
    return array.object();
}

// Environments in Python: see envs/_gym.py for what `reset` and `step` return.
class PythonEnvironments final : public rl::Environments {
public:
    PythonEnvironments(const char* call, nb::handle source, const Sizes& sizes)
        : name_{call, "the environment's result"}, source_(source), sizes_(sizes) {}

    void reset(const rl::Observed& observed) override {
        take_observed(call(source_.attr("reset")), observed);
        take_masks("legal", observed);
    }

    void step(const rl::Lane&, const void* actions, const rl::Step& step, uint8_t* valid) override {
        if (!step_) step_ = source_.attr("step");
        const nb::object result =
            call(step_, array_of(sizes_.dtype, actions, sizes_.environments, sizes_.action));
        take_observed(result[0], step.next);
        take_masks("legal", step.next);
        if (!result[1].is_none()) {
            take_observed(result[1], step.final);
            take_masks("final", step.final);
        }
        take(result[2], 1, step.rewards);
        take(result[3], 1, step.terminated);
        take(result[4], 1, step.truncated);
        if (!result[5].is_none())
            copy_numbers(name_, nb::object(result[5]), sizes_.environments, valid);
    }

private:
    void take(const nb::object& value, size_t width, void* to) const {
        with_float(sizes_.dtype, [&](auto zero) {
            copy_numbers(name_, value, sizes_.environments * width,
                         static_cast<decltype(zero)*>(to));
        });
    }

    void take_masks(const char* which, const rl::Observed& to) const {
        if (!sizes_.mask) return;
        copy_numbers(name_, nb::object(source_.attr("masks").attr(which)),
                     sizes_.environments * sizes_.mask, to.masks);
    }

    void take_observed(const nb::object& pair, const rl::Observed& to) const {
        if (is_float(sizes_.observation_dtype)) {
            take(pair[0], sizes_.observation, to.observations);
        } else {
            const Converted images =
                Converted::exactly({name_.call, "the observation"}, nb::object(pair[0]), NPY_UINT8);
            images.expect({sizes_.environments, sizes_.observation});
            std::memcpy(to.observations, images.bytes(), images.byte_count());
        }
        take(pair[1], sizes_.privileged, to.privileged);
    }

    Name name_;
    nb::handle source_;
    nb::object step_;
    const Sizes& sizes_;
};

struct BoundActor final : rl::PolicyActor {
    nb::object program;

    BoundActor(nb::pointer_and_handle<Program> source, bool has_model)
        : PolicyActor(source.p->plan, has_model), program(nb::borrow(source.h)) {}
};

// See Halves in _runners/hybrid.py.
class PythonRemote final : public rl::Remote {
public:
    PythonRemote(nb::handle halves, const Sizes& s)
        : send_(halves.attr("send")), wait_(halves.attr("wait")) {
        observations = memory_of(halves.attr("observations"), numpy_type(s.observation_dtype),
                                 s.environments * s.observation);
        outputs = memory_of(halves.attr("outputs"), numpy_type(s.dtype), s.environments * s.output);
        first_half = nb::cast<size_t>(halves.attr("first_half")) / rl::TILE_ENVIRONMENTS;
    }

    void send(size_t half) override { call(send_, half); }
    void wait(size_t half) override { call(wait_, half); }

private:
    nb::object send_, wait_;
};

// Where the loop calls Python, the buffer is held only for each write.
struct LockingSink final : rl::TableSink {
    using TableSink::TableSink;
    std::vector<rl::Episode> episodes;
    const char* call = nullptr;
    Lock* lock = nullptr;

    bool take(const Sizes& sizes, const rl::RolloutMemory& rollout,
              const std::vector<rl::Episode>& ended) override {
        std::optional<Guard> guard;
        if (lock) guard.emplace(call, *lock);
        episodes.insert(episodes.end(), ended.begin(), ended.end());
        return TableSink::take(sizes, rollout, ended);
    }
};

class BoundCollector : public Lock, public rl::Collector {
public:
    BoundCollector(const Sizes& sizes, const nb::dict& arrays)
        : Collector(sizes, memory_in(arrays, sizes)), arrays_(checked(PyDict_Copy(arrays.ptr()))) {}
    BoundCollector(const BoundCollector&) = delete;

    // `model` is None, or a function of the observations where the actor's program has no model.
    // With native environments, one that has halves is a Remote. With a number of `episodes` it
    // evaluates, and else it fills one rollout. Returns the episodes' returns, lengths and infos.
    Any collect(const char* call, bool resume, nb::handle source, BoundActor& actor,
                nb::handle model, BoundNormalizer* normalizer, BoundGenerator* generator,
                std::optional<size_t> episodes) {
        const std::optional<rl::ColumnMap> map = map_of(call, normalizer);
        std::optional<PythonRemote> remote;
        if (nb::isinstance<BoundEnvironments>(source) && nb::hasattr(model, "first_half"))
            remote.emplace(model, sizes);
        set_model(call, actor, remote ? nb::none() : model);
        rl::RolloutSink rollout;
        rl::ScoreSink scores(episodes.value_or(0), sizes.environments);
        run(call, resume, source, actor, episodes ? static_cast<rl::Sink&>(scores) : rollout,
            map ? &*map : nullptr, generator, model.is_none(),
            episodes ? HUGE_VAL : double(sizes.steps), remote ? &*remote : nullptr);
        return summary(episodes ? scores.episodes : rollout.episodes);
    }

    // Takes that many steps into a ReplayBuffer. `act` is an Actor, with `more` its model as above;
    // a Program, with `more` its inputs; or a function. `bounds` is the actions' lowest and
    // highest.
    Any fill(const char* call, bool resume, nb::handle source, nb::handle act, nb::handle more,
             BoundGenerator& generator, BoundTable& buffer, size_t steps, nb::handle bounds,
             BoundNormalizer* normalizer) {
        const double* low = memory_of<double>(bounds, 2 * sizes.action);
        const std::optional<rl::ColumnMap> map = map_of(call, normalizer);
        LockingSink sink(buffer.table, steps, low, low + sizes.action, normalizer);
        const auto run_with = [&](rl::Actor& actor, BoundGenerator* noise, bool is_native) {
            if (!is_native || !nb::isinstance<BoundEnvironments>(source)) {
                sink.call = call;
                sink.lock = &buffer;
            }
            run(call, resume, source, actor, sink, map ? &*map : nullptr, noise, is_native,
                double(steps));
        };
        if (nb::isinstance<BoundActor>(act)) {
            BoundActor& actor = nb::cast<BoundActor&>(act);
            set_model(call, actor, more);
            run_with(actor, &generator, more.is_none());
        } else if (nb::isinstance<Program>(act)) {
            ProgramActor actor(call, nb::cast<Program&>(act), nb::cast<nb::list>(more));
            run_with(actor, nullptr, true);
        } else {
            PythonActor actor(call, act, sizes);
            run_with(actor, nullptr, false);
        }
        if (normalizer) {
            const Guard guard(call, *normalizer);
            sink.update_normalizer(call);
        }
        return summary(sink.episodes);
    }

    // Empties the log.
    Any take_episodes() { return summary(std::exchange(log.entries, {})); }

    // Each row is a return, a length and the infos.
    void log_episodes(nb::handle given) {
        const Input<double> rows({"log_episodes", "rows"}, given);
        const size_t width = 2 + sizes.infos;
        for (size_t first = 0; first + width <= rows.size(); first += width) {
            const double* row = rows.data() + first;
            log.add({row[0], int64_t(row[1]), 0, 0, {row + 2, row + width}});
        }
    }

private:
    // A copy, which no callback can change.
    std::optional<rl::ColumnMap> map_of(const char* call, BoundNormalizer* normalizer) const {
        if (!normalizer) return {};
        if (normalizer->dim * sizes.agents != sizes.observation ||
            !is_float(sizes.observation_dtype))
            Name{call, "normalizer"}.fail("does not fit the environment.");
        const Guard guard(call, *normalizer);
        return normalizer->map();
    }

    void set_model(const char* call, BoundActor& actor, nb::handle model) const {
        actor.outside_model = nullptr;
        if (!model.is_none())
            actor.outside_model = [=](const rl::Acting& acting) { evaluate(call, model, acting); };
    }

    void run(const char* call, bool resume, nb::handle source, rl::Actor& actor, rl::Sink& sink,
             const rl::ColumnMap* map, BoundGenerator* generator, bool acts_natively, double steps,
             rl::Remote* remote = nullptr) {
        PythonEnvironments python(call, source, sizes);
        const bool is_native = nb::isinstance<BoundEnvironments>(source);
        rl::Environments& environments =
            is_native ? static_cast<rl::Environments&>(nb::cast<BoundEnvironments&>(source))
                      : python;
        const rl::Collector::Task task{
            call, environments, actor, sink, map, generator ? &generator->noise : nullptr, remote};
        // With Python in the loop the GIL stays held: that code releases it as any does.
        LongCall long_call(is_native && acts_natively ? work(task) * steps : 0);
        Collector::collect(task, resume, long_call);
    }

    void evaluate(const char* name, nb::handle model, const rl::Acting& acting) const {
        const size_t width = sizes.output / sizes.agents;
        const nb::object rows = array_of(sizes.observation_dtype, acting.observations, acting.rows,
                                         sizes.observation / sizes.agents);
        const Converted result({name, "the policy's output"}, call(model, rows),
                               numpy_type(sizes.dtype));
        result.expect_rows({acting.rows, width});
        std::memcpy(acting.outputs, result.bytes(), result.byte_count());
    }

    template <class Episodes>
    nb::object summary(const Episodes& episodes) const {
        const AnyOutput returns(numpy_type(sizes.dtype), {episodes.size()});
        const Output<int64_t> lengths({episodes.size()});
        const Output<double> infos({episodes.size(), sizes.infos});
        with_float(sizes.dtype, [&](auto zero) {
            for (size_t i = 0; i < episodes.size(); i++) {
                reinterpret_cast<decltype(zero)*>(returns.bytes())[i] =
                    decltype(zero)(episodes[i].total_reward);
                lengths.data()[i] = episodes[i].length;
                std::copy(episodes[i].infos.begin(), episodes[i].infos.end(),
                          infos.data() + i * sizes.infos);
            }
        });
        return nb::make_tuple(returns.object(), lengths.object(), infos.object());
    }

    static rl::RolloutMemory memory_in(const nb::dict& arrays, const Sizes& s) {
        const size_t count = s.environments, rows = s.steps * count;
        const auto numbers = [&](const char* name, size_t size) {
            return memory_of(arrays[name], numpy_type(s.dtype), size);
        };
        const auto observed = [&](const char* name, size_t size) {
            return memory_of(arrays[name], numpy_type(s.observation_dtype), size * s.observation);
        };
        return {observed("raw_observations", rows + count),
                observed("observations", rows + count),
                numbers("privileged", (rows + count) * s.privileged),
                observed("final_observations", rows),
                numbers("final_privileged", rows * s.privileged),
                numbers("action_means", rows * s.output),
                numbers("actions", rows * s.action),
                numbers("rewards", rows),
                numbers("terminated", rows),
                numbers("truncated", rows),
                numbers("reset", rows),
                memory_of<uint8_t>(arrays["valid"], rows),
                memory_of<uint8_t>(arrays["masks"], (rows + count) * s.mask),
                memory_of<uint8_t>(arrays["final_masks"], rows * s.mask),
                observed("next_observations", count),
                numbers("next_privileged", count * s.privileged),
                numbers("policy_state", count * s.state),
                memory_of<uint8_t>(arrays["next_masks"], count * s.mask),
                memory_of<double>(arrays["running_returns"], count),
                memory_of<int64_t>(arrays["running_lengths"], count)};
    }

    nb::object arrays_;
};

}  // namespace

void init_collector(nb::module_ module) {
    using nb::arg;
    const nb::exception<rl::StepError> step_error(module, "StepError", PyExc_ValueError);
    // If a callback in Python has caused it, that one's exception is the one to raise.
    nb::register_exception_translator([](const std::exception_ptr& error, void*) {
        try {
            std::rethrow_exception(error);
        } catch (const rl::StepError&) {
            if (!PyErr_Occurred()) throw;
        }
    });
    nb::class_<Sizes>(module, "Sizes")
        .def(nb::init<Dtype, Dtype, size_t, size_t, size_t, size_t, size_t, size_t, size_t, size_t,
                      size_t, size_t>(),
             arg("dtype"), arg("observation_dtype"), arg("steps"), arg("environments"),
             arg("agents"), arg("observation"), arg("privileged"), arg("output"), arg("action"),
             arg("state"), arg("mask"), arg("infos"));
    nb::class_<BoundActor>(module, "Actor").def(nb::init<nb::pointer_and_handle<Program>, bool>());
    nb::class_<BoundCollector, Lock>(module, "Collector")
        .def(nb::init<const Sizes&, const nb::dict&>())
        .def("collect", &BoundCollector::collect, arg("call"), arg("resume"), arg("environments"),
             arg("actor"), any("model"), any("normalizer"), any("generator"), any("episodes"))
        .def("fill", &BoundCollector::fill, arg("call"), arg("resume"), arg("environments"),
             arg("act"), any("more"), arg("generator"), arg("buffer"), arg("steps"), arg("bounds"),
             any("normalizer"))
        .def("take_episodes", &BoundCollector::take_episodes)
        .def("log_episodes", &BoundCollector::log_episodes)
        // A view of how many episodes have ever ended.
        .def_prop_ro("episode_count",
                     [](nb::pointer_and_handle<BoundCollector> self) -> Any {
                         return view(self.h, NPY_INT64, &self.p->log.total, {});
                     })
        .def_ro("steps_taken", &BoundCollector::steps_taken);
    module.attr("MOST_LOGGED_EPISODES") = rl::EpisodeLog::MOST;
}

}  // namespace rltools_py::python
