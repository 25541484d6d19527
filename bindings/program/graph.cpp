#include "program/graph.h"

#include <algorithm>

#include "core/arrays.h"

namespace rltools_py::program {

Value Graph::input(const Type& type) {
    return memory(type, nullptr);
}

Value Graph::memory(const Type& type, void* address) {
    if (!type.rows || !type.width) throw std::invalid_argument("A program has no empty arrays.");
    values_.push_back({type, -1, static_cast<char*>(address)});
    return Value(values_.size() - 1);
}

Value Graph::constant(const Type& type, const void* numbers) {
    const auto copy = std::make_shared<Buffer<char>>(checked_product(type.rows, type.row_bytes()));
    std::memcpy(copy->data(), numbers, copy->size());
    constants_.push_back(copy);
    return memory(type, copy->data());
}

static uint64_t bits_of(double number) {
    uint64_t bits;
    std::memcpy(&bits, &number, sizeof(bits));
    return bits;
}

bool Graph::is_number(Value value, double number) const {
    const auto found = numbers_.find({type(value).dtype, bits_of(number)});
    return found != numbers_.end() && found->second == value;
}

Value Graph::constant(Dtype dtype, double number) {
    const auto [place, is_new] = numbers_.try_emplace({dtype, bits_of(number)}, NONE);
    if (is_new) {
        with_float(dtype, [&, &value = place->second](auto zero) {
            const auto rounded = decltype(zero)(number);
            value = constant({dtype, 1, 1}, &rounded);
        });
    }
    return place->second;
}

Values Graph::add(const std::string& name, std::shared_ptr<const ops::Op> op, const Values& inputs,
                  const ops::Attributes& attributes) {
    Values outputs;
    for (const Type& type : op->outputs) {
        outputs.push_back(input(type));
        values_.back().node = ptrdiff_t(nodes_.size());
    }
    nodes_.push_back({name, std::move(op), inputs, outputs, attributes, source_line, gradient_of});
    return outputs;
}

Values Graph::apply(const std::string& name, const Values& inputs,
                    const ops::Attributes& attributes) {
    auto key = std::tuple(name, inputs, attributes);
    if (const auto found = emitted_.find(key); found != emitted_.end()) return found->second;
    const size_t before = nodes_.size();
    const Values outputs = ops::find(name)({*this, name, inputs, attributes});
    const auto has_effect = [](const Node& node) { return node.op->effect != ops::Effect::NONE; };
    if (std::none_of(nodes_.begin() + before, nodes_.end(), has_effect))
        emitted_.emplace(std::move(key), outputs);
    return outputs;
}

Values Graph::include(const Graph& other, const Values& inputs, const Values& given,
                      const Values& outputs) {
    Values here(other.value_count(), NONE);
    for (size_t i = 0; i < inputs.size(); i++) here.at(inputs[i]) = given.at(i);
    const auto found = [&](Values values) {
        for (Value& value : values) {
            if (here.at(value) == NONE)
                here[value] = memory(other.type(value), other.address(value));
            value = here[value];
        }
        return values;
    };
    for (const Node& node : other.nodes_) {
        const Values made = add(node.name, node.op, found(node.inputs), node.attributes);
        for (size_t i = 0; i < made.size(); i++) here[node.outputs[i]] = made[i];
    }
    return found(outputs);
}

const Node* Graph::producer(Value value) const {
    const ptrdiff_t node = values_.at(value).node;
    return node < 0 ? nullptr : &nodes_[node];
}

Accumulate::Accumulate(const ops::Request& request) : type(request.type(0)) {
    const auto into = request.target<ops::ArrayView>("into");
    request.require(type.is_shared() && into.size() * into.item_bytes == type.row_bytes(),
                    "a shared value, and an array of its size");
    address = into.data;
    work = MOVE * type.width;
    effect = ops::Effect::ORDERED;
}

void Accumulate::run(const ops::KernelCall& call) const {
    add_to(type.dtype, address, call.operands[0], type.width);
}

static const ops::Registration ACCUMULATE{
    "accumulate",
    [](const ops::Request& request) { return request.add(std::make_shared<Accumulate>(request)); }};

void add_to(Dtype dtype, char* target, const char* source, size_t count) {
    with_float(dtype, [&](auto zero) {
        using T = decltype(zero);
        Arrays<T>::add(reinterpret_cast<T*>(target), reinterpret_cast<const T*>(source), count);
    });
}

}  // namespace rltools_py::program
