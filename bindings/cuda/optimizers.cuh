// The instructions that change parameters.
#pragma once

#include "cuda/device.cuh"
#include "cuda/instruction.cuh"

#include "rl_tools/update_rules.h"

namespace rltools_py::cuda::instructions {

// (some runs of gradients, each block's sum of their squares)
template <class T>
__device__ void squares(const Execution& run) {
    const int last = run.op->slots - 1;
    double own = 0;
    for (int slot = 0; slot < last; slot++) {
        const auto gradients = run.global_view<T>(slot);
#pragma unroll 8
        for (unsigned i = run.thread; i < unsigned(gradients.width); i += run.threads)
            own += double(gradients.row(0)[i]) * gradients.row(0)[i];
    }
    leave_sum(run, run.view<double>(last).row(0), own);
}

enum Rule { CLIP, ADAM, SGD, LAMB_MOMENTS, LAMB_VALUES };

// A block's row in the table of `update`: its parameter, and the blocks that share that.
template <class T>
struct Share {
    rl::ParameterUpdate<T> parameter;
    int64_t first_block, blocks;
};
static_assert(sizeof(Share<float>) == 72);

// Clips all parameters by their joint norm, and steps by the rule that the function names. If the
// norm is too large or not finite, it fails and nothing changes.
template <class T>
__device__ __noinline__ void update(const Execution run) {
    enum { TABLE, SQUARES, LIMIT, LR, AGE_BEFORE, TRUST, AGE, NORM };
    enum { BETA1, BETA2, EPSILON };
    const auto number = [&](int slot) -> double& { return run.view<double>(slot)(0); };
    const int rule = run.op->function;

    const double norm = sqrt(sum_of(&number(SQUARES), run.slot(SQUARES).width));
    const T factor = T(norm < INFINITY ? fmin(1.0, number(LIMIT) / (norm + 1e-6)) : 1);
    const bool is_usable =
        rule == CLIP || norm * factor < sqrt(double(std::numeric_limits<T>::max())) / 2;
    if (!run.thread) number(NORM) = norm;
    if (!is_usable || !(number(LIMIT) >= 0)) return run.fail();
    if (block_sum(run.faults.any()) > 0) return;  // all threads or none, since barriers follow

    const Share<T> share = run.global_view<Share<T>>(TABLE).row(0)[run.thread / THREADS];
    const rl::ParameterUpdate<T>& p = share.parameter;
    const auto for_each = [&](auto function) {
        for (size_t i = run.thread - share.first_block * THREADS; i < p.size;
             i += share.blocks * THREADS)
            function(i);
    };
    if (factor < 1 && rule != LAMB_VALUES) for_each([&](size_t i) { p.gradients[i] *= factor; });
    if (rule == CLIP) return;
    const rl::Hyperparameters settings{number(LR), run.attribute<double>(BETA1),
                                       run.attribute<double>(BETA2),
                                       run.attribute<double>(EPSILON)};
    const uint64_t age = run.view<uint64_t>(AGE_BEFORE)(0) + 1;
    if (!run.thread) run.view<uint64_t>(AGE)(0) = age;
    const auto one_by_one = [&](auto step) {
        step.choose(p);
        for_each([&](size_t i) { step.template update<1>(p, i); });
    };
    if (rule == ADAM)
        return one_by_one(components::AdamStep<T, rl_tools::KernelDevice>(settings, age));
    if (rule == SGD)
        return one_by_one(components::SgdStep<T, rl_tools::KernelDevice>(settings, age));

    // Each block's sum of the squares of the values, and of the directions.
    double *of_values = &number(TRUST), *of_directions = of_values + run.threads / THREADS;
    const components::LambStep<T> step(settings, age);
    if (rule == LAMB_VALUES) {
        const double values = sum_of(of_values + share.first_block, int(share.blocks));
        const double directions = sum_of(of_directions + share.first_block, int(share.blocks));
        const T rate = step.rate(p, values, directions);
        return for_each([&](size_t i) { p.values[i] -= rate * step.direction(p, i); });
    }
    double values = 0, directions = 0;
    for_each([&](size_t i) {
        step.update_moments(p, i);
        values += double(p.values[i]) * p.values[i];
        directions += double(step.direction(p, i)) * step.direction(p, i);
    });
    leave_sum(run, of_values, values);
    leave_sum(run, of_directions, directions);
}

// (source, tau, target). Equal numbers stay, since an infinite one has no distance to another.
template <class T>
__device__ void blend(const Execution& run) {
    const auto source = run.view<T>(0), target = run.view<T>(2);
    const double tau = run.view<double>(1)(0);
    if (!(tau >= 0 && tau <= 1)) return run.fail();
    if (tau == 0 || run.faults.any()) return;
    run.for_each(target.width, [&](int, int i) {
        const T own = target(0, i), theirs = source(0, i);
        if (own != theirs) target(0, i) = tau == 1 ? theirs : T(1 - tau) * own + T(tau) * theirs;
    });
}

}  // namespace rltools_py::cuda::instructions
