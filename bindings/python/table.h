// A table on columns that Python has allocated. The two kinds of buffer add how they read a step.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/arrays.h"
#include "python/threads.h"
#include "rl/table.h"

namespace rltools_py::python {

// Each column's name in a batch, its array, [rows, ...] with contiguous rows, and its role.
using Columns = std::vector<std::tuple<std::string, nb::object, rl::Role>>;

// What reads one of the array's numbers.
auto reader_for(PyArrayObject* array) -> double (*)(const char*);

class BoundTable : public Lock {
public:
    // `index` is an Index of _replay/index.py. With frames, `stack` is an array of no rows like the
    // observations.
    BoundTable(nb::handle index, double alpha, const Columns& columns,
               const rl::TableOptions& options, Dtype weights, nb::handle stack = nb::none());

    // Returns the columns, None for one of no width, and then the indices, the discounts, the
    // weights, the horizon returns and, with a `beta`, the serials; with `hindsight`, the futures
    // and their flags; with `cross_episodes`, the flags of the first rows. `out` is None, or such a
    // tuple to fill. `length` is ... for single rows. `rows` is None, or those to take in place of
    // a draw.
    Any sample(const char* call, nb::handle batch_size, nb::handle length, nb::handle n_step,
               nb::handle gamma, std::optional<double> beta, nb::handle out, nb::handle rows,
               bool time_first, std::optional<double> hindsight, bool cross_episodes);
    void update_priorities(const char* call, nb::handle indices, nb::handle priorities,
                           nb::handle serials);

    // Throws for sizes that no draw could serve.
    void check(const char* call, const rl::Table::SampleRequest& request) const;

    struct Array {
        nb::object array;
        std::string out_name;
        int type;
        Shape row;

        Shape shape(const Shape& leading) const;
    };

    const std::vector<Array> arrays;
    rl::Table table;
    Dtype weight_dtype, sum_dtype;
    // Whether a column of no width is absent from a batch, as a ReplayBuffer's are.
    bool drops_empty_columns = false;

protected:
    // The leading axes of one step.
    Shape step_axes_;

private:
    nb::object index_;
    const rl::Column* rewards_ = nullptr;
};

}  // namespace rltools_py::python
