#include "ops/op.h"

#include <map>

#include "ops/view.h"

namespace rltools_py::ops {
namespace {

std::map<std::string, Emit>& registry() {
    static std::map<std::string, Emit> all;
    return all;
}

}  // namespace

Registration::Registration(const char* name, Emit emit) {
    registry()[name] = emit;
}

Emit find(const std::string& name) {
    const auto found = registry().find(name);
    if (found == registry().end()) throw std::invalid_argument("There is no op " + name + ".");
    return found->second;
}

void Op::gradient(Backward& backward) const {
    if (!backward.node.gradient_of.empty()) {
        throw std::invalid_argument("a second gradient cannot go through the op " +
                                    backward.node.gradient_of);
    }
    throw std::invalid_argument("the gradient reaches the op " + backward.node.name +
                                ", which has no gradient rule. Cut it off with rlt.stop_gradient");
}

void Request::refuse_attribute(const char* attribute) const {
    throw std::invalid_argument("The op " + name + " needs the attribute " + attribute +
                                ", of the right type.");
}

void Request::expect(size_t input, const Type& expected) const {
    require(type(input) == expected, "inputs that fit each other");
}

Value Builder::broadcast(Value value, const Type& to) {
    if (type(value).width != to.width)
        value = apply("view", {value}, view_of(0, {to.width}, {0}))[0];
    if (type(value).rows != to.rows) value = apply("repeat_rows", {value}, {{"rows", to.rows}})[0];
    return value;
}

Term Term::apply(const char* name, const std::vector<TermOrNumber>& others,
                 const Attributes& attributes) const {
    Values inputs{value};
    for (const TermOrNumber& other : others) {
        inputs.push_back(other.value == NONE ? builder->constant(type().dtype, other.number)
                                             : other.value);
    }
    return {builder, builder->apply(name, inputs, attributes)[0]};
}

}  // namespace rltools_py::ops
