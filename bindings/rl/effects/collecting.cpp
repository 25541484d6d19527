// Stepping native environments, and the runners' `collect`. The attribute `call` is for errors.
#include "program/control.h"
#include "rl/effects/effect.h"
#include "rl/generator.h"
#include "rl/normalizer.h"
#include "rl/sinks.h"
#include "rl/table_sink.h"

namespace rltools_py::rl::effects {
namespace {

using SharedPlan = std::shared_ptr<const program::Plan>;

// step_environments(actions; environments, call) gives the observations, the rewards, the two
// flags, the privileged observations and the masks. Where there are none, those are one column.
Values step_environments(const Request& request) {
    auto* environments = request.target<NativeEnvironments*>("environments");
    const std::string name = request.get<std::string>("call");
    const EnvironmentInfo& info = environments->info;
    const Type column{info.dtype, environments->count, 1};
    request.expect(0, column.with_width(info.action_dim));
    const ops::Types results{{info.observation_dtype, column.rows, info.observation_dim},
                             column,
                             column,
                             column,
                             column.with_width(std::max<size_t>(info.privileged_dim, 1)),
                             {Dtype::BOOL, column.rows, std::max<size_t>(info.mask_dim, 1)}};
    const size_t widest =
        std::max({info.observation_dim, info.privileged_dim, info.mask_dim, info.info_dim});
    const size_t spare_bytes = aligned(column.rows * widest * sizeof(double));
    const auto spare = std::make_shared<Buffer<char>>(4 * spare_bytes);  // for the episodes' ends
    const auto kernel = [=](const KernelCall& call) {
        const auto unused = [&](size_t index) { return spare->data() + index * spare_bytes; };
        char* const* out = call.operands + 1;
        const Observed next{out[0], out[4], reinterpret_cast<uint8_t*>(out[5])},
            final{unused(0), unused(1), reinterpret_cast<uint8_t*>(unused(2))};
        environments->step_all(
            name.c_str(), call.operands[0],
            {next, final, out[1], out[2], out[3], reinterpret_cast<double*>(unused(3))});
    };
    return emit(request, Effect::ORDERED, results, environments->work(), kernel);
}

// The attributes that both runners' ops have. `running` is a bool: whether the episodes go on.
struct Runner {
    Collector* collector;
    NativeEnvironments* environments;
    Generator* generator;
    char* running;
    std::string call;

    explicit Runner(const Request& request)
        : collector(request.target<Collector*>("collector")),
          environments(request.target<NativeEnvironments*>("environments")),
          generator(request.target<Generator*>("generator")),
          running(request.target<ops::ArrayView>("running").data),
          call(request.get<std::string>("call")) {}

    double step_work(const Actor& actor) const {
        const Sizes& sizes = collector->sizes;
        return actor.work(sizes.environments * sizes.agents) + environments->work();
    }
};

// collect_rollout(; policy[, normalizer], and Runner's) fills the collector's memory. It leaves
// `running` false, since the rollout is not complete yet.
Values collect_rollout(const Request& request) {
    const Runner runner(request);
    const auto actor = std::make_shared<PolicyActor>(request.target<SharedPlan>("policy"));
    auto* normalizer =
        request.has("normalizer") ? request.target<Normalizer*>("normalizer") : nullptr;
    const auto kernel = [=](const KernelCall& call) {
        RolloutSink sink;
        const Collector::Task task{runner.call.c_str(),
                                   *runner.environments,
                                   *actor,
                                   sink,
                                   normalizer ? &normalizer->map() : nullptr,
                                   &runner.generator->noise,
                                   nullptr};
        runner.collector->collect(task, std::exchange(*runner.running, false), call.progress);
    };
    const double work = runner.step_work(*actor) * double(runner.collector->sizes.steps);
    return emit(request, Effect::ORDERED, {}, work, kernel);
}

// A traced function, whose further inputs are the op's.
class BlockActor final : public FunctionActor {
public:
    explicit BlockActor(const Request& request)
        : block(request, "act"), inputs_(block.plan().inputs.size()) {
        request.require(inputs_.size() <= request.inputs.size() + INPUTS,
                        "all the inputs of its body");
    }

    void bind(const KernelCall& call) {
        std::copy_n(call.operands, inputs_.size() - INPUTS, inputs_.begin() + INPUTS);
        is_repeated_ = false;
    }

    double work(size_t) const override { return block.work; }

    void act(const Acting& acting, Progress& progress) override {
        set_inputs(acting, inputs_);
        block.run(inputs_, {acting.actions}, std::exchange(is_repeated_, true), progress);
    }

    program::Block block;

private:
    std::vector<void*> inputs_;
    bool is_repeated_ = false;
};

// collect_steps(inputs of `act`...; policy or act, buffer, steps, bounds[, normalizer], and
// Runner's) adds that many steps to a ReplayBuffer.
Values collect_steps(const Request& request) {
    const Runner runner(request);
    Table* table = request.target<Table*>("buffer");
    const size_t steps = request.size("steps");
    const auto* low =
        reinterpret_cast<const double*>(request.target<ops::ArrayView>("bounds").data);
    const auto function = request.has("act") ? std::make_shared<BlockActor>(request) : nullptr;
    std::shared_ptr<Actor> actor = function;
    if (!actor) actor = std::make_shared<PolicyActor>(request.target<SharedPlan>("policy"));
    auto* normalizer =
        request.has("normalizer") ? request.target<Normalizer*>("normalizer") : nullptr;
    const auto kernel = [=](const KernelCall& call) {
        const Sizes& sizes = runner.collector->sizes;
        const bool resume = std::exchange(*runner.running, false);
        if (!resume) truncate_episodes(*table, sizes.dtype, nullptr);
        if (function) function->bind(call);
        TableSink sink(*table, steps, low, low + sizes.action, normalizer);
        std::optional<ColumnMap> map;  // a copy, since `act` may change the normalizer
        if (normalizer) map = normalizer->map();
        const Collector::Task task{runner.call.c_str(),
                                   *runner.environments,
                                   *actor,
                                   sink,
                                   map ? &*map : nullptr,
                                   function ? nullptr : &runner.generator->noise,
                                   nullptr};
        runner.collector->collect(task, resume, call.progress);
        sink.update_normalizer(runner.call);
        *runner.running = true;
    };
    const auto op = std::make_shared<EffectOp>(request, Effect::ORDERED, ops::Types{},
                                               runner.step_work(*actor) * double(steps), kernel);
    if (function) function->block.add_effects_to(*op);
    return request.add(op);
}

const Registration ALL[] = {{"step_environments", step_environments},
                            {"collect_rollout", collect_rollout},
                            {"collect_steps", collect_steps}};

}  // namespace
}  // namespace rltools_py::rl::effects
