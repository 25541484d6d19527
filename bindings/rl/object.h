// One whole instance of an rl-tools template, and the functions on it. A library that is compiled
// later may have another standard library, so neither its types nor exceptions pass through here.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rltools_py::rl {

// An array in an object.
struct ObjectField {
    static constexpr size_t MOST_AXES = 4;

    const char* name;
    char format;  // of its items, as in Python's module `struct`
    void* data;
    size_t axes, shape[MOST_AXES], strides[MOST_AXES];  // the strides count items
};

struct FieldSink {
    void (*take)(void* context, const ObjectField& field) noexcept;
    void* context;
};

struct ObjectCall {
    enum class Outcome { DONE, REFUSED, THREW, OUT_OF_MEMORY, INTERRUPTED };

    void* const* arguments;  // a method's first is its object
    // A long function says how much work it has done, and stops if this returns false.
    bool (*advance)(void* context, double work) noexcept;
    void* context;
    Outcome outcome;
    char message[256];  // if it was refused, or threw
};

class ObjectFunction {
public:
    virtual void run(ObjectCall& call) const noexcept = 0;

protected:
    ~ObjectFunction() = default;
};

class ObjectType {
public:
    // Null if that fails.
    virtual void* create(uint64_t seed, ObjectCall& call) const noexcept = 0;
    virtual void destroy(void* object) const noexcept = 0;
    virtual void describe(void* object, const FieldSink& sink) const noexcept = 0;
    // Null if it has none of that name.
    virtual const ObjectFunction* method(const char* name) const noexcept = 0;

protected:
    ~ObjectType() = default;
};

}  // namespace rltools_py::rl
