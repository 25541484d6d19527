#include "python/table.h"

#include <complex>

#include "python/scalars.h"

namespace rltools_py::python {
namespace {

using rl::Role;

template <class T>
double read_item(const char* item) {
    T number;
    std::memcpy(&number, item, sizeof(T));
    if constexpr (std::is_arithmetic_v<T>) {
        return double(number);
    } else {
        return double(std::abs(number));
    }
}

double read_half(const char* item) {
    const int bits = int(read_item<uint16_t>(item)), exponent = bits >> 10 & 31,
              fraction = bits & 1023;
    const double size = exponent == 31 ? (fraction ? NAN : HUGE_VAL)
                        : exponent     ? std::ldexp(1024 + fraction, exponent - 25)
                                       : std::ldexp(fraction, -24);
    return bits >> 15 ? -size : size;
}

}  // namespace

auto reader_for(PyArrayObject* array) -> double (*)(const char*) {
    const size_t bytes = PyArray_ITEMSIZE(array);
    switch (PyArray_TYPE(array)) {
        case NPY_HALF:
            return read_half;
        case NPY_FLOAT:
            return read_item<float>;
        case NPY_DOUBLE:
            return read_item<double>;
        case NPY_LONGDOUBLE:
            return read_item<long double>;
        case NPY_CFLOAT:
            return read_item<std::complex<float>>;
        case NPY_CDOUBLE:
            return read_item<std::complex<double>>;
        case NPY_CLONGDOUBLE:
            return read_item<std::complex<long double>>;
    }
    if (PyArray_ISSIGNED(array)) {
        return bytes == 1   ? read_item<int8_t>
               : bytes == 2 ? read_item<int16_t>
               : bytes == 4 ? read_item<int32_t>
                            : read_item<int64_t>;
    }
    return bytes == 1   ? read_item<uint8_t>
           : bytes == 2 ? read_item<uint16_t>
           : bytes == 4 ? read_item<uint32_t>
                        : read_item<uint64_t>;
}

namespace {

rl::Rings rings_of(nb::handle index, double alpha) {
    const auto rings = nb::cast<size_t>(index.attr("rings")),
               length = nb::cast<size_t>(index.attr("length"));
    const size_t rows = rings * length;
    const nb::object weights = index.attr("weights");
    return {rings,
            length,
            {reinterpret_cast<rl::Cursor*>(memory_of<uint64_t>(index.attr("cursors"), 2 * rings)),
             memory_of<uint64_t>(index.attr("ends"), (rows + 63) / 64),
             weights.is_none() ? nullptr : memory_of<float>(weights, rl::SumTree::padded(rows)),
             memory_of<float>(index.attr("heaviest"), 1)},
            alpha};
}

std::vector<BoundTable::Array> arrays_of(const Columns& columns, nb::handle stack) {
    const Name name{"rltools_py", "a column"};
    std::vector<BoundTable::Array> arrays;
    for (const auto& [label, array, role] : columns) {
        if (!PyArray_Check(array.ptr()) || !PyArray_NDIM(numpy(array)))
            name.fail("is not an array.");
        const bool is_stacked = !stack.is_none() && (arrays.size() == rl::OBSERVATIONS ||
                                                     arrays.size() == rl::NEXT_OBSERVATIONS);
        PyArrayObject* like = numpy(is_stacked ? stack : nb::handle(array));
        const Shape whole(name, like);
        Shape row;
        for (int axis = 1; axis < whole.ndim(); axis++) row.append(whole[axis]);
        arrays.push_back({array, "out" + label, PyArray_TYPE(like), row});
    }
    return arrays;
}

std::vector<rl::Column> columns_of(const Columns& columns,
                                   const std::vector<BoundTable::Array>& arrays) {
    std::vector<rl::Column> made;
    for (size_t i = 0; i < arrays.size(); i++) {
        PyArrayObject* array = numpy(arrays[i].array);
        const size_t item = PyArray_ITEMSIZE(array);
        size_t bytes = item;
        for (int axis = 1; axis < PyArray_NDIM(array); axis++) bytes *= PyArray_DIM(array, axis);
        made.push_back({{PyArray_BYTES(array), size_t(PyArray_STRIDE(array, 0)), bytes},
                        std::get<Role>(columns[i]),
                        item,
                        reader_for(array)});
    }
    return made;
}

}  // namespace

Shape BoundTable::Array::shape(const Shape& leading) const {
    Shape whole = leading;
    for (int axis = 0; axis < row.ndim(); axis++) whole.append(row[axis]);
    return whole;
}

BoundTable::BoundTable(nb::handle index, double alpha, const Columns& columns,
                       const rl::TableOptions& options, Dtype weights, nb::handle stack)
    : arrays(arrays_of(columns, stack)),
      table(rings_of(index, alpha), columns_of(columns, arrays),
            *reinterpret_cast<Random*>(memory_of<uint64_t>(index.attr("random"), 4)), options),
      weight_dtype(weights),
      sum_dtype(Dtype::FLOAT32),
      index_(nb::borrow(index)) {
    if (nb::cast<bool>(index.attr("is_vector"))) step_axes_.append(table.rings.count);
    for (size_t i = 0; i < arrays.size(); i++) {
        if (size_t(PyArray_DIM(numpy(arrays[i].array), 0)) !=
            table.rings.count * table.rings.length) {
            Name{"rltools_py", "a column"}.fail("has the wrong length.");
        }
        if (table.columns[i].role != Role::REWARD) continue;
        rewards_ = &table.columns[i];
        if (is_double(arrays[i].array)) sum_dtype = Dtype::FLOAT64;
    }
}

void BoundTable::check(const char* call, const rl::Table::SampleRequest& request) const {
    if (request.n_step > 1 && !rewards_)
        Name{call, "n_step"}.fail("is above 1, which needs a real field named 'rewards'.");
    if (request.length > table.rings.length) table.refuse_sample(call, request);
    if (const double bytes =
            double(request.count) * double(request.length) * double(table.row_bytes + 48);
        bytes > 1e9) {
        python::call(nb::module_::import_("rltools_py._checks").attr("fits_in_memory"), call,
                     bytes);
    }
}

Any BoundTable::sample(const char* call, nb::handle batch_size, nb::handle length,
                       nb::handle n_step, nb::handle gamma, std::optional<double> beta,
                       nb::handle out, nb::handle rows, bool time_first,
                       std::optional<double> hindsight, bool cross_episodes) {
    const bool windows = !length.is(nb::ellipsis());
    rl::Table::SampleRequest request{to_size({call, "batch_size"}, batch_size),
                                     windows ? to_size({call, "length"}, length) : 1,
                                     to_size({call, "n_step"}, n_step),
                                     to_real({call, "gamma"}, gamma, 0, 1),
                                     beta,
                                     time_first,
                                     hindsight,
                                     cross_episodes};
    if (!rows.is_none()) request.given = memory_of<int64_t>(rows, request.count);
    check(call, request);

    enum { INDICES, DISCOUNTS, WEIGHTS, HORIZON_RETURNS, SERIALS };
    std::vector<char*> columns(arrays.size());
    const size_t count = columns.size();
    const Shape each{request.count}, leading = !windows     ? each
                                               : time_first ? Shape{request.length, request.count}
                                                            : each.with(request.length);
    const size_t futures = count + SERIALS + (beta ? 1 : 0),
                 size = futures + (hindsight ? 2 : 0) + cross_episodes;
    const nb::object results = checked(PyTuple_New(size));
    for (size_t i = 0; i < size; i++)
        PyTuple_SET_ITEM(results.ptr(), i, nb::none().release().ptr());
    const auto result = [&](size_t place, const char* name, int type, const Shape& shape) {
        nb::object array = out.is_none() || !name
                               ? new_array(type, shape)
                               : reused_array({call, name}, nb::object(out[place]), type, shape);
        char* data = PyArray_BYTES(numpy(array));
        PyTuple_SetItem(results.ptr(), place, array.release().ptr());
        return data;
    };
    const int sums = numpy_type(sum_dtype);
    for (size_t i = 0; i < count; i++) {
        if (drops_empty_columns && !table.columns[i].field.bytes) continue;
        const bool summed = request.n_step > 1 && &table.columns[i] == rewards_;
        columns[i] = result(i, arrays[i].out_name.c_str(), summed ? sums : arrays[i].type,
                            arrays[i].shape(leading));
    }
    const rl::Table::Batch batch{
        columns.data(),
        sum_dtype,
        weight_dtype,
        reinterpret_cast<int64_t*>(result(count + INDICES, "out.indices", NPY_INT64, each)),
        result(count + DISCOUNTS, "out.discounts", sums, leading),
        result(count + WEIGHTS, "out.weights", numpy_type(weight_dtype), each),
        table.options.horizon
            ? result(count + HORIZON_RETURNS, "out.horizon_returns", sums, leading)
            : nullptr,
        beta ? reinterpret_cast<int64_t*>(result(count + SERIALS, nullptr, NPY_INT64, each))
             : nullptr,
        hindsight ? result(futures, nullptr, arrays[0].type, arrays[0].shape(leading)) : nullptr,
        hindsight ? reinterpret_cast<uint8_t*>(result(futures + 1, nullptr, NPY_BOOL, leading))
                  : nullptr,
        cross_episodes ? reinterpret_cast<uint8_t*>(result(size - 1, nullptr, NPY_BOOL, leading))
                       : nullptr};

    const Guard guard(call, *this);
    bool found;
    {
        LongCall long_call(table.work(request));
        found = table.sample(request, batch, long_call);
    }
    if (!found) table.refuse_sample(call, request);
    return results;
}

void BoundTable::update_priorities(const char* call, nb::handle indices_value,
                                   nb::handle priorities_value, nb::handle serials_value) {
    const Name indices_name{call, "indices"}, priorities_name{call, "priorities"};
    nb::object integers = to_ndarray(indices_name, indices_value);
    if (PyArray_TYPE(numpy(integers)) != NPY_INT64)
        integers = call_check("indices", indices_name, integers);
    const Input<int64_t> indices(indices_name, integers);
    const Input<double> priorities(priorities_name, priorities_value);
    if (priorities.shape != indices.shape.with(1)) priorities.expect_rows(indices.shape);
    const int64_t* serials =
        serials_value.is_none() ? nullptr : memory_of<int64_t>(serials_value, indices.size());
    const Guard guard(call, *this);
    const LongCall long_call(double(indices.size()) * 64 * MOVE);
    table.update_priorities(call, indices.data(), serials, priorities.data(), indices.size());
}

void init_table(nb::module_ module) {
    nb::enum_<Role>(module, "Role")
        .value("START", Role::START)
        .value("REWARD", Role::REWARD)
        .value("OUTCOME", Role::OUTCOME)
        .value("END", Role::END);
    // The leading underscores keep these private in the classes that Python derives from this one.
    using Self = BoundTable;
    nb::class_<Self, Lock>(module, "Table")
        .def("__len__",
             [](Self& self) {
                 if (!self.refusal.empty())
                     return nb::cast<size_t>(call(nb::find(&self).attr("_len_in_python")));
                 const Guard guard("len", self);
                 return self.table.rings.size();
             })
        .def("_check_sample",
             [](const Self& self, const char* call, size_t count, size_t length, size_t n_step,
                bool cross_episodes) {
                 self.check(call, {count, length, n_step, 1, {}, false, {}, cross_episodes});
             })
        .def("_sample", &Self::sample, nb::arg("call"), any("batch_size"), any("length"),
             any("n_step"), any("gamma"), any("beta"), any("out"), any("rows"),
             nb::arg("time_first") = false, any("hindsight") = nb::none(),
             nb::arg("cross_episodes") = false)
        .def("_update_priorities", &Self::update_priorities, nb::arg("call"), any("indices"),
             any("priorities"), any("serials"))
        .def("_count_steps",
             [](Self& self, nb::handle given, size_t limit) -> Any {
                 const Input<int64_t> rows({"sample", "rows"}, given);
                 const Output<int64_t> steps(rows.shape);
                 const Guard guard("sample", self);
                 for (size_t i = 0; i < rows.size(); i++)
                     steps.data()[i] = int64_t(self.table.steps_from(rows.data()[i], limit));
                 return steps.object();
             })
        .def("_clear",
             [](Self& self) {
                 const Guard guard("clear", self);
                 self.table.rings.clear();
                 if (self.table.options.frames) self.table.options.frames->restart(0);
             })
        .def(
            "_rebuild",
            [](Self& self, size_t frames) {
                const Guard guard("load_state_dict", self);
                self.table.rebuild(frames);
            },
            nb::arg("frames") = 0);
}

}  // namespace rltools_py::python
