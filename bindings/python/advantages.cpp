#include "kernels/advantages.h"

#include "python/arrays.h"
#include "python/scalars.h"
#include "python/threads.h"

namespace rltools_py::python {
namespace {

constexpr const char* CALL = "gae";

Flags optional_flags(const char* argument, nb::handle value, const Shape& shape) {
    if (value.is_none()) return {};
    Flags flags({CALL, argument}, value);
    flags.expect(shape);
    return flags;
}

void require_no_time_out(const Flags& terminated, const Flags& truncated, const Flags& mask) {
    for (size_t i = 0; i < truncated.size(); i++) {
        if (truncated.data()[i] && !terminated.data()[i] && (!mask.data() || mask.data()[i])) {
            const size_t step = i / (truncated.size() / truncated.shape[0]);
            Name{CALL, "final_values"}.fail("is None, expected an array, since step " +
                                            std::to_string(step) + " is truncated.");
        }
    }
}

struct Arguments {
    nb::handle rewards, values, terminated, truncated, final_values, mask, out;
    double gamma, lambda;
};

template <class T>
nb::object gae_in(const Arguments& given) {
    Input<T> rewards({CALL, "rewards"}, given.rewards), values({CALL, "values"}, given.values);
    const Shape& shape = rewards.shape;
    if (shape.ndim() != 1 && shape.ndim() != 2) {
        Name{CALL, "rewards"}.fail("has shape " + shape.text() + ", expected (T,) or (T, N).");
    }
    const size_t steps = shape[0], columns = shape.ndim() == 2 ? shape[1] : 1;
    values.expect(shape.ndim() == 2 ? Shape{steps + 1, columns} : Shape{steps + 1});
    Flags terminated({CALL, "terminated"}, given.terminated);
    terminated.expect(shape);
    Flags truncated = optional_flags("truncated", given.truncated, shape);
    Flags mask = optional_flags("mask", given.mask, shape);
    Input<T> final_values;
    if (!given.final_values.is_none()) {
        final_values = Input<T>({CALL, "final_values"}, given.final_values);
        final_values.expect(shape);
    } else if (truncated.data()) {
        require_no_time_out(terminated, truncated, mask);
        truncated = {};
    }

    nb::object out[2] = {nb::none(), nb::none()};
    if (!given.out.is_none()) {
        const nb::object pair = call_check("pair", {CALL, "out"}, given.out);
        out[0] = pair[0], out[1] = pair[1];
    }
    const Output<T> advantages({CALL, "out[0]"}, out[0], shape),
        returns({CALL, "out[1]"}, out[1], shape);
    if (advantages.overlaps(returns.data(), returns.size() * sizeof(T))) {
        Name{CALL, "out"}.fail("has two arrays that overlap, expected separate ones.");
    }
    advantages.keep_off(rewards, values, terminated, truncated, mask, final_values);
    returns.keep_off(rewards, values, terminated, truncated, mask, final_values);

    if (rewards.size()) {
        const drivers::Buffer<T> carry(2 * columns);
        const kernels::Gae<T> gae{steps,
                                  columns,
                                  rewards.data(),
                                  values.data(),
                                  terminated.data(),
                                  truncated.data(),
                                  final_values.data(),
                                  mask.data(),
                                  T(given.gamma),
                                  T(given.lambda),
                                  advantages.data(),
                                  returns.data(),
                                  carry.data()};
        LongCall call(rewards.size() * drivers::MOVE);
        call.in_runs(steps, columns * drivers::MOVE,
                     [&](size_t done, size_t count) { gae.run(steps - done - count, count); });
    }
    return nb::make_tuple(advantages.object(), returns.object());
}

nb::object gae(nb::handle rewards_value, nb::handle values_value, nb::handle terminated,
               nb::handle truncated, nb::handle final_values, nb::handle mask, nb::handle out,
               nb::handle gamma, nb::handle lam) {
    const nb::object rewards = to_ndarray({CALL, "rewards"}, rewards_value);
    const nb::object values = to_ndarray({CALL, "values"}, values_value);
    const Arguments given{rewards,
                          values,
                          terminated,
                          truncated,
                          final_values,
                          mask,
                          out,
                          to_real({CALL, "gamma"}, gamma, 0, 1),
                          to_real({CALL, "lam"}, lam, 0, 1)};
    return is_double(rewards) || is_double(values) ? gae_in<double>(given) : gae_in<float>(given);
}

}  // namespace

void init_advantages(Modules modules) {
    modules.root.def("gae", gae, any("rewards"), any("values"), any("terminated"), any("truncated"),
                     any("final_values"), any("mask"), any("out"), any("gamma"), any("lam"));
}

}  // namespace rltools_py::python
