// Draws from a generator.
#include "rl/effects/effect.h"
#include "rl/generator.h"

namespace rltools_py::rl::effects {
namespace {

// draw_keys(; generator, rows) gives 64 random bits for each row.
Values draw_keys(const Request& request) {
    Generator* generator = request.target<Generator*>("generator");
    const size_t rows = request.size("rows");
    const auto kernel = [=](const KernelCall& call) {
        std::generate_n(call.at<uint64_t>(0), call.counts.of(rows),
                        [&] { return generator->random.next(); });
    };
    return emit(request, Effect::ORDERED, {{Dtype::INT64, rows, 1}}, MOVE, kernel);
}

// draw_normal and draw_uniform (; generator, dtype, rows, width)
template <bool NORMAL>
Values draw(const Request& request) {
    Generator* generator = request.target<Generator*>("generator");
    const Type type{request.get<Dtype>("dtype"), request.size("rows"), request.size("width")};
    const auto kernel = [=](const KernelCall& call) {
        with_float(type.dtype, [&](auto zero) {
            generator->draw(NORMAL, call.at<decltype(zero)>(0), type.size(), call.progress);
        });
    };
    return emit(request, Effect::ORDERED, {type}, 4 * MOVE * double(type.size()), kernel);
}

// draw_integers(bounds; generator) gives a whole number from 0 to below each bound.
Values draw_integers(const Request& request) {
    Generator* generator = request.target<Generator*>("generator");
    const Type type = request.type(0);
    const auto kernel = [=](const KernelCall& call) {
        generator->draw_below(call.at<double>(0), call.at<double>(1), type.size());
    };
    return emit(request, Effect::ORDERED, {type}, 4 * MOVE * double(type.size()), kernel);
}

// shuffle([valid]; generator, count) gives 0 to count - 1 in a random order. All of a rollout's
// flags `valid` must be set.
Values shuffle(const Request& request) {
    Generator* generator = request.target<Generator*>("generator");
    const size_t count = request.size("count"), inputs = request.inputs.size();
    if (inputs) request.expect(0, {Dtype::BOOL, count, 1});
    const auto kernel = [=](const KernelCall& call) {
        if (inputs && std::count(call.operands[0], call.operands[0] + count, 0)) {
            throw std::invalid_argument(
                "Rollout.minibatches: some rows are not valid, and a traced call has fixed "
                "shapes. Call it outside the jit function.");
        }
        const auto item = [](size_t index) { return int64_t(index); };
        generator->shuffle(count, item, call.at<double>(inputs), call.progress);
    };
    return emit(request, Effect::ORDERED, {NUMBER.with_rows(count)}, 8 * MOVE * double(count),
                kernel);
}

const Registration ALL[] = {{"shuffle", shuffle},
                            {"draw_keys", draw_keys},
                            {"draw_normal", draw<true>},
                            {"draw_uniform", draw<false>},
                            {"draw_integers", draw_integers}};

}  // namespace
}  // namespace rltools_py::rl::effects
