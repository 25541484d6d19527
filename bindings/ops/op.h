// What an operation is: a shape rule (its constructor), a kernel and a gradient rule.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/progress.h"
#include "ops/attributes.h"

namespace rltools_py::ops {

// Stand for numbers of rows that each call gives. No array is this long.
inline constexpr size_t ANY_ROWS = size_t(1) << 48, ANY_SEQUENCES = ANY_ROWS + 1;

struct Counts {
    size_t rows = 1, sequences = 1;
    // Whether many calls will follow on one preparation, which makes packing weights pay.
    bool repeated = false;

    size_t of(size_t count) const {
        return count == ANY_ROWS ? rows : count == ANY_SEQUENCES ? sequences : count;
    }
};

// Every value is a matrix. One of a single row is shared by all rows of the others.
struct Type {
    Dtype dtype;
    size_t rows, width;

    bool is_shared() const { return rows == 1; }
    bool is_scalar() const { return rows == 1 && width == 1; }
    size_t size() const { return rows * width; }
    size_t row_bytes() const { return width * item_bytes(dtype); }
    bool operator==(const Type& other) const {
        return dtype == other.dtype && rows == other.rows && width == other.width;
    }
    Type with_width(size_t other) const { return {dtype, rows, other}; }
    Type with_rows(size_t other) const { return {dtype, other, width}; }
};

using Value = int32_t;
inline constexpr Value NONE = -1;
using Values = std::vector<Value>;
using Types = std::vector<Type>;

// One run of a kernel.
struct KernelCall {
    size_t rows;
    char* const* operands;  // the inputs and then the outputs, each from the first of these rows
    void* scratch;
    const Counts& counts;
    Progress& progress;

    template <class T>
    T* at(size_t operand) const {
        return reinterpret_cast<T*>(operands[operand]);
    }
};

enum class Reach {
    ROW,  // each row of its outputs follows from that row of its inputs, so it runs on any tile
    SUM,  // it runs on any tile, and adds to one shared output
    ALL,  // it needs all its operands at once
};

enum class Effect {
    NONE,     // it runs only if a result needs it
    ORDERED,  // it always runs, in the order written among the others with effects
    WRITES,   // it also changes memory that ops read, so no op moves past it
};

// What is wrong with one row, where each row is an environment. `source_line` is its op's.
struct RowError : std::runtime_error {
    RowError(const std::string& problem, size_t row, std::string source_line)
        : std::runtime_error(problem), row(row), source_line(std::move(source_line)) {}

    std::string located() const {
        return "Environment " + std::to_string(row) + " failed: " + what() +
               (source_line.empty() ? "" : " ") + source_line;
    }

    size_t row;
    std::string source_line;
};

struct Backward;

class Op {
public:
    virtual ~Op() = default;
    virtual void run(const KernelCall& call) const = 0;
    virtual size_t scratch_bytes(size_t /* rows */, const Counts&) const { return 0; }
    // Unless the op is constant, a gradient that reaches it calls this. Without a rule, it throws.
    virtual void gradient(Backward& backward) const;
    // How many of the pool's threads, from the first on, may run it at once on different rows.
    virtual size_t most_threads() const { return SIZE_MAX; }
    // The same op with only the outputs that are marked, or null if it always gives all.
    virtual std::shared_ptr<const Op> with_only(const std::vector<bool>&) const { return nullptr; }

    Types outputs;
    size_t rows = 1;  // that it runs over
    double work = 0;  // for each of them
    Reach reach = Reach::ROW;
    Effect effect = Effect::NONE;
    bool is_product = false;   // of matrices, which is faster on a tile of many rows
    bool is_constant = false;  // its outputs have no gradient, by definition
    // Whether its effect only orders it among the others, so that it need not run unless it is
    // read.
    bool is_droppable = false;
    // Whether its gradient rule takes a d_output that is yet to be broadcast to the output's size.
    bool broadcasts_gradient = false;
    bool touches_few = false;    // of the numbers of its first input, however wide that is
    bool can_overwrite = false;  // its one output may be the memory of its first input
};

struct Node {
    std::string name;
    std::shared_ptr<const Op> op;
    Values inputs, outputs;
    Attributes attributes;
    std::string source_line;
    std::string gradient_of = {};  // the op whose gradient rule emitted it
};

// Where ops are emitted to.
class Builder {
public:
    virtual Type type(Value value) const = 0;
    // Null for a value that no op made.
    virtual const Node* producer(Value value) const = 0;
    virtual Values add(const std::string& name, std::shared_ptr<const Op> op, const Values& inputs,
                       const Attributes& attributes = {}) = 0;
    virtual Value constant(Dtype dtype, double number) = 0;
    // Emits a registered op. The same op on the same inputs is emitted once, unless it has effects.
    virtual Values apply(const std::string& name, const Values& inputs,
                         const Attributes& attributes = {}) = 0;

    // Whether the value is a constant scalar that equals the number.
    virtual bool is_number(Value value, double number) const = 0;

    // Repeats a value of width 1, or of one row, until it has the size of `to`.
    Value broadcast(Value value, const Type& to);

    std::string source_line;  // of the user's code that is emitting, for errors; may be empty
    std::string gradient_of;  // the op whose gradient rule is emitting, if any

protected:
    ~Builder() = default;
};

// A request for an op, as its registered function gets it.
struct Request {
    Builder& builder;
    std::string name;
    Values inputs;
    Attributes attributes;

    Type type(size_t input) const { return builder.type(inputs.at(input)); }
    bool has(const char* attribute) const { return attributes.count(attribute); }
    size_t size(const char* attribute) const { return size_t(get<int64_t>(attribute)); }

    template <class T>
    const T& get(const char* attribute) const {
        const auto found = attributes.find(attribute);
        const T* value = found == attributes.end() ? nullptr : std::get_if<T>(&found->second.value);
        if (!value) refuse_attribute(attribute);
        return *value;
    }

    // What an attribute refers to.
    template <class T>
    T target(const char* attribute) const {
        const T* found = std::any_cast<T>(&get<Reference>(attribute).target);
        if (!found) refuse_attribute(attribute);
        return *found;
    }

    [[noreturn]] void refuse_attribute(const char* attribute) const;

    void require(bool condition, const char* what) const {
        if (!condition) throw std::invalid_argument("The op " + name + " needs " + what + ".");
    }
    // Emits the op that answers it.
    Values add(std::shared_ptr<const Op> op) const {
        return builder.add(name, std::move(op), inputs, attributes);
    }
    // That the input has this type.
    void expect(size_t input, const Type& expected) const;
};

using Emit = Values (*)(const Request&);

// An op's file defines one of these for each name.
struct Registration {
    Registration(const char* name, Emit emit);
};
Emit find(const std::string& name);

// Emits Kind<T>(request), where T is the number type of the first input.
// Static, or GCC would link together the uses for two files' private kinds of one name.
template <template <class> class Kind>
static Values emit(const Request& request) {
    request.require(is_float(request.type(0).dtype), "floats");
    return with_float(request.type(0).dtype, [&](auto zero) {
        const auto op = std::make_shared<Kind<decltype(zero)>>(request);
        return request.add(op);
    });
}

// The same for an op that only moves items, and so takes any dtype.
template <template <class> class Kind>
static Values emit_on_items(const Request& request) {
    return with_item_size(request.type(0).dtype, [&](auto zero) {
        const auto op = std::make_shared<Kind<decltype(zero)>>(request);
        return request.add(op);
    });
}

}  // namespace rltools_py::ops
