#include "python/random.h"

#include <nanobind/stl/vector.h>

#include "core/gather.h"
#include "core/pool.h"
#include "python/arrays.h"

namespace rltools_py::python {
namespace {

// Fisher and Yates's shuffle, on a copy.
Any shuffled(Generator& generator, nb::handle values) {
    const Input<int64_t> input({"shuffled", "values"}, values);
    const Output<int64_t> output({input.size()});
    const Guard guard("Rollout.minibatches", generator);
    {
        LongCall call(input.size() * 8 * MOVE);
        Random random = generator.random;
        int64_t* out = output.data();
        call.in_runs(input.size(), 8 * MOVE, [&](size_t first, size_t count) {
            for (size_t i = first; i < first + count; i++) {
                out[i] = input.data()[i];
                std::swap(out[i], out[random.below(i + 1)]);
            }
        });
        generator.random = random;
    }
    return output.object();
}

// Fills each target with those rows of its source. All are contiguous, and the rows exist.
void take_rows(const std::vector<nb::object>& sources, nb::handle order,
               const std::vector<nb::object>& targets) {
    const Input<int64_t> rows({"take_rows", "order"}, order);
    if (!rows.size()) return;
    std::vector<Gathering> fields;
    double work = 0;
    for (size_t i = 0; i < sources.size(); i++) {
        const size_t bytes = PyArray_NBYTES(numpy(targets.at(i))) / rows.size();
        if (bytes)
            fields.push_back({{PyArray_BYTES(numpy(sources[i])), bytes, bytes},
                              rows.data(),
                              PyArray_BYTES(numpy(targets[i]))});
        work += double(rows.size()) * (4 * MOVE + double(bytes));
    }
    const LongCall call(work);
    pool::spread(pool::parts_for(rows.size(), work), rows.size(),
                 [&](size_t, size_t first, size_t end) {
                     gather(fields.data(), fields.size(), first, end - first);
                 });
}

Any draw(Generator& generator, bool normal, size_t count) {
    const Output<double> output({count});
    const Guard guard("Random", generator);
    {
        LongCall call(4 * MOVE * double(count));
        generator.draw(normal, output.data(), count, call);
    }
    return output.object();
}

Any draw_below(Generator& generator, nb::handle given) {
    const Input<double> bounds({"Random.integers", "high - low"}, given);
    const Output<double> output(bounds.shape);
    const Guard guard("Random.integers", generator);
    generator.draw_below(bounds.data(), output.data(), bounds.size());
    return output.object();
}

}  // namespace

void init_random(nb::module_ module) {
    module.def("take_rows", take_rows);
    nb::class_<Generator, Lock>(module, "Generator")
        .def(nb::init<uint64_t>())
        .def("shuffled", shuffled)
        .def("draw", draw)
        .def("draw_below", draw_below)
        .def_prop_ro("state", [](nb::pointer_and_handle<Generator> self) -> Any {
            nb::dict state;
            state["random"] = view(self.h, self.p->random.state, {4});
            state["noise"] = view(self.h, NPY_UINT32, self.p->noise.state, {4, Noise::STREAMS});
            return state;
        });
}

}  // namespace rltools_py::python
