// A model's input. A parallel model takes a tensor for each branch, and so a copy of its columns.
#pragma once

#include "rl_tools/layers.h"

#include <array>

#include "rl_tools/objects/object.h"

namespace rltools_py::components::objects {

template <Index FIRST_COLUMN, Index COLUMN_COUNT>
struct Columns {
    static constexpr Index FIRST = FIRST_COLUMN, COUNT = COLUMN_COUNT;
};

// For inputs of that `Shape`. It has the Columns of each branch, or none for a chain.
template <class T, class Shape, class... Branches>
class Inputs {
    static constexpr Index LAST_AXIS = rlt::length(Shape{}) - 1,
                           WIDTH = rlt::get<LAST_AXIS>(Shape{});
    static constexpr Index ROWS = rlt::product(Shape{}) / WIDTH;

public:
    auto from(T* numbers) {
        if constexpr (sizeof...(Branches) == 0) {
            return tensor_on<Shape>(numbers);
        } else {
            return split(numbers, std::index_sequence_for<Branches...>{});
        }
    }

private:
    template <size_t... BRANCH>
    auto split(const T* numbers, std::index_sequence<BRANCH...>) {
        return rlt::nn_models::parallel::pack_inputs(copied<Branches>(numbers, copies_[BRANCH])...);
    }

    template <class Branch>
    static auto copied(const T* numbers, Buffer<T>& copy) {
        copy.reserve(ROWS * Branch::COUNT);
        for (Index row = 0; row < ROWS; row++)
            std::copy_n(numbers + row * WIDTH + Branch::FIRST, Branch::COUNT,
                        &copy[row * Branch::COUNT]);
        return tensor_on<rlt::tensor::Replace<Shape, Branch::COUNT, LAST_AXIS>>(copy.data());
    }

    std::array<Buffer<T>, sizeof...(Branches)> copies_;
};

}  // namespace rltools_py::components::objects
