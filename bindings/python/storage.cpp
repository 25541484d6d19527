#include "python/storage.h"

#include "python/scalars.h"

namespace rltools_py::python {
namespace {

drivers::RingMemory ring_memory(const nb::dict& index, size_t rings, size_t length) {
    const size_t rows = rings * length;
    const nb::handle weights = index["weights"];
    return {reinterpret_cast<drivers::Cursor*>(memory_of<uint64_t>(index["cursors"], 2 * rings)),
            memory_of<uint64_t>(index["ends"], (rows + 63) / 64),
            weights.is_none() ? nullptr : memory_of<float>(weights, kernels::SumTree::padded(rows)),
            memory_of<float>(index["heaviest"], 1)};
}

}  // namespace

Column::Column(nb::handle column, size_t rows) : array(nb::borrow(column)) {
    const Name name{"rltools_py", "a column"};
    if (!PyArray_Check(column.ptr())) name.fail("is not an array.");
    const Shape whole(name, numpy(column));
    if (!whole.ndim() || whole[0] != rows) name.fail("has the wrong length.");
    for (int axis = 1; axis < whole.ndim(); axis++) row = row.with(whole[axis]);
    type = PyArray_TYPE(numpy(column));
    field = {PyArray_BYTES(numpy(column)), size_t(PyArray_STRIDE(numpy(column), 0)),
             row.size() * PyArray_ITEMSIZE(numpy(column))};
}

Shape Column::shape(const Shape& leading) const {
    Shape whole = leading;
    for (int axis = 0; axis < row.ndim(); axis++) whole.append(row[axis]);
    return whole;
}

Request::Request(const char* call, nb::handle batch_size, nb::handle window, nb::handle exponent)
    : call(call), count(to_size({call, "batch_size"}, batch_size)), length(1), leading{count} {
    if (!window.is(nb::ellipsis())) leading.append(length = to_size({call, "length"}, window));
    if (!exponent.is_none()) beta = nb::cast<double>(exponent);
}

Storage::Storage(const nb::dict& index, size_t ring_count, size_t length, double alpha,
                 const nb::list& columns)
    : rings(ring_count, length, ring_memory(index, ring_count, length), alpha),
      index_(nb::steal<nb::dict>(checked(PyDict_Copy(index.ptr())).release())),
      random_(reinterpret_cast<kernels::Random*>(memory_of<uint64_t>(index["random"], 4))) {
    for (nb::handle column : columns) {
        columns_.emplace_back(column, ring_count * length);
        row_bytes_ += columns_.back().field.bytes;
    }
}

double Storage::admit(const Request& request) const {
    if (request.length > rings.length) refuse(request, 0);
    const double bytes = double(request.count) * request.length * (row_bytes_ + 48);
    if (bytes > 1e9) {
        call(nb::module_::import_("rltools_py._checks").attr("fits_in_memory"), request.call,
             bytes);
    }
    return 4 * bytes;
}

void Storage::spread_windows(const Request& request) {
    for (size_t window = request.count; window-- > 0;) {
        const size_t first = rows_[window];
        for (size_t step = 0; step < request.length; step++) {
            rows_[window * request.length + step] = rings.after(first, step);
        }
    }
}

void Storage::refuse(const Request& request, size_t horizon) const {
    const std::string call = request.call, rows = std::to_string(rings.size());
    if (!rings.size()) throw std::invalid_argument(call + ": the buffer is empty.");
    const std::string known = horizon ? " whose horizon is complete" : "";
    const std::string wanted =
        request.length > 1
            ? "whole window of length " + std::to_string(request.length) + " within one episode"
            : "row";
    throw std::invalid_argument(call + ": the buffer's " + rows + " rows hold no " + wanted +
                                known + ".");
}

void Storage::gather(const std::vector<kernels::Gathering>& fields, size_t rows,
                     LongCall& long_call) const {
    long_call.in_runs(rows, 4.0 * row_bytes_, [&](size_t first, size_t count) {
        kernels::gather(fields.data(), fields.size(), first, count);
    });
}

void Storage::update_priorities(const char* call, nb::handle indices_value,
                                nb::handle priorities_value) {
    const Name indices_name{call, "indices"}, priorities_name{call, "priorities"};
    nb::object integers = to_ndarray(indices_name, indices_value);
    if (PyArray_TYPE(numpy(integers)) != NPY_INT64)
        integers = call_check("indices", indices_name, integers);
    const Input<int64_t> indices(indices_name, integers);
    const Input<double> priorities(priorities_name, priorities_value);
    if (priorities.shape != indices.shape.with(1)) priorities.expect_rows(indices.shape);
    const size_t count = indices.size();

    const Hold hold(call, *this);
    if (!rings.tree())
        throw std::invalid_argument(std::string(call) + ": there are no priorities.");
    const LongCall long_call(count * 64 * drivers::MOVE);
    // Copies, since another thread could change the arguments once they are checked.
    const std::vector<int64_t> rows(indices.data(), indices.data() + count);
    std::vector<double> values(priorities.data(), priorities.data() + count);
    for (size_t i = 0; i < count; i++) {
        if (!rings.holds(rows[i])) {
            indices_name.fail("holds " + std::to_string(rows[i]) +
                              ", which is out of range: expected rows that are stored.");
        }
        if (!(values[i] >= 0 && values[i] <= LARGEST)) {
            priorities_name.fail("holds " + std::to_string(values[i]) +
                                 ", expected finite numbers, none negative.");
        }
    }
    rings.set_priorities(rows.data(), values.data(), count);
}

void init_storage(Modules modules) {
    // The leading underscores keep these private in the classes that Python derives from this one.
    nb::class_<Storage, Lock>(modules.root, "Storage")
        .def("__len__",
             [](Storage& self) {
                 const Hold hold("len", self);
                 return self.rings.size();
             })
        .def("_update_priorities", &Storage::update_priorities, any("call"), any("indices"),
             any("priorities"))
        .def("_clear",
             [](Storage& self) {
                 const Hold hold("clear", self);
                 self.rings.clear();
             })
        .def("_rebuild", [](Storage& self) {
            const Hold hold("load_state_dict", self);
            self.rings.rebuild();
        });
}

}  // namespace rltools_py::python
