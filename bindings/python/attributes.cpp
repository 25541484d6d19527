#include "python/attributes.h"

#include "python/normalizer.h"
#include "python/optimizer.h"
#include "python/program.h"
#include "python/random.h"
#include "python/table.h"
#include "rl/collector.h"
#include "rl/mujoco.h"

namespace rltools_py::python {

ops::ArrayView array_view(nb::handle given) {
    if (!PyArray_Check(given.ptr())) throw nb::type_error("expected an array");
    PyArrayObject* array = numpy(given);
    const int axes = PyArray_NDIM(array);
    return {PyArray_BYTES(array), size_t(PyArray_ITEMSIZE(array)),
            ops::Integers(PyArray_DIMS(array), PyArray_DIMS(array) + axes),
            ops::Integers(PyArray_STRIDES(array), PyArray_STRIDES(array) + axes),
            reader_for(array)};
}

namespace {

template <class Bound>
Bound* as(nb::handle value) {
    return nb::isinstance<Bound>(value) ? nb::cast<Bound*>(value) : nullptr;
}

// What an op gets for an object. It is empty for one that only Python knows.
std::any target_of(BoundGraph& graph, nb::handle value) {
    const auto use_all = [&](const std::vector<Claim>& claims) {
        for (const Claim& claim : claims) graph.use(*claim.lock);
    };
    if (PyArray_Check(value.ptr())) return array_view(value);
    if (auto* program = as<Program>(value)) {
        use_all(program->graph().claims);
        return program->plan;
    }
    Lock* lock = as<Lock>(value);
    if (lock) graph.use(*lock);
    if (auto* physics = dynamic_cast<rl::Mujoco*>(lock)) return physics;
    if (auto* collector = dynamic_cast<rl::Collector*>(lock)) return collector;
    if (auto* environments = dynamic_cast<rl::NativeEnvironments*>(lock)) return environments;
    if (rl::Parameters* store = as<Store>(value)) return store;
    if (rl::Generator* generator = as<BoundGenerator>(value)) return generator;
    if (rl::Normalizer* normalizer = as<BoundNormalizer>(value)) return normalizer;
    if (auto* buffer = as<BoundTable>(value)) return &buffer->table;
    if (auto* optimizer = as<BoundOptimizer>(value)) {
        use_all(optimizer->claims);
        return optimizer->optimizer.get();
    }
    if (auto* copy = as<BoundParameterCopy>(value)) {
        use_all(copy->claims);
        return static_cast<rl::ParameterCopy*>(copy);
    }
    return {};
}

ops::Attribute to_attribute(BoundGraph& graph, nb::handle value) {
    PyObject* object = value.ptr();
    if (PyBool_Check(object)) return object == Py_True;
    if (value.type().is(nb::type<Dtype>())) return nb::cast<Dtype>(value);
    if (value.type().is(nb::type<Activation>())) return nb::cast<Activation>(value);
    if (PyLong_Check(object) || PyArray_IsScalar(object, Integer)) return nb::cast<int64_t>(value);
    if (PyFloat_Check(object)) return nb::cast<double>(value);
    if (PyUnicode_Check(object)) return nb::cast<std::string>(value);
    if (PyList_Check(object) || PyTuple_Check(object)) return nb::cast<ops::Integers>(value);
    graph.owners.push_back(nb::borrow(value));
    return ops::Reference{object, target_of(graph, value)};
}

}  // namespace

ops::Attributes to_attributes(BoundGraph& graph, const nb::dict& given) {
    ops::Attributes attributes;
    for (const auto [name, value] : given) {
        if (!value.is_none())
            attributes.emplace(nb::cast<std::string>(name), to_attribute(graph, value));
    }
    return attributes;
}

nb::dict to_dict(const ops::Attributes& attributes) {
    const auto to_object = [](const auto& value) -> nb::object {
        if constexpr (std::is_same_v<decltype(value), const ops::Reference&>) {
            return value.owner ? nb::borrow(static_cast<PyObject*>(value.owner)) : nb::none();
        } else {
            return nb::cast(value);
        }
    };
    nb::dict made;
    for (const auto& [name, attribute] : attributes)
        made[name.c_str()] = std::visit(to_object, attribute.value);
    return made;
}

}  // namespace rltools_py::python
