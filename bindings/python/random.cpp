#include "python/random.h"

#include <nanobind/stl/vector.h>

#include "core/gather.h"
#include "core/pool.h"
#include "python/arrays.h"

namespace rltools_py::python {
namespace {

// A shuffled copy.
Any shuffled(BoundGenerator& generator, nb::handle values) {
    const Input<int64_t> input({"shuffled", "values"}, values);
    const Output<int64_t> output({input.size()});
    const Guard guard("Rollout.minibatches", generator);
    {
        LongCall call(input.size() * 8 * MOVE);
        const auto item = [in = input.data()](size_t index) { return in[index]; };
        generator.shuffle(input.size(), item, output.data(), call);
    }
    return output.object();
}

// Those rows of each contiguous array, [steps, environments, ...], as if its first two axes were
// one.
Any take_rows(const std::vector<nb::object>& sources, nb::handle order) {
    const Name name{"Rollout.minibatches", "an array"};
    const Input<int64_t> rows(name, order);
    std::vector<Gathering> fields;
    nb::list targets;
    double work = 0;
    for (const nb::object& source : sources) {
        const Shape whole(name, numpy(source));
        Shape shape{rows.size()};
        for (int axis = 2; axis < whole.ndim(); axis++) shape.append(whole[axis]);
        const AnyOutput target(PyArray_TYPE(numpy(source)), shape);
        targets.append(target.object());
        if (!target.size()) continue;
        const size_t bytes = target.byte_count() / rows.size();
        fields.push_back(
            {{PyArray_BYTES(numpy(source)), bytes, bytes}, rows.data(), target.bytes()});
        work += double(rows.size()) * (4 * MOVE + double(bytes));
    }
    if (!fields.empty()) {
        const LongCall call(work);
        pool::spread(pool::parts_for(rows.size(), work), rows.size(),
                     [&](size_t, size_t first, size_t end) {
                         gather(fields.data(), fields.size(), first, end - first);
                     });
    }
    return targets;
}

Any draw(BoundGenerator& generator, bool normal, Dtype dtype, size_t count) {
    const AnyOutput output(numpy_type(dtype), {count});
    const Guard guard("Random", generator);
    {
        LongCall call(4 * MOVE * double(count));
        with_float(dtype, [&](auto zero) {
            generator.draw(normal, reinterpret_cast<decltype(zero)*>(output.bytes()), count, call);
        });
    }
    return output.object();
}

Any draw_below(BoundGenerator& generator, nb::handle given) {
    const Input<double> bounds({"Random.integers", "high - low"}, given);
    const Output<double> output(bounds.shape);
    const Guard guard("Random.integers", generator);
    generator.draw_below(bounds.data(), output.data(), bounds.size());
    return output.object();
}

}  // namespace

void init_random(nb::module_ module) {
    module.def("take_rows", take_rows);
    nb::class_<BoundGenerator, Lock>(module, "Generator")
        .def(nb::init<uint64_t>())
        .def("shuffled", shuffled)
        .def("draw", draw)
        .def("draw_below", draw_below)
        .def_prop_ro("state", [](nb::pointer_and_handle<BoundGenerator> self) -> Any {
            nb::dict state;
            state["random"] = view(self.h, self.p->random.state, {4});
            state["noise"] = view(self.h, NPY_UINT32, self.p->noise.state, {4, Noise::STREAMS});
            return state;
        });
}

}  // namespace rltools_py::python
