// Indexing that costs only the cells which it names, for items of any dtype.
//
// read_cells(x, indices...; offsets[, sources, shifts, lengths, strides]) has a cell for each of
// the `offsets`. Cell e lies in its row of x at offsets[e], plus for each index k
//
//     strides[k] * position(index[sources[e]] + shifts[k, e], lengths[k]).
//
// All indices have one width, or else a single column. write_cells(x, values, indices...; the same)
// is x with `values` in those cells. Of two writes to one cell, the later stays.
#include <algorithm>

#include "core/copy.h"
#include "ops/axis.h"

namespace rltools_py::ops {
namespace {

// An operand that may be one row for all, or one column for all.
struct Steps {
    size_t row, column;

    explicit Steps(const Type& type)
        : row(type.is_shared() ? 0 : type.width), column(type.width > 1) {}
};

class Cells : public Op {
public:
    size_t scratch_bytes(size_t count, const Counts&) const override {
        return count * picks_ * sizeof(double);
    }

protected:
    // Adjoining cells of the result, which lie side by side in x, or are all one cell of it.
    struct Run {
        int64_t offset;
        size_t source, first, length;
        bool repeats;
    };

    Cells(const Request& request, size_t first_index)
        : x_(request.type(0)), offsets_(request.get<Integers>("offsets")) {
        const size_t size = offsets_.size(), count = request.inputs.size() - first_index;
        sources_ = count ? request.get<Integers>("sources") : Integers(size);
        if (count) shifts_ = request.get<Integers>("shifts");
        request.require(size && sources_.size() == size && shifts_.size() == count * size,
                        "a source and shifts for each offset");
        for (size_t i = 0; i < request.inputs.size(); i++) {
            if (!request.type(i).is_shared()) rows = request.type(i).rows;
            if (i >= first_index) picks_ = std::max(picks_, request.type(i).width);
        }
        shifted_ = offsets_;
        int64_t furthest = 0;
        for (size_t k = 0; k < count; k++) furthest += add_index(request, first_index + k, k);
        for (size_t e = 0; e < size; e++) {
            request.require(size_t(sources_[e]) < picks_ && offsets_[e] >= 0 &&
                                size_t(offsets_[e] + furthest) < request.type(0).width,
                            "cells that exist");
            add_to_runs(e);
        }
        work = MOVE * double(size + count * picks_);
        touches_few = is_constant = true;
    }

    // Calls on_cell(row, cell, offset in the row of x), or on_run(row, run, offset) for many.
    template <class OnCell, class OnRun>
    void for_each(const KernelCall& call, OnCell on_cell, OnRun on_run) const {
        const size_t rows = call.rows, size = offsets_.size(), picks = picks_;
        double* bases = static_cast<double*>(call.scratch);
        const int64_t *shifted = shifted_.data(), *sources = sources_.data();
        if (!find_bases(call, bases)) {
            for (size_t row = 0; row < rows; row++) {
                for (size_t e = 0; e < size; e++) on_cell(row, e, checked_offset(call, row, e));
            }
        } else if (size == 1) {
            for (size_t row = 0; row < rows; row++)
                on_cell(row, 0, int64_t(bases[row * picks + sources[0]]) + shifted[0]);
        } else if (3 * runs_.size() <= size) {
            for (size_t row = 0; row < rows; row++, bases += picks) {
                for (const Run& run : runs_)
                    on_run(row, run, int64_t(bases[run.source]) + run.offset);
            }
        } else if (picks == 1) {
            for (size_t row = 0; row < rows; row++) {
                const auto base = int64_t(bases[row]);
                for (size_t e = 0; e < size; e++) on_cell(row, e, base + shifted[e]);
            }
        } else {
            for (size_t row = 0; row < rows; row++, bases += picks) {
                for (size_t e = 0; e < size; e++)
                    on_cell(row, e, int64_t(bases[sources[e]]) + shifted[e]);
            }
        }
    }

    const Steps x_;
    const Integers offsets_;

private:
    struct Index {
        size_t operand;
        Steps steps;
        int64_t length, stride;
        double low, high;  // within these, no shift takes it below 0 or out of bounds
    };

    // Returns the highest offset that it can give.
    int64_t add_index(const Request& request, size_t operand, size_t k) {
        const Type type = request.type(operand);
        request.expect(operand,
                       {Dtype::FLOAT64, type.is_shared() ? 1 : rows, type.width == 1 ? 1 : picks_});
        const int64_t length = request.get<Integers>("lengths").at(k),
                      stride = request.get<Integers>("strides").at(k);
        request.require(length > 0 && stride >= 0, "axes that exist");
        const int64_t* shifts = &shifts_[k * offsets_.size()];
        const auto extremes = std::minmax_element(shifts, shifts + offsets_.size());
        indices_.push_back({operand, Steps(type), length, stride, double(-*extremes.first),
                            double(length - *extremes.second)});
        for (size_t e = 0; e < offsets_.size(); e++) shifted_[e] += shifts[e] * stride;
        return (length - 1) * stride;
    }

    void add_to_runs(size_t e) {
        if (!runs_.empty() && runs_.back().source == size_t(sources_[e])) {
            Run& run = runs_.back();
            const bool repeats = run.length == 1 ? shifted_[e] == run.offset : run.repeats;
            if (shifted_[e] == run.offset + int64_t(repeats ? 0 : run.length)) {
                run.length++, run.repeats = repeats;
                return;
            }
        }
        runs_.push_back({shifted_[e], size_t(sources_[e]), e, 1, false});
    }

    // The indices' share of the offsets, without the shifts. False if any needs a closer look.
    bool find_bases(const KernelCall& call, double* __restrict bases) const {
        const size_t rows = call.rows, picks = picks_;
        std::fill_n(bases, rows * picks, 0.0);
        size_t inside = 0;
        for (const Index& index : indices_) {
            const double* x = call.at<double>(index.operand);
            const double low = index.low, high = index.high, stride = double(index.stride);
            const auto add = [&](size_t at, double number) {
                inside += (number >= low) & (number < high);
                bases[at] += number * stride;
            };
            if (index.steps.row == picks) {
                for (size_t i = 0; i < rows * picks; i++) add(i, x[i]);
                continue;
            }
            for (size_t row = 0; row < rows; row++, x += index.steps.row) {
                for (size_t i = 0; i < picks; i++) add(row * picks + i, x[i * index.steps.column]);
            }
        }
        return inside == indices_.size() * rows * picks;
    }

    int64_t checked_offset(const KernelCall& call, size_t row, size_t e) const {
        int64_t offset = offsets_[e];
        for (size_t k = 0; k < indices_.size(); k++) {
            const Index& index = indices_[k];
            const size_t at = row * index.steps.row + size_t(sources_[e]) * index.steps.column;
            const double number =
                call.at<double>(index.operand)[at] + double(shifts_[k * offsets_.size() + e]);
            offset += index.stride * int64_t(position_of(number, size_t(index.length)));
        }
        return offset;
    }

    Integers sources_, shifts_, shifted_;
    std::vector<Index> indices_;
    std::vector<Run> runs_;
    size_t picks_ = 1;  // the indices' width
};

template <class T>
class ReadCells final : public Cells {
public:
    explicit ReadCells(const Request& request) : Cells(request, 1), output_(request.inputs.size()) {
        outputs = {{request.type(0).dtype, rows, offsets_.size()}};
    }

    void run(const KernelCall& call) const override {
        const T* x = call.at<T>(0);
        T* y = call.at<T>(output_);
        const size_t from = x_.row, to = offsets_.size();
        for_each(
            call, [=](size_t row, size_t e, int64_t at) { y[row * to + e] = x[row * from + at]; },
            [=](size_t row, const Run& run, int64_t at) {
                T* target = y + row * to + run.first;
                if (run.repeats) return void(std::fill_n(target, run.length, x[row * from + at]));
                copy_bytes(target, x + row * from + at, run.length * sizeof(T));
            });
    }

private:
    size_t output_;
};

template <class T>
class WriteCells final : public Cells {
public:
    explicit WriteCells(const Request& request)
        : Cells(request, 2), values_(request.type(1)), output_(request.inputs.size()) {
        outputs = {request.type(0).with_rows(rows)};
        request.expect(
            1, {outputs[0].dtype, values_.row ? rows : 1, values_.column ? offsets_.size() : 1});
        can_overwrite = true;
    }

    void run(const KernelCall& call) const override {
        const T *x = call.at<T>(0), *values = call.at<T>(1);
        T* y = call.at<T>(output_);
        const size_t width = outputs[0].width;
        for (size_t row = 0; x != y && row < call.rows; row++)
            copy_bytes(y + row * width, x + row * x_.row, width * sizeof(T));
        const Steps steps = values_;
        for_each(
            call,
            [=](size_t row, size_t e, int64_t at) {
                y[row * width + at] = values[row * steps.row + e * steps.column];
            },
            [=](size_t row, const Run& run, int64_t at) {
                const T* from = values + row * steps.row + run.first * steps.column;
                T* to = y + row * width + at;
                if (run.repeats) return void(*to = from[(run.length - 1) * steps.column]);
                if (!steps.column) return void(std::fill_n(to, run.length, *from));
                copy_bytes(to, from, run.length * sizeof(T));
            });
    }

private:
    Steps values_;
    size_t output_;
};

const Registration ALL[] = {{"read_cells", emit_on_items<ReadCells>},
                            {"write_cells", emit_on_items<WriteCells>}};

}  // namespace
}  // namespace rltools_py::ops
