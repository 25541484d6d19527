// The instructions that change parameters. Each has one parameter, as one row.
#pragma once

#include "cuda/device.cuh"
#include "cuda/instruction.cuh"

#include "rl_tools/update_rules.h"

namespace rltools_py::cuda::instructions {

// Leaves the sum over the block in its place among the instruction's blocks.
__device__ inline void leave_sum(const Execution& run, double* sums, double own) {
    own = block_sum(own);
    if (!threadIdx.x) sums[run.thread / THREADS] = own;
}

__device__ inline double sum_of(const double* sums, int count) {
    double own = 0;
    for (int i = threadIdx.x; i < count; i += THREADS) own += sums[i];
    return block_sum(own);
}

// (gradients, each block's sum of their squares)
template <class T>
__device__ void squares(const Execution& run) {
    const auto gradients = run.view<T>(0);
    double own = 0;
    run.for_each(gradients.width,
                 [&](int, int i) { own += double(gradients(0, i)) * gradients(0, i); });
    leave_sum(run, run.view<double>(1).row(0), own);
}

enum Rule { CLIP, ADAM, SGD, LAMB_MOMENTS, LAMB_VALUES };

// Clips by the joint norm, and steps by the rule that the function names. If the norm is too large
// or not finite, it fails and nothing changes.
template <class T>
__device__ __noinline__ void update(const Execution run) {
    enum { VALUES, GRADIENTS, FIRST, SECOND, SQUARES, LIMIT, LR, AGE_BEFORE, TRUST, AGE, NORM };
    enum { BETA1, BETA2, EPSILON, WEIGHT_DECAY, LR_FACTOR, KEEPS_THE_BOOKS };
    const auto number = [&](int slot) -> double& { return run.view<double>(slot)(0); };
    const auto array = [&](int slot) { return run.view<T>(slot).row(0); };
    const int rule = run.op->function, size = run.slot(VALUES).width,
              blocks = run.threads / THREADS;
    const bool keeps_the_books = run.size(KEEPS_THE_BOOKS) && !run.thread;

    const double norm = sqrt(sum_of(&number(SQUARES), run.slot(SQUARES).width));
    const T factor = T(norm < INFINITY ? fmin(1.0, number(LIMIT) / (norm + 1e-6)) : 1);
    const bool is_usable =
        rule == CLIP || norm * factor < sqrt(double(std::numeric_limits<T>::max())) / 2;
    if (keeps_the_books) number(NORM) = norm;
    if (!is_usable || !(number(LIMIT) >= 0)) return run.fail();
    if (block_sum(run.faults.any()) > 0) return;  // all threads or none, since barriers follow

    const rl::ParameterUpdate<T> p{size_t(size),
                                   array(VALUES),
                                   array(GRADIENTS),
                                   array(FIRST),
                                   array(SECOND),
                                   run.attribute<double>(WEIGHT_DECAY),
                                   run.attribute<double>(LR_FACTOR)};
    if (factor < 1 && rule != LAMB_VALUES)
        run.for_each(size, [&](int, int i) { p.gradients[i] *= factor; });
    if (rule == CLIP) return;
    const rl::Hyperparameters settings{number(LR), run.attribute<double>(BETA1),
                                       run.attribute<double>(BETA2),
                                       run.attribute<double>(EPSILON)};
    const uint64_t age = run.view<uint64_t>(AGE_BEFORE)(0) + 1;
    if (keeps_the_books) run.view<uint64_t>(AGE)(0) = age;
    const auto one_by_one = [&](auto step) {
        step.choose(p);
        run.for_each(size, [&](int, int i) { step.template update<1>(p, i); });
    };
    if (rule == ADAM)
        return one_by_one(components::AdamStep<T, rl_tools::KernelDevice>(settings, age));
    if (rule == SGD)
        return one_by_one(components::SgdStep<T, rl_tools::KernelDevice>(settings, age));

    const components::LambStep<T> step(settings, age);
    double* trust =
        &number(TRUST);  // each block's squares of the values, and then of the directions
    if (rule == LAMB_VALUES) {
        const double values = sum_of(trust, blocks), directions = sum_of(trust + blocks, blocks);
        const T rate = step.rate(p, values, directions);
        return run.for_each(size, [&](int, int i) { p.values[i] -= rate * step.direction(p, i); });
    }
    double values = 0, directions = 0;
    run.for_each(size, [&](int, int i) {
        step.update_moments(p, i);
        values += double(p.values[i]) * p.values[i];
        directions += double(step.direction(p, i)) * step.direction(p, i);
    });
    leave_sum(run, trust, values);
    leave_sum(run, trust + blocks, directions);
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
