// The interfaces of rl/object.h for a holder: a class that owns one of rl-tools' objects.
#pragma once

#include "rl_tools/device.h"

#include <cstdio>
#include <exception>
#include <memory>
#include <string_view>
#include <vector>

#include "core/instantiation.h"
#include "core/memory.h"
#include "rl/object.h"

namespace rltools_py::components::objects {

using rl::ObjectCall;
using rl::ObjectFunction;

struct Interrupted {};

// Turns whatever the function throws into the call's outcome.
template <class Function>
void guarded(ObjectCall& call, Function function) noexcept {
    using Outcome = ObjectCall::Outcome;
    const auto fail = [&](Outcome outcome, const char* message) {
        call.outcome = outcome;
        std::snprintf(call.message, sizeof(call.message), "%s", message);
    };
    try {
        function();
        call.outcome = Outcome::DONE;
    } catch (const Interrupted&) {
        call.outcome = Outcome::INTERRUPTED;
    } catch (const std::bad_alloc&) {
        call.outcome = Outcome::OUT_OF_MEMORY;
    } catch (const Failure& failure) {
        fail(Outcome::REFUSED, failure.message);
    } catch (const std::exception& error) {
        fail(Outcome::THREW, error.what());
    } catch (...) {
        fail(Outcome::THREW, "it threw a C++ exception");
    }
}

// What rl-tools' `malloc` takes from an Allocator is zeroed, and is freed with it. The usual
// device would leave it undefined, leak it after a failure, and print large sizes to stderr.
struct Allocations {
    struct Block {
        std::shared_ptr<void> owner;
        void* data;
        size_t bytes;
    };
    std::vector<Block> blocks;

    template <class T>
    T* allocate(size_t count) {
        if constexpr (std::is_arithmetic_v<T>) {
            const auto numbers = std::make_shared<Buffer<T>>(count);
            blocks.push_back({numbers, numbers->data(), count * sizeof(T)});
        } else {
            const auto items = std::make_shared<std::vector<T>>(count);
            blocks.push_back({items, items->data(), count * sizeof(T)});
        }
        return static_cast<T*>(blocks.back().data);
    }
};
using Allocator = Device<Allocations>;

template <class T, class TI, TI BYTES, bool CONST>
void malloc(Allocator& allocator, rlt::matrix::MatrixDynamic<T, TI, BYTES, CONST>& matrix) {
    matrix._data = allocator.allocate<T>(BYTES / sizeof(T));
}

template <class T, class TI, TI SIZE, bool CONST>
void malloc(Allocator& allocator, rlt::tensor::TensorDynamic<T, TI, SIZE, CONST>& tensor) {
    tensor._data = allocator.allocate<T>(SIZE);
}

// Reports a holder's arrays.
class Fields {
public:
    explicit Fields(const rl::FieldSink& sink) : sink_(sink) {}

    template <class Spec>
    void add(const char* name, rlt::Matrix<Spec>& matrix) const {
        send({name,
              format<typename Spec::T>(),
              matrix._data,
              2,
              {Spec::ROWS, Spec::COLS},
              {Spec::ROW_PITCH, Spec::COL_PITCH}});
    }

    template <class Spec>
    void add(const char* name, rlt::Tensor<Spec>& tensor) const {
        add_tensor(name, tensor, std::make_index_sequence<rlt::length(typename Spec::SHAPE{})>{});
    }

    template <class T>
    void add_numbers(const char* name, T* numbers, size_t count = 1) const {
        send({name, format<T>(), numbers, 1, {count}, {1}});
    }

    // As bytes, with a row for each. Items that cannot be copied so are left out.
    template <class Item>
    void add_items(const char* name, Item* items, size_t count = 1) const {
        constexpr size_t WIDTH = std::is_empty_v<Item> ? 0 : sizeof(Item);
        if constexpr (std::is_trivially_copyable_v<Item>)
            send({name, 'B', items, 2, {count, WIDTH}, {WIDTH, 1}});
    }

    // Only the address, for `templates.call`.
    void add_object(const char* name, void* object) const {
        send({name, 'B', object, 1, {1}, {1}});
    }

private:
    template <class T>
    static constexpr char format() {
        static_assert(std::is_floating_point_v<T> || std::is_same_v<T, Index> || sizeof(T) == 1);
        return std::is_same_v<T, float>    ? 'f'
               : std::is_same_v<T, double> ? 'd'
               : sizeof(T) == 1            ? 'B'
                                           : 'Q';
    }

    template <class Spec, size_t... AXIS>
    void add_tensor(const char* name, rlt::Tensor<Spec>& tensor,
                    std::index_sequence<AXIS...>) const {
        send({name,
              format<typename Spec::T>(),
              tensor._data,
              sizeof...(AXIS),
              {rlt::get<AXIS>(typename Spec::SHAPE{})...},
              {rlt::get<AXIS>(typename Spec::STRIDE{})...}});
    }

    void send(const rl::ObjectField& field) const { sink_.take(sink_.context, field); }

    const rl::FieldSink& sink_;
};

// A call's argument, as a matrix or a tensor.
template <class T, Index ROWS, Index COLUMNS>
auto matrix_at(const ObjectCall& call, size_t index) {
    return rlt::Matrix<rlt::matrix::Specification<T, Index, ROWS, COLUMNS>>{
        {static_cast<T*>(call.arguments[index])}};
}

template <class Shape, class T>
auto tensor_on(T* numbers) {
    return rlt::Tensor<rlt::tensor::Specification<T, Index, Shape>>{{numbers}};
}

template <class Holder, void (Holder::*METHOD)(ObjectCall&)>
class Method final : public ObjectFunction {
public:
    using Interface = ObjectFunction;

    void run(ObjectCall& call) const noexcept override {
        guarded(call, [&] { (static_cast<Holder*>(call.arguments[0])->*METHOD)(call); });
    }
};

template <class Holder, void (Holder::*METHOD)(ObjectCall&)>
const ObjectFunction* bound() {
    return static_cast<const ObjectFunction*>(instance<Method<Holder, METHOD>>());
}

// A holder is made from a seed, and has `describe(fields)` and a static `method(name)`.
template <class Holder>
class Object final : public rl::ObjectType {
public:
    using Interface = rl::ObjectType;

    void* create(uint64_t seed, ObjectCall& call) const noexcept override {
        Holder* holder = nullptr;
        guarded(call, [&] { holder = new Holder(seed); });
        return holder;
    }

    void destroy(void* object) const noexcept override { delete static_cast<Holder*>(object); }

    void describe(void* object, const rl::FieldSink& sink) const noexcept override {
        static_cast<Holder*>(object)->describe(Fields(sink));
    }

    const ObjectFunction* method(const char* name) const noexcept override {
        return Holder::method(name);
    }
};

}  // namespace rltools_py::components::objects
