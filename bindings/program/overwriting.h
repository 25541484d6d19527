// Lets an op write into its input's memory, where nothing reads that input afterwards.
#pragma once

#include "program/schedule.h"

namespace rltools_py::program {

// An input whose memory may be overwritten, and the output that then takes its place: their
// indices in a plan's lists.
struct Update {
    size_t input, output;
};

// Such an op's output becomes the same value as its input, and is listed as its last input. So an
// output of the `updates` may become its input.
void overwrite_dead_inputs(const Graph& graph, const Values& inputs,
                           const std::vector<Update>& updates, Values& outputs, Schedule& order);

}  // namespace rltools_py::program
