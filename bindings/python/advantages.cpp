#include "rl/kernels/advantages.h"

#include <vector>

#include "python/arrays.h"
#include "python/scalars.h"
#include "python/threads.h"

namespace rltools_py::python {
namespace {

using rl::Layout;

struct GaeArguments {
    const char* call;
    Layout layout;
    nb::handle rewards, values, first, second, final_values, mask, out;
    double gamma, lambda;
};

// Reads and checks the arguments of one layout.
template <class T>
struct Problem {
    const char* call;
    Input<T> rewards, values, final_values;
    Flags flags, more_flags, mask;
    std::vector<int64_t> offsets;
    size_t rows = 0, steps = 0;

    explicit Problem(const GaeArguments& given)
        : call(given.call),
          rewards({call, "rewards"}, given.rewards),
          values({call, "values"}, given.values) {
        if (given.layout == Layout::TIME_FIRST) {
            read_time_first(given);
        } else if (given.layout == Layout::PACKED) {
            read_packed(given);
        } else {
            require_axes(rewards.shape.ndim() == 2, "(B, T)");
            rows = rewards.shape[0], steps = rewards.shape[1];
            values.expect({rows, steps + 1});
            flags = read_flags(given.layout == Layout::OVERLAPPED ? "done" : "on_reset",
                               given.first, values.shape);
            more_flags = read_flags("truncated", given.second, values.shape);
        }
    }

    void require_axes(bool right, const char* expected) const {
        if (!right)
            Name{call, "rewards"}.fail("has shape " + rewards.shape.text() + ", expected " +
                                       expected + ".");
    }

    Flags read_flags(const char* argument, nb::handle value, const Shape& shape) const {
        Flags read({call, argument}, value);
        read.expect(shape);
        return read;
    }

    void read_time_first(const GaeArguments& given) {
        const Shape& shape = rewards.shape;
        require_axes(shape.ndim() == 1 || shape.ndim() == 2, "(T,) or (T, N)");
        steps = shape[0], rows = shape.ndim() == 2 ? shape[1] : 1;
        values.expect(shape.ndim() == 2 ? Shape{steps + 1, rows} : Shape{steps + 1});
        flags = read_flags("terminated", given.first, shape);
        if (!given.second.is_none()) more_flags = read_flags("truncated", given.second, shape);
        if (!given.mask.is_none()) mask = read_flags("mask", given.mask, shape);
        if (!given.final_values.is_none()) {
            final_values = Input<T>({call, "final_values"}, given.final_values);
            return final_values.expect(shape);
        }
        for (size_t i = 0, size = more_flags.data() ? shape.size() : 0; i < size; i++) {
            if (more_flags.data()[i] && !flags.data()[i] && (!mask.data() || mask.data()[i])) {
                Name{call, "final_values"}.fail("is None, expected an array, since step " +
                                                std::to_string(i / rows) + " is truncated.");
            }
        }
        more_flags = {};
    }

    void read_packed(const GaeArguments& given) {
        require_axes(rewards.shape.ndim() == 1, "one axis");
        const Name name{call, "cu_seqlens"};
        const Input<int64_t> bounds(name, call_check("indices", name, given.first));
        if (bounds.shape.ndim() != 1 || !bounds.size()) {
            name.fail("has shape " + bounds.shape.text() +
                      ", expected one more entry than there are sequences.");
        }
        offsets.assign(bounds.data(),
                       bounds.data() + bounds.size());  // a copy, so it stays as checked
        rows = offsets.size() - 1, steps = rewards.size();
        if (offsets.front() != 0 || offsets.back() != int64_t(steps)) {
            name.fail("runs from " + std::to_string(offsets.front()) + " to " +
                      std::to_string(offsets.back()) + ", expected 0 to len(rewards), " +
                      std::to_string(steps) + ".");
        }
        if (const auto fall = std::is_sorted_until(offsets.begin(), offsets.end());
            fall != offsets.end()) {
            name.fail("falls to " + std::to_string(*fall) + " at index " +
                      std::to_string(fall - offsets.begin()) + ", expected it never to fall.");
        }
        values.expect({steps + rows});
        flags = read_flags("bootstrap", given.second, {rows});
    }
};

template <class T>
nb::object solve(const GaeArguments& given) {
    Problem<T> p(given);
    nb::object out[2] = {nb::none(), nb::none()};
    if (!given.out.is_none()) {
        const nb::object pair = PyTuple_CheckExact(given.out.ptr()) && nb::len(given.out) == 2
                                    ? nb::borrow(given.out)
                                    : call_check("pair", {p.call, "out"}, given.out);
        out[0] = pair[0], out[1] = pair[1];
    }
    const Output<T> advantages({p.call, "out[0]"}, out[0], p.rewards.shape);
    const Output<T> returns({p.call, "out[1]"}, out[1], p.rewards.shape);
    if (!given.out.is_none()) {
        if (advantages.overlaps(returns.data(), returns.size() * sizeof(T))) {
            Name{p.call, "out"}.fail("has two arrays that overlap, expected separate ones.");
        }
        for (const Output<T>* output : {&advantages, &returns}) {
            output->keep_off(p.rewards, p.values, p.flags, p.more_flags, p.mask, p.final_values);
        }
    }
    if (const size_t size = p.rewards.size()) {
        const rl::Gae<T> gae{p.rows,
                             p.steps,
                             p.rewards.data(),
                             p.values.data(),
                             p.flags.data(),
                             p.more_flags.data(),
                             p.final_values.data(),
                             p.mask.data(),
                             p.offsets.data(),
                             T(given.gamma),
                             T(given.lambda),
                             advantages.data(),
                             returns.data()};
        LongCall call(size * MOVE);
        rl::Advantages<T>::solve(gae, given.layout, call);
    }
    return nb::make_tuple(advantages.object(), returns.object());
}

Any gae(const char* call, Layout layout, nb::handle rewards_value, nb::handle values_value,
        nb::handle first, nb::handle second, nb::handle final_values, nb::handle mask,
        nb::handle out, nb::handle gamma, nb::handle lam) {
    const nb::object rewards = to_ndarray({call, "rewards"}, rewards_value);
    const nb::object values = to_ndarray({call, "values"}, values_value);
    const GaeArguments given{call,
                             layout,
                             rewards,
                             values,
                             first,
                             second,
                             final_values,
                             mask,
                             out,
                             to_real({call, "gamma"}, gamma, 0, 1),
                             to_real({call, "lam"}, lam, 0, 1)};
    return is_double(rewards) || is_double(values) ? solve<double>(given) : solve<float>(given);
}

}  // namespace

void init_advantages(nb::module_ module) {
    nb::enum_<Layout>(module, "Layout")
        .value("TIME_FIRST", Layout::TIME_FIRST)
        .value("PACKED", Layout::PACKED)
        .value("OVERLAPPED", Layout::OVERLAPPED)
        .value("NON_OVERLAPPED", Layout::NON_OVERLAPPED);
    module.def("gae", gae, nb::arg("call"), nb::arg("layout"), any("rewards"), any("values"),
               any("first"), any("second"), any("final_values"), any("mask"), any("out"),
               any("gamma"), any("lam"));
}

}  // namespace rltools_py::python
