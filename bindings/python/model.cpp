#include "program/model.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/arrays.h"
#include "python/program.h"
#include "python/scalars.h"
#include "python/store.h"

namespace rltools_py::python {
namespace {

using program::Model;

// The arguments of a pass.
struct ModelArguments {
    Converted x;
    Flags reset;
    Shape leading;
    nb::object state;  // a copy, which the pass advances
    Model::Rows rows;

    // A recurrent model takes [steps, batch, width], or one `step` of it.
    ModelArguments(const char* call, const Model& model, bool step, nb::handle given,
                   nb::handle start, nb::handle resets)
        : x({call, "x"}, given, numpy_type(model.input().dtype)),
          leading(x.leading(model.input().width)) {
        rows.counts.rows = leading.size();
        if (!model.state_width() && !step) {
            if (start.is_none() && resets.is_none()) return;
            Name{call, "state or reset"}.fail(
                "was given, expected None: the model is not recurrent.");
        }
        if (!step && leading.ndim() != 2) {
            Name{call, "x"}.fail("has shape " + x.shape.text() + ", expected (steps, batch, " +
                                 std::to_string(model.input().width) +
                                 "), since the model is recurrent. For one step, call step.");
        }
        const Shape batch = step ? leading : Shape{leading[1]};
        const int type = numpy_type(model.output().dtype);
        const AnyOutput copy(type, batch.with(model.state_width()));
        if (start.is_none()) {
            std::memset(copy.bytes(), 0, copy.byte_count());
        } else {
            const Converted values({call, "state"}, start, type);
            values.expect(copy.shape);
            std::memcpy(copy.bytes(), values.bytes(), copy.byte_count());
        }
        if (!resets.is_none()) {
            reset = Flags({call, "reset"}, resets);
            reset.expect_rows(leading);
        }
        state = copy.object();
        rows.counts.sequences = batch.size();
        rows.state = copy.bytes();
    }

    // Called last, since `keep_off` may have moved the inputs.
    const Model::Rows& with(const AnyOutput& outputs) {
        rows.inputs = x.bytes();
        rows.reset = reset.data();
        rows.outputs = outputs.bytes();
        return rows;
    }
};

class BoundModel {
public:
    BoundModel(nb::pointer_and_handle<Program> inference, program::Value floats,
               std::vector<Model::Parameter> parameters)
        : inference_(nb::borrow(inference.h)),
          claims_(inference.p->graph().claims),
          model_(inference.p->plan, floats, std::move(parameters)),
          type_(numpy_type(model_.output().dtype)) {
        for (const Claim& claim : claims_) {
            if (const auto* store = dynamic_cast<const Store*>(claim.lock))
                stores_.push_back(store);
        }
    }

    Any evaluate(const char* call, nb::handle x, nb::handle out, nb::handle state,
                 nb::handle reset) {
        ModelArguments given(call, model_, false, x, state, reset);
        const AnyOutput output({call, "out"}, out, type_,
                               given.leading.with(model_.output().width));
        if (!out.is_none()) output.keep_off(given.x, given.reset);
        infer(call, given.with(output));
        return output.object();
    }

    Any step(const char* call, nb::handle x, nb::handle state, nb::handle reset) {
        ModelArguments given(call, model_, true, x, state, reset);
        const AnyOutput output(type_, given.leading.with(model_.output().width));
        infer(call, given.with(output));
        return nb::make_tuple(output.object(), given.state);
    }

    Any forward(const char* call, nb::handle x, nb::handle state, nb::handle reset) {
        ModelArguments given(call, model_, false, x, state, reset);
        const AnyOutput output(type_, given.leading.with(model_.output().width));
        const Claimed claimed(call, claims_);
        try {
            LongCall long_call(model_.work(given.rows.counts.rows));
            model_.forward(given.with(output), long_call);
        } catch (const std::invalid_argument&) {  // a layer refused the batch, midway
            has_pass_ = false;
            throw;
        }
        has_pass_ = true;
        leading_ = given.leading;
        version_ = version();
        forwards++;
        return output.object();
    }

    Any backward(const char* call, nb::handle d_output, const std::optional<nb::bytes>& skip,
                 nb::handle input_gradient) {
        const Name name{call, "d_output"};
        const Converted gradient(name, d_output, type_);
        const bool wants_input = to_flag({call, "input_gradient"}, input_gradient);
        const auto skipped =
            skip ? std::string_view(skip->c_str(), skip->size()) : std::string_view();
        if (skip && skipped.size() != model_.layer_count())
            Name{call, "skip"}.fail("does not fit.");
        const Claimed claimed(call, claims_);
        if (!has_pass_) name.fail("has no pass to go back through: call forward first.");
        if (version_ != version()) {
            throw std::invalid_argument(
                std::string(call) +
                ": the weights have changed since the last forward, by a step, a copy "
                "or a load. Call forward again.");
        }
        gradient.expect_rows(leading_.with(model_.output().width), " It follows the last forward.");
        const nb::object d_input =
            wants_input ? new_array(type_, leading_.with(model_.input().width)) : nb::none();
        char* d_inputs = wants_input ? PyArray_BYTES(numpy(d_input)) : nullptr;
        {
            LongCall long_call(2 * model_.work(leading_.size()));
            model_.backward(gradient.bytes(), skipped, d_inputs, long_call);
        }
        backwards++;
        return d_input;
    }

    uint64_t forwards = 0, backwards = 0;

private:
    void infer(const char* call, const Model::Rows& rows) {
        const Claimed claimed(call, claims_);
        LongCall long_call(model_.work(rows.counts.rows));
        model_.evaluate(rows, long_call);
    }

    uint64_t version() const {
        uint64_t sum = 0;
        for (const Store* store : stores_) sum += store->version;
        return sum;
    }

    nb::object inference_;
    const std::vector<Claim> claims_;
    std::vector<const Store*> stores_;
    Model model_;
    int type_;
    // Those of the last forward.
    bool has_pass_ = false;
    Shape leading_;
    uint64_t version_ = 0;
};

// Each is a target and its offset, a source and its offset, and a size.
using Moves = std::vector<std::tuple<Store*, size_t, Store*, size_t, size_t>>;

void make_copy(BoundParameterCopy* self, const Moves& moves) {
    BoundParameterCopy made;
    for (const auto& [target, own, source, others, size] : moves) {
        if (!target->can_blend(*source, {own, others, size})) throw std::out_of_range("a range");
        made.moves.push_back({target, source, {own, others, size}});
        made.work += MOVE * double(size);
        for (Lock* lock : {target, source}) {
            const auto is_it = [&](const Claim& claim) { return claim.lock == lock; };
            if (std::none_of(made.claims.begin(), made.claims.end(), is_it))
                made.claims.push_back({lock});
        }
    }
    new (self) BoundParameterCopy(std::move(made));
}

void blend(const BoundParameterCopy& self, const char* call, nb::handle tau) {
    const double share = to_real({call, "tau"}, tau, 0, 1);
    const Claimed claimed(call, self.claims);
    const LongCall long_call(self.work);
    self.blend(share);
}

}  // namespace

void init_model(nb::module_ module) {
    using Owned = nb::pointer_and_handle<Store>;
    nb::class_<Store, Lock>(module, "Store")
        .def(nb::init<Dtype, size_t, size_t>(), nb::arg("dtype"), nb::arg("parameters"),
             nb::arg("constants") = 0)
        .def_prop_ro("values",
                     [](Owned self) -> Any {
                         return view(self.h, numpy_type(self.p->dtype), self.p->values.data(),
                                     {self.p->count + self.p->constants});
                     })
        .def_prop_ro("gradients",
                     [](Owned self) -> Any {
                         return view(self.h, numpy_type(self.p->dtype), self.p->gradients.data(),
                                     {self.p->count});
                     })
        .def("mark_changed", [](Store& self) { self.version++; })
        .def("zero_grad", [](Store& self, const char* call) {
            const Guard guard(call, self);
            self.zero_grad();
        });

    nb::class_<BoundParameterCopy>(module, "ParameterCopy")
        .def("__init__", make_copy)
        .def_prop_ro(
            "moves",
            [](const BoundParameterCopy& self) {
                Moves listed;
                for (const auto& [target, source, range] : self.moves)
                    listed.emplace_back(static_cast<Store*>(target), range.own,
                                        static_cast<Store*>(source), range.others, range.size);
                return listed;
            },
            nb::rv_policy::reference)
        .def("blend", blend, nb::arg("call"), any("tau"));

    using program::Value;
    using Self = BoundModel;
    nb::class_<Self>(module, "Model")
        .def(
            "__init__",
            [](Self* self, nb::pointer_and_handle<Program> inference, Value floats,
               const std::vector<std::tuple<Value, size_t, nb::handle>>& listed) {
                std::vector<Model::Parameter> parameters;
                for (const auto& [value, layer, gradient] : listed) {
                    const program::Type type = inference.p->plan->graph.type(value);
                    parameters.push_back(
                        {value, layer, memory_of(gradient, numpy_type(type.dtype), type.width)});
                }
                new (self) Self(inference, floats, parameters);
            },
            nb::arg("inference"), nb::arg("floats"), nb::arg("parameters"))
        .def_ro("forwards", &Self::forwards)
        .def_ro("backwards", &Self::backwards)
        .def("evaluate", &Self::evaluate, nb::arg("call"), any("x"), any("out"), any("state"),
             any("reset"))
        .def("step", &Self::step, nb::arg("call"), any("x"), any("state"), any("reset"))
        .def("forward", &Self::forward, nb::arg("call"), any("x"), any("state"), any("reset"))
        .def("backward", &Self::backward, nb::arg("call"), any("d_output"), any("skip"),
             any("input_gradient"));
}

}  // namespace rltools_py::python
