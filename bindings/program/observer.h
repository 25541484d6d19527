// Ways to watch a plan's ops as they run. A plan that has no observer pays nothing for them.
#pragma once

#include <atomic>
#include <map>

#include "program/graph.h"

namespace rltools_py::program {

class Observer {
public:
    Observer() = default;
    Observer(const Observer&) = delete;
    virtual ~Observer() = default;
    // The op to run in place of the node's own. A plan asks in the order in which its ops run.
    virtual std::shared_ptr<const ops::Op> observed(const Graph& graph, const Node& node) = 0;
};

class Profiler final : public Observer {
public:
    std::shared_ptr<const ops::Op> observed(const Graph& graph, const Node& node) override;
    // For each source line, the seconds of all threads since the last call.
    std::map<std::string, double> take();

private:
    std::map<std::string, std::atomic<int64_t>> nanoseconds_;
};

struct FoundNan : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// Makes the first op that computes a NaN throw FoundNan.
class NanFinder final : public Observer {
public:
    std::shared_ptr<const ops::Op> observed(const Graph& graph, const Node& node) override;

private:
    class Checked;
    std::map<std::pair<const Graph*, Value>, std::weak_ptr<const Checked>> producers_;
};

}  // namespace rltools_py::program
