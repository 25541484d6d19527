// An op's settings, by name. They are fixed when the op is emitted.
#pragma once

#include <any>
#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "core/activation.h"
#include "core/dtype.h"

namespace rltools_py::ops {

using Integers = std::vector<int64_t>;

// Something outside the program that an op works on, such as an optimizer.
struct Reference {
    void* owner;      // what keeps the target alive, and identifies it
    std::any target;  // a pointer to a component, or an ArrayView

    bool operator<(const Reference& other) const { return owner < other.owner; }
};

// An array outside the program. Its strides are in bytes.
struct ArrayView {
    char* data;
    size_t item_bytes;
    Integers shape, strides;
    double (*read)(const char* item) = nullptr;

    size_t size() const {
        size_t count = 1;
        for (int64_t each : shape) count *= size_t(each);
        return count;
    }
};

struct Attribute {
    std::variant<bool, int64_t, double, Dtype, Activation, std::string, Integers, Reference> value;

    Attribute(bool flag) : value(flag) {}
    Attribute(int number) : value(int64_t(number)) {}
    Attribute(size_t number) : value(int64_t(number)) {}
    Attribute(int64_t number) : value(number) {}
    Attribute(double number) : value(number) {}
    Attribute(Dtype dtype) : value(dtype) {}
    Attribute(Activation activation) : value(activation) {}
    Attribute(std::string text) : value(std::move(text)) {}
    Attribute(Integers numbers) : value(std::move(numbers)) {}
    Attribute(Reference reference) : value(std::move(reference)) {}

    bool operator<(const Attribute& other) const { return value < other.value; }
};

using Attributes = std::map<std::string, Attribute>;

}  // namespace rltools_py::ops
