// Programs on rl-tools' own generic operations. They read numbers, and print numbers.
#pragma once

#include <rl_tools/operations/cpu.h>

#include <cstdio>
#include <iostream>

namespace rlt = rl_tools;
using Device = rlt::devices::DefaultCPU;
using Index = Device::index_t;
using Types = rlt::numeric_types::Policy<double>;
template <Index... SIZES>
using Tensor = rlt::Tensor<
    rlt::tensor::Specification<double, Index, rlt::tensor::Shape<Index, SIZES...>, false>>;
template <Index ROWS, Index COLUMNS>
using Matrix = rlt::Matrix<rlt::matrix::Specification<double, Index, ROWS, COLUMNS, false>>;

template <class Container>
bool read(Container& container) {
    for (Index i = 0; i < Container::SPEC::SIZE; i++) std::cin >> container._data[i];
    return bool(std::cin);
}

inline void print(double number) {
    std::printf("%.17g\n", number);
}

template <class Container>
void print(const Container& container) {
    for (Index i = 0; i < Container::SPEC::SIZE; i++) print(container._data[i]);
}
