// The collection loop for Python. Its caller holds the locks of every component involved.
#include "drivers/collector.h"
#include "kernels/gaussian.h"
#include "python/environment.h"
#include "python/network.h"
#include "python/normalizer.h"
#include "python/random.h"

namespace rltools_py::python {
namespace {

constexpr const char* CALL = "OnPolicyRunner.collect";

// The policy's model: a native network, or a Python function of a batch of observations.
template <class T>
class Evaluator {
public:
    Evaluator(nb::handle model, const drivers::Collector<T>& sizes,
              typename drivers::Model<T>::Workspace& workspace, nb::handle state)
        : model_(model),
          inputs_(sizes.observation_dim),
          outputs_(sizes.action_dim),
          workspace_(workspace) {
        if (!nb::isinstance<BoundNetwork<T>>(model)) return;
        native_ = &nb::cast<BoundNetwork<T>&>(model).model;
        if (native_->plan.inputs != inputs_ || native_->plan.outputs != outputs_) {
            Name{CALL, "policy"}.fail("does not fit the environment.");
        }
        state_ = memory_of<T>(state, sizes.environments * native_->plan.state_size);
        native_->prepare(workspace_, TILE_ROWS);
    }

    double work(size_t rows) const { return native_ ? native_->work(rows) : 0; }

    void evaluate(size_t rows, const T* inputs, const uint8_t* reset, T* outputs,
                  LongCall& long_call) {
        if (native_)
            return native_->evaluate(workspace_, {rows, inputs, outputs, rows, reset, state_},
                                     long_call);
        long_call.with_gil([&] {
            // A copy: the function may keep its argument, or change it.
            const Output<T> argument({rows, inputs_});
            std::copy_n(inputs, argument.size(), argument.data());
            const Input<T> result({CALL, "the policy's output"}, call(model_, argument.object()));
            result.expect_rows({rows, outputs_});
            std::copy_n(result.data(), result.size(), outputs);
        });
    }

private:
    nb::handle model_;
    size_t inputs_, outputs_;
    const drivers::Model<T>* native_ = nullptr;
    T* state_ = nullptr;
    typename drivers::Model<T>::Workspace& workspace_;
};

template <class T>
struct GaussianActor final : drivers::Actor<T> {
    Evaluator<T>& evaluator;
    const kernels::Gaussian<T>& gaussian;
    LongCall& long_call;

    GaussianActor(Evaluator<T>& evaluator, const kernels::Gaussian<T>& gaussian,
                  LongCall& long_call)
        : evaluator(evaluator), gaussian(gaussian), long_call(long_call) {}

    void act(size_t rows, const T* observations, const uint8_t* reset, T* means,
             T* actions) override {
        evaluator.evaluate(rows, observations, reset, means, long_call);
        gaussian.shift_noise(rows, means, actions);
    }
};

template <class T>
class Runner : public Lock {
public:
    Runner(NativeWorld<T>& world, size_t steps, const nb::dict& arrays)
        : world_(world),
          steps_(steps),
          collector_(world.count, world.info.observation_dim, world.info.privileged_dim,
                     world.info.action_dim) {
        const auto field = [&](const char* name, size_t length, size_t width) {
            arrays_.push_back(arrays[name]);
            return memory_of<T>(arrays_.back(), length * world.count * width);
        };
        const EnvironmentInfo& info = world.info;
        memory_ = {field("raw_observations", steps + 1, info.observation_dim),
                   field("observations", steps + 1, info.observation_dim),
                   field("privileged", steps + 1, info.privileged_dim),
                   field("final_observations", steps, info.observation_dim),
                   field("final_privileged", steps, info.privileged_dim),
                   field("action_means", steps, info.action_dim),
                   field("actions", steps, info.action_dim),
                   field("rewards", steps, 1),
                   field("terminated", steps, 1),
                   field("truncated", steps, 1),
                   field("reset", steps, 1)};
        log_probs_ = field("log_probs", steps, 1);
    }

    // Returns the returns and the lengths of the episodes that ended.
    nb::object collect(nb::handle model, nb::handle state, nb::handle log_std_array,
                       BoundNormalizer<T>* normalizer, Generator& generator) {
        const size_t dim = collector_.action_dim, rows = steps_ * world_.count;
        const Input<T> log_std({CALL, "log_std"}, log_std_array);
        log_std.expect({dim});
        const kernels::Gaussian<T> gaussian(log_std.data(), dim);
        std::optional<kernels::ColumnMap> map;  // a copy, which no callback can change
        if (normalizer) {
            if (normalizer->dim != collector_.observation_dim) {
                Name{CALL, "normalizer"}.fail("does not fit the environment.");
            }
            map = normalizer->map();
        }
        Evaluator<T> evaluator(model, collector_, workspace_, state);
        const double work = evaluator.work(world_.count) + world_.work();

        std::vector<drivers::Episode> ended;
        {
            LongCall long_call(evaluator.work(1) ? work * steps_ : 0);
            GaussianActor<T> actor(evaluator, gaussian, long_call);
            draw_noise(generator, memory_.actions, rows * dim, long_call);
            ended = collector_.collect(steps_, memory_, world_, actor, map ? &*map : nullptr, work,
                                       long_call);
            long_call.in_runs(rows, 4 * drivers::MOVE * dim, [&](size_t first, size_t count) {
                gaussian.log_probs(count, memory_.action_means + first * dim,
                                   memory_.actions + first * dim, log_probs_ + first, nullptr);
            });
        }
        const Output<T> returns({ended.size()});
        const Output<int64_t> lengths({ended.size()});
        for (size_t i = 0; i < ended.size(); i++) {
            returns.data()[i] = T(ended[i].total_reward);
            lengths.data()[i] = ended[i].length;
        }
        return nb::make_tuple(returns.object(), lengths.object());
    }

    void restart() { collector_.restart(); }

private:
    NativeWorld<T>& world_;
    size_t steps_;
    drivers::Collector<T> collector_;
    std::vector<nb::object> arrays_;
    drivers::RolloutMemory<T> memory_;
    T* log_probs_;
    typename drivers::Model<T>::Workspace workspace_;
};

template <class T>
void bind(nb::module_ module) {
    nb::class_<Runner<T>, Lock>(module, "Runner")
        .def(nb::init<NativeWorld<T>&, size_t, const nb::dict&>(), nb::keep_alive<1, 2>())
        .def("collect", &Runner<T>::collect, any("model"), any("state"), any("log_std"),
             any("normalizer"), nb::arg("generator"))
        .def("restart", &Runner<T>::restart);
}

}  // namespace

void init_runner(Modules modules) {
    bind<float>(modules.float32);
    bind<double>(modules.float64);
}

}  // namespace rltools_py::python
