// Ops' attributes, from and to Python's dicts.
#pragma once

#include "python/graph.h"

namespace rltools_py::python {

// An entry that is None is left out. The graph keeps alive, and claims, what the others refer to.
ops::Attributes to_attributes(BoundGraph& graph, const nb::dict& given);

ops::ArrayView array_view(nb::handle array);

nb::dict to_dict(const ops::Attributes& attributes);

}  // namespace rltools_py::python
