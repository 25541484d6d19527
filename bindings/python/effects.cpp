// The components' calls as ops of a traced function. Each runs once a call, in the order written.
#include <functional>

#include "python/graph.h"
#include "python/normalizer.h"
#include "python/optimizer.h"
#include "python/random.h"
#include "python/table.h"

namespace rltools_py::python {
namespace {

using ops::Call;
using ops::Effect;
using program::Type;
using program::Value;
using program::Values;
using Body = std::function<void(const Call&)>;

struct Action final : ops::Op {
    Body body;
    std::string place;  // the user's line

    void run(const Call& call) const override {
        try {
            body(call);
        } catch (const std::invalid_argument& error) {
            throw std::invalid_argument(error.what() + (place.empty() ? "" : " " + place));
        }
    }
};

Values act(BoundGraph& self, const char* name, Effect effect, const Values& inputs,
           const ops::Types& outputs, double work, Body body) {
    const auto action = std::make_shared<Action>();
    action->body = std::move(body);
    action->place = self.place;
    action->outputs = outputs;
    action->work = work;
    action->effect = effect;
    action->reach = ops::Reach::ALL;
    return self.graph.add(name, action, inputs);
}

constexpr Type NUMBER{Dtype::FLOAT64, 1, 1};

// The float64 that is the op's first input.
double number(const Call& call, const char* name, double low, double high) {
    const double x = *call.at<double>(0);
    if (x >= low && x <= high) return x;
    throw std::invalid_argument(std::string(name) + " is " + std::to_string(x) +
                                ", expected a number from " + std::to_string(low) + " to " +
                                std::to_string(high) + ".");
}

size_t size_of(const Type& type) {
    return type.rows * type.width;
}

rl::Optimizer& use(BoundGraph& self, BoundOptimizer& bound, const Picks& flags = {}) {
    for (const Claim& claim : bound.claims) self.use(*claim.lock);
    if (flags) self.owners.push_back(*flags);
    return *bound.optimizer;
}

Values zero_grad(BoundGraph& self, BoundOptimizer& bound) {
    rl::Optimizer& optimizer = use(self, bound);
    return act(self, "zero_grad", Effect::ORDERED, {}, {}, optimizer.work / 8,
               [&optimizer](const Call&) { optimizer.zero_grad(); });
}

Values zero_store(BoundGraph& self, Store& store) {
    self.use(store);
    return act(self, "zero_grad", Effect::ORDERED, {}, {}, double(store.count),
               [&store](const Call&) { store.zero_grad(); });
}

Values clip_grad_norm(BoundGraph& self, Value limit, BoundOptimizer& bound, const Picks& flags) {
    rl::Optimizer& optimizer = use(self, bound, flags);
    return act(self, "clip_grad_norm", Effect::ORDERED, {limit}, {NUMBER}, optimizer.work / 8,
               [&optimizer, chosen = bound.selection(flags, true)](const Call& call) {
                   const double most = number(call, "The gradients' limit", 0, HUGE_VAL);
                   *call.at<double>(1) = optimizer.clip_grad_norm(most, chosen);
               });
}

Values step(BoundGraph& self, BoundOptimizer& bound, const Picks& flags) {
    rl::Optimizer& optimizer = use(self, bound, flags);
    const rl::Selection chosen = bound.selection(flags, true);
    return act(self, "step", Effect::WRITES, {}, {}, optimizer.work,
               [&optimizer, chosen](const Call&) { optimizer.step(chosen); });
}

Values copy_from(BoundGraph& self, Value tau, const Following& following) {
    for (const Claim& claim : following.claims) self.use(*claim.lock);
    return act(
        self, "copy_from", Effect::WRITES, {tau}, {}, following.work / 8,
        [following](const Call& call) { following.follow(number(call, "copy_from: tau", 0, 1)); });
}

// The inputs are how many numbers a channel has, and their means and variances. `running` has those
// of the batches before, of which the variances are unbiased. No gradient goes through them.
Values track_moments(BoundGraph& self, const Values& inputs, nb::object running, double momentum,
                     const std::string& layer) {
    const Type type = self.graph.type(inputs.at(1));
    char* memory = memory_of(running, numpy_type(type.dtype), 2 * type.width);
    self.owners.push_back(running);
    const auto body = [=](const Call& call) {
        with_float(type.dtype, [&](auto zero) {
            using T = decltype(zero);
            const size_t width = type.width;
            const double count = *call.at<double>(0);
            const T *means = call.at<T>(1), *variances = call.at<T>(2);
            if (count < 2)
                throw std::invalid_argument(
                    layer +
                    " got one row in training, expected more. For one, pass training=False.");
            if (Arrays<T>::find_beyond(variances, width) != width)
                throw std::invalid_argument(
                    layer + " got NaN, infinity or a number too large, expected finite numbers.");
            T* kept = reinterpret_cast<T*>(memory);
            for (size_t i = 0; i < width; i++) {
                kept[i] = T((1 - momentum) * kept[i] + momentum * means[i]);
                kept[width + i] = T((1 - momentum) * kept[width + i] +
                                    momentum * variances[i] * count / (count - 1));
            }
        });
    };
    return act(self, "track_moments", Effect::WRITES, inputs, {}, MOVE * double(type.width), body);
}

// 64 random bits for each row.
Values draw_keys(BoundGraph& self, Generator& generator, size_t rows) {
    self.use(generator);
    return act(self, "keys", Effect::ORDERED, {}, {{Dtype::INT64, rows, 1}}, MOVE,
               [rows, &generator](const Call& call) {
                   std::generate_n(call.at<uint64_t>(0), call.counts.of(rows),
                                   [&] { return generator.random.next(); });
               });
}

Values draw(BoundGraph& self, Generator& generator, bool normal, Dtype dtype, size_t rows,
            size_t width) {
    self.use(generator);
    const size_t count = rows * width;
    return act(self, normal ? "normal" : "uniform", Effect::ORDERED, {}, {{dtype, rows, width}},
               4 * MOVE * double(count), [=, &generator](const Call& call) {
                   with_float(dtype, [&](auto zero) {
                       generator.draw(normal, call.at<decltype(zero)>(0), count, call.progress);
                   });
               });
}

Values draw_below(BoundGraph& self, Value bounds, Generator& generator) {
    self.use(generator);
    const Type type = self.graph.type(bounds);
    return act(self, "integers", Effect::ORDERED, {bounds}, {type},
               4 * MOVE * double(size_of(type)), [type, &generator](const Call& call) {
                   generator.draw_below(call.at<double>(0), call.at<double>(1), size_of(type));
               });
}

Values update_normalizer(BoundGraph& self, Value x, BoundNormalizer& normalizer) {
    self.use(normalizer);
    const Type type = self.graph.type(x);
    const auto batch = std::make_shared<rl::Moments>(normalizer.dim);
    return act(self, "update_normalizer", Effect::ORDERED, {x}, {}, MOVE * double(size_of(type)),
               [=, &normalizer](const Call& call) {
                   batch->clear();
                   with_float(type.dtype, [&](auto zero) {
                       batch->add(call.at<decltype(zero)>(0), size_of(type) / normalizer.dim);
                   });
                   if (normalizer.update(*batch)) return;
                   throw std::invalid_argument(
                       "RunningNormalizer.update: x holds NaN, infinity or a number too large, "
                       "expected finite numbers.");
               });
}

// The float64 means, and then the deviations.
Values statistics(BoundGraph& self, BoundNormalizer& normalizer) {
    self.use(normalizer);
    return act(self, "statistics", Effect::ORDERED, {}, {NUMBER.with_width(2 * normalizer.dim)},
               MOVE * double(normalizer.dim), [&normalizer](const Call& call) {
                   const std::vector<double>& exact = normalizer.exact();
                   std::copy(exact.begin(), exact.end(), call.at<double>(0));
               });
}

// The inputs are gamma and perhaps beta. `columns` has a dtype and a width for each that is not
// empty; after them come the indices, the discounts, the weights, the horizon returns and serials.
// With `hindsight`, the later observations and their flags follow.
Values sample(BoundGraph& self, const Values& inputs, BoundTable& bound, const std::string& name,
              size_t count, size_t length, size_t n_step, bool time_first,
              std::optional<double> hindsight,
              const std::vector<std::tuple<Dtype, size_t>>& columns) {
    self.use(bound);
    const rl::Table::Request sizes{count, length, n_step, 1, {}, time_first, hindsight};
    bound.check(name.c_str(), sizes);
    const size_t rows = sizes.rows();
    ops::Types outputs;
    for (const auto& [dtype, width] : columns) outputs.push_back({dtype, rows, width});
    const Type integers{Dtype::INT64, count, 1}, sums{bound.sum_dtype, rows, 1};
    outputs.insert(outputs.end(), {integers, sums, {bound.weight_dtype, count, 1}, sums, integers});
    if (hindsight) outputs.insert(outputs.end(), {outputs.at(0), {Dtype::BOOL, rows, 1}});
    const auto targets = std::make_shared<std::vector<char*>>(bound.arrays.size());
    const auto body = [=, &bound](const Call& call) {
        rl::Table::Request request = sizes;
        request.gamma = number(call, "sample: gamma", 0, 1);
        if (inputs.size() == 2) request.beta = *call.at<double>(1);
        char* const* next = call.operands + inputs.size();
        for (size_t i = 0; i < targets->size(); i++)
            (*targets)[i] = bound.table.columns[i].field.bytes ? *next++ : nullptr;
        enum { INDICES, DISCOUNTS, WEIGHTS, HORIZON_RETURNS, SERIALS, FUTURES, CHOSEN };
        const rl::Table::Batch batch{
            targets->data(),
            bound.sum_dtype,
            bound.weight_dtype,
            reinterpret_cast<int64_t*>(next[INDICES]),
            next[DISCOUNTS],
            next[WEIGHTS],
            bound.table.options.horizon ? next[HORIZON_RETURNS] : nullptr,
            request.beta ? reinterpret_cast<int64_t*>(next[SERIALS]) : nullptr,
            hindsight ? next[FUTURES] : nullptr,
            hindsight ? reinterpret_cast<uint8_t*>(next[CHOSEN]) : nullptr};
        if (!bound.table.sample(request, batch, call.progress)) bound.refuse(name.c_str(), length);
    };
    return act(self, "sample", Effect::ORDERED, inputs, outputs, bound.table.work(sizes), body);
}

// The inputs are the indices, the priorities and perhaps the serials.
Values update_priorities(BoundGraph& self, const Values& inputs, BoundTable& bound,
                         const std::string& name) {
    self.use(bound);
    const size_t count = size_of(self.graph.type(inputs.at(0)));
    return act(self, "update_priorities", Effect::ORDERED, inputs, {}, 64 * MOVE * double(count),
               [=, &bound](const Call& call) {
                   const int64_t* serials = inputs.size() == 3 ? call.at<int64_t>(2) : nullptr;
                   bound.table.update_priorities(name.c_str(), call.at<int64_t>(0), serials,
                                                 call.at<double>(1), count);
               });
}

// The bytes of a view, with any strides, as they are at that point.
Values read_view(BoundGraph& self, nb::object array, Dtype dtype, size_t rows, size_t width) {
    self.owners.push_back(array);
    PyArrayObject* view = numpy(array);
    const int axes = PyArray_NDIM(view);
    const std::vector<npy_intp> sizes(PyArray_DIMS(view), PyArray_DIMS(view) + axes),
        strides(PyArray_STRIDES(view), PyArray_STRIDES(view) + axes);
    const size_t count = PyArray_SIZE(view), item = PyArray_ITEMSIZE(view);
    const char* data = PyArray_BYTES(view);
    return act(self, "read", Effect::ORDERED, {}, {{dtype, rows, width}}, 8 * MOVE * double(count),
               [=](const Call& call) {
                   for (size_t i = 0; i < count; i++) {
                       npy_intp rest = npy_intp(i), offset = 0;
                       for (int axis = axes; axis-- > 0; rest /= sizes[axis])
                           offset += rest % sizes[axis] * strides[axis];
                       std::memcpy(call.operands[0] + i * item, data + offset, item);
                   }
               });
}

// From the bytes of numbers that are like the example's, of a dtype that programs lack, to float64.
Values decode(BoundGraph& self, Value bytes, nb::handle example) {
    const size_t item = PyArray_ITEMSIZE(numpy(example));
    const Type raw = self.graph.type(bytes), type{Dtype::FLOAT64, raw.rows, raw.width / item};
    return act(self, "decode", Effect::NONE, {bytes}, {type}, 2 * MOVE * double(size_of(type)),
               [=, read = reader_for(numpy(example))](const Call& call) {
                   for (size_t i = 0; i < size_of(type); i++)
                       call.at<double>(1)[i] = read(call.operands[0] + i * item);
               });
}

}  // namespace

void init_effects(nb::class_<BoundGraph> graph) {
    using nb::arg;
    graph.def("zero_grad", zero_grad)
        .def("zero_store", zero_store)
        .def("clip_grad_norm", clip_grad_norm, arg("limit"), arg("optimizer"), any("flags"))
        .def("step", step, arg("optimizer"), any("flags"))
        .def("copy_from", copy_from)
        .def("track_moments", track_moments)
        .def("draw_keys", draw_keys)
        .def("draw", draw)
        .def("draw_below", draw_below)
        .def("update_normalizer", update_normalizer)
        .def("statistics", statistics)
        .def("sample", sample)
        .def("update_priorities", update_priorities)
        .def("read", read_view)
        .def("decode", decode);
}

}  // namespace rltools_py::python
