#pragma once

#include "drivers/normalizer.h"
#include "python/threads.h"

namespace rltools_py::python {

template <class T>
struct BoundNormalizer : Lock, drivers::Normalizer<T> {
    using drivers::Normalizer<T>::Normalizer;
};

}  // namespace rltools_py::python
