#include "python/random.h"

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

}  // namespace

void init_random(nb::module_ module) {
    nb::class_<Generator, Lock>(module, "Generator")
        .def(nb::init<uint64_t>())
        .def("shuffled", shuffled)
        .def_prop_ro("state", [](nb::pointer_and_handle<Generator> self) -> Any {
            nb::dict state;
            state["random"] = view(self.h, self.p->random.state, {4});
            state["noise"] = view(self.h, NPY_UINT32, self.p->noise.state, {4, Noise::STREAMS});
            return state;
        });
}

}  // namespace rltools_py::python
