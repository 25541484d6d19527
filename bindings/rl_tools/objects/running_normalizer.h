// Holds rl-tools' RunningNormalizer, for batches of that many rows.
#pragma once

#include "rl_tools/objects/object.h"

#include <rl_tools/rl/components/running_normalizer/operations_generic.h>

namespace rltools_py::components::objects {

template <class Normalizer, Index ROWS>
class RunningNormalizer {
    using Self = RunningNormalizer;

public:
    explicit RunningNormalizer(uint64_t) {
        malloc(allocator_, normalizer_);
        rlt::init(device_, normalizer_);
    }

    void describe(const Fields& fields) {
        fields.add_object("self", &normalizer_);
        fields.add("mean", normalizer_.mean);
        fields.add("std", normalizer_.std);
        fields.add_numbers("age", &normalizer_.age);
    }

    static const ObjectFunction* method(std::string_view name) {
        if (name == "update") return bound<Self, &Self::update>();
        if (name == "normalize") return bound<Self, &Self::normalize>();
        return nullptr;
    }

private:
    static auto batch(const ObjectCall& call, size_t index) {
        return matrix_at<typename Normalizer::T, ROWS, Normalizer::DIM>(call, index);
    }

    // update(x)
    void update(ObjectCall& call) {
        auto x = batch(call, 1);
        rlt::update(device_, normalizer_, x);
    }

    // normalize(x, result)
    void normalize(ObjectCall& call) {
        auto x = batch(call, 1), result = batch(call, 2);
        rlt::normalize(device_, normalizer_, x, result);
    }

    Allocator allocator_;
    Device<> device_;
    Normalizer normalizer_;
};

}  // namespace rltools_py::components::objects
