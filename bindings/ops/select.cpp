// select(x; columns) is x[:, columns], for any list. A view of narrow rows becomes one too.
// scatter(d; width, columns) is its gradient, which adds d[:, j] to column columns[j] of zeros.
#include <algorithm>

#include "core/simd.h"
#include "ops/view.h"

namespace rltools_py::ops {
namespace {

using namespace simd;

// Adjoining columns of the selection, which come from adjoining columns or all from one.
struct ColumnRun {
    size_t source, selected, length;
    bool repeats;
};

std::vector<ColumnRun> runs_of(const Request& request, const Integers& columns, size_t width) {
    std::vector<ColumnRun> runs;
    for (size_t j = 0; j < columns.size(); j++) {
        const size_t column = size_t(columns[j]);
        request.require(column < width, "columns that exist");
        if (!runs.empty()) {
            ColumnRun& run = runs.back();
            if (run.length == 1) run.repeats = column == run.source;
            if (column == run.source + (run.repeats ? 0 : run.length)) {
                run.length++;
                continue;
            }
        }
        runs.push_back({column, j, 1, false});
    }
    return runs;
}

template <class T>
class Select final : public Op {
public:
    explicit Select(const Request& request)
        : columns_(request.get<Integers>("columns")),
          from_(request.type(0).width),
          to_(columns_.size()),
          runs_(runs_of(request, columns_, from_)) {
        outputs = {request.type(0).with_width(to_)};
        rows = outputs[0].rows;
        work = MOVE * to_;
    }

    void run(const KernelCall& call) const override {
        const size_t rows = call.rows, from = from_, to = to_;
        if (to == 1 && (from == 2 || from == 4)) {
            for (size_t row = 0; row < rows; row += LANES<T>) {
                const size_t count = std::min(LANES<T>, rows - row);
                store(call.at<T>(1) + row,
                      load_column(call.at<T>(0) + row * from, from, runs_[0].source, count), count);
            }
            return;
        }
        if (from == 1 && to == 2) {
            const T* __restrict x = call.at<T>(0);
            T* __restrict y = call.at<T>(1);
            for (size_t row = 0; row < rows; row++) y[2 * row] = y[2 * row + 1] = x[row];
            return;
        }
        for (const ColumnRun run : runs_) {
            const T* x = call.at<T>(0) + run.source;
            T* y = call.at<T>(1) + run.selected;
            if (run.length < LANES<T>) {
                for (size_t i = 0; i < run.length; i++, x += !run.repeats) {
                    for (size_t row = 0; row < rows; row++) y[row * to + i] = x[row * from];
                }
                continue;
            }
            for (size_t row = 0; row < rows; row++, x += from, y += to) {
                if (run.repeats) {
                    cover<T>(run.length,
                             [y, same = broadcast(*x)](size_t i) { store(y + i, same); });
                } else {
                    cover<T>(run.length, [x, y](size_t i) { store(y + i, load(x + i)); });
                }
            }
        }
    }

    void gradient(Backward& b) const override {
        Integers inverse(from_, -1);
        for (size_t j = 0; j < to_; j++) inverse[size_t(columns_[j])] = int64_t(j);
        if (from_ == to_ && !std::count(inverse.begin(), inverse.end(), -1))
            return b.give(0, b.d().apply("select", {}, {{"columns", inverse}}));
        b.give(0, b.d().apply("scatter", {}, {{"width", from_}, {"columns", columns_}}));
    }

private:
    Integers columns_;
    size_t from_, to_;
    std::vector<ColumnRun> runs_;
};

template <class T>
class Scatter final : public Op {
public:
    explicit Scatter(const Request& request)
        : from_(request.type(0).width),
          to_(request.size("width")),
          runs_(runs_of(request, request.get<Integers>("columns"), to_)) {
        request.require(request.get<Integers>("columns").size() == from_, "a column for each");
        outputs = {request.type(0).with_width(to_)};
        rows = outputs[0].rows;
        work = MOVE * (from_ + to_);
    }

    void run(const KernelCall& call) const override {
        const size_t rows = call.rows, from = from_, to = to_;
        std::fill_n(call.at<T>(1), rows * to, T(0));
        for (const ColumnRun run : runs_) {
            const T* d = call.at<T>(0) + run.selected;
            T* y = call.at<T>(1) + run.source;
            if (run.length < LANES<T>) {
                for (size_t i = 0; i < run.length; i++, y += !run.repeats) {
                    for (size_t row = 0; row < rows; row++) y[row * to] += d[row * from + i];
                }
                continue;
            }
            for (size_t row = 0; row < rows; row++, d += from, y += to) {
                if (run.repeats) {
                    *y += sum(d, run.length);
                } else {
                    map(run.length, y, [](auto a, auto b) { return a + b; }, y, d);
                }
            }
        }
    }

    void gradient(Backward& b) const override {
        b.give(0, b.d().apply("select", {}, {{"columns", b.node.attributes.at("columns")}}));
    }

private:
    size_t from_, to_;
    std::vector<ColumnRun> runs_;
};

Values select(const Request& request) {
    const Integers& columns = request.get<Integers>("columns");
    bool same = columns.size() == request.type(0).width;
    for (size_t j = 0; same && j < columns.size(); j++) same = size_t(columns[j]) == j;
    if (same) return request.inputs;
    if (is_float(request.type(0).dtype)) return emit<Select>(request);
    return request.builder.apply("read_cells", request.inputs, {{"offsets", columns}});
}

// A difference's gradient is negated after it has been summed, when there is less of it.
Values scatter(const Request& request) {
    const Node* producer = request.builder.producer(request.inputs.at(0));
    if (!producer || producer->name != "negative" || request.size("width") >= request.type(0).width)
        return emit<Scatter>(request);
    const Term negated{&request.builder, producer->inputs[0]};
    return {(-negated.apply("scatter", {}, request.attributes)).value};
}

const Registration ALL[] = {{"select", select}, {"scatter", scatter}};

}  // namespace
}  // namespace rltools_py::ops
