// Whole instances of rl-tools' templates, and calls of functions on them.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/instantiations.h"
#include "python/replay_reader.h"
#include "python/threads.h"
#include "rl/object.h"

namespace rltools_py::python {
namespace {

using rl::ObjectCall;

// `interruption` is what stopped it, if anything did.
void check_outcome(const char* name, const ObjectCall& call,
                   std::exception_ptr interruption = nullptr) {
    using Outcome = ObjectCall::Outcome;
    if (call.outcome == Outcome::DONE) return;
    if (call.outcome == Outcome::OUT_OF_MEMORY) throw std::bad_alloc();
    if (interruption) std::rethrow_exception(interruption);
    PyErr_Format(call.outcome == Outcome::REFUSED ? PyExc_ValueError : PyExc_RuntimeError, "%s: %s",
                 name, call.message);
    throw nb::python_error();
}

class TemplateObject : public Lock {
public:
    TemplateObject(const char* name, const Instantiation& type, uint64_t seed)
        : type_(type.as<rl::ObjectType>()) {
        ObjectCall call{};
        holder_ = type_.create(seed, call);
        check_outcome(name, call);
    }
    TemplateObject(const TemplateObject&) = delete;
    ~TemplateObject() override { type_.destroy(holder_); }

    void* holder() const { return holder_; }

    Instantiation method(const char* name) const {
        const rl::ObjectFunction* function = type_.method(name);
        if (!function) throw nb::key_error(name);
        return {function};
    }

    // For each: its name, format, address, shape, and strides in items.
    Any fields() const {
        std::vector<rl::ObjectField> found;
        size_t count = 0;
        type_.describe(holder_, {[](void* to, const rl::ObjectField&) noexcept {
                                     ++*static_cast<size_t*>(to);
                                 },
                                 &count});
        found.reserve(count);
        const auto keep = [](void* to, const rl::ObjectField& field) noexcept {
            static_cast<decltype(found)*>(to)->push_back(field);
        };
        type_.describe(holder_, {keep, &found});
        nb::list fields;
        for (const rl::ObjectField& field : found) {
            const auto sizes = [&](const size_t* first) {
                return std::vector(first, first + field.axes);
            };
            fields.append(nb::make_tuple(field.name, field.format, uintptr_t(field.data),
                                         sizes(field.shape), sizes(field.strides)));
        }
        return nb::object(fields);
    }

private:
    const rl::ObjectType& type_;
    void* holder_;
};

// An argument is a TemplateObject or a contiguous array. The caller holds the locks.
void call_template(const char* name, const Instantiation& function, const nb::list& arguments,
                   double work) {
    std::vector<void*> addresses;
    for (nb::handle each : arguments)
        addresses.push_back(PyArray_Check(each.ptr()) ? PyArray_DATA(numpy(each))
                                                      : nb::cast<TemplateObject&>(each).holder());
    struct Watch {
        Progress* progress;
        std::exception_ptr interruption;
    } watch{};
    const auto advance = [](void* context, double done) noexcept {
        Watch& watch = *static_cast<Watch*>(context);
        try {
            watch.progress->advance(done);
        } catch (...) {
            watch.interruption = std::current_exception();
        }
        return !watch.interruption;
    };
    ObjectCall call{addresses.data(), advance, &watch, {}, {}};
    {
        LongCall long_call(work);
        watch.progress = &long_call;
        function.as<rl::ObjectFunction>().run(call);
    }
    check_outcome(name, call, watch.interruption);
}

// A replay buffer's `add`, with no Python in between.
class TemplateAdder {
public:
    TemplateAdder(TemplateObject& buffer, Dtype dtype, size_t observed, size_t acted,
                  nb::handle data)
        : buffer_(buffer),
          add_(buffer.method("add").as<rl::ObjectFunction>()),
          dtype_(dtype),
          observed_(observed),
          acted_(acted),
          data_(PyArray_BYTES(numpy(data))),
          data_bytes_(PyArray_NBYTES(numpy(data))) {}

    void add(nb::handle observation, nb::handle action, nb::handle reward,
             nb::handle next_observation, nb::handle terminated, nb::handle truncated) {
        constexpr const char* NAME = "templates.ReplayBuffer.add";
        with_float(dtype_, [&](auto zero) {
            const Shape one_step;
            ReplayReader<decltype(zero)> reader(NAME, one_step, data_, data_bytes_, false);
            const uint64_t count = 1;
            const void* const arguments[] = {
                buffer_.holder(),
                &count,
                reader.numbers("observation", observation, observed_),
                reader.numbers("action", action, acted_),
                reader.numbers("reward", reward, 0),
                reader.numbers("next_observation", next_observation, observed_),
                reader.flags_as_numbers("terminated", terminated),
                reader.flags_as_numbers("truncated", truncated)};
            const Guard guard(NAME, buffer_);
            ObjectCall call;
            call.arguments = const_cast<void* const*>(arguments);
            add_.run(call);
            check_outcome(NAME, call);
        });
    }

private:
    TemplateObject& buffer_;
    const rl::ObjectFunction& add_;
    Dtype dtype_;
    size_t observed_, acted_;
    const char* data_;
    size_t data_bytes_;
};

}  // namespace

void init_objects(nb::module_ module) {
    nb::class_<TemplateObject, Lock>(module, "TemplateObject")
        .def(nb::init<const char*, const Instantiation&, uint64_t>())
        .def("method", &TemplateObject::method)
        .def("fields", &TemplateObject::fields);
    module.def("call_template", call_template);
    nb::class_<TemplateAdder>(module, "TemplateAdder")
        .def(nb::init<TemplateObject&, Dtype, size_t, size_t, nb::handle>(), nb::keep_alive<1, 2>())
        .def("add", &TemplateAdder::add, any("observation"), any("action"), any("reward"),
             any("next_observation"), any("terminated"), any("truncated"));
}

}  // namespace rltools_py::python
