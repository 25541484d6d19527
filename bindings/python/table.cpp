// The storage of DictReplayBuffer: one ring, with columns of any dtype.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/storage.h"

namespace rltools_py::python {
namespace {

// Puts a plain scalar into `cell` if that keeps it as the slow path would.
bool read_scalar(PyObject* value, int type, void* cell) {
    if (PyFloat_Check(value) && type == NPY_FLOAT32) {
        *static_cast<float*>(cell) = float(PyFloat_AS_DOUBLE(value));
    } else if (PyFloat_Check(value) && type == NPY_FLOAT64) {
        *static_cast<double*>(cell) = PyFloat_AS_DOUBLE(value);
    } else if (PyBool_Check(value) && type == NPY_BOOL) {
        *static_cast<bool*>(cell) = value == Py_True;
    } else if (PyLong_CheckExact(value) && type == NPY_INT64) {
        int overflow;
        *static_cast<int64_t*>(cell) = PyLong_AsLongLongAndOverflow(value, &overflow);
        return !overflow;
    } else if (PyArray_IsScalar(value, Generic)) {
        const nb::object dtype =
            checked(reinterpret_cast<PyObject*>(PyArray_DescrFromScalar(value)));
        if (reinterpret_cast<PyArray_Descr*>(dtype.ptr())->type_num != type) return false;
        PyArray_ScalarAsCtype(value, cell);
    } else {
        return false;
    }
    return true;
}

class Table : public Storage {
    struct Source {
        nb::object owner;
        const char* data = nullptr;
        alignas(16) char cell[32];
    };

public:
    // `tree` nests dicts as the fields do, with each column's place at its leaf.
    Table(const nb::dict& index, size_t length, double alpha, const nb::list& columns,
          nb::dict tree, std::vector<std::string> labels, std::vector<size_t> flag_columns)
        : Storage(index, 1, length, alpha, columns),
          tree_(std::move(tree)),
          labels_(std::move(labels)),
          flag_columns_(std::move(flag_columns)) {}

    // `count` is None for one row. With `ends`, the rows are whole episodes that end there.
    // Returns false, and writes nothing, unless `fields` nests plain dicts just as the tree does.
    bool write(const char* call, nb::handle fields, nb::handle count, nb::handle ends_value) {
        const Shape leading = count.is_none() ? Shape{} : Shape{nb::cast<size_t>(count)};
        std::vector<Source> sources(columns_.size());
        if (!find(fields, tree_, sources)) return false;
        for (size_t i = 0; i < sources.size(); i++) read(call, i, leading, sources[i]);
        Flags ends;
        if (!ends_value.is_none()) {
            ends = Flags({call, "ends"}, ends_value);
            ends.expect(leading);
        }

        const Hold hold(call, *this);
        const size_t rows = leading.size(), kept = std::min(rows, rings.length),
                     dropped = rows - kept;
        const LongCall long_call(4.0 * kept * row_bytes_);
        if (ends.data() && rows) rings.end_episode(0);
        const size_t first = rings.vacate(0, rows),
                     before_wrap = std::min(kept, rings.length - first);
        for (size_t i = 0; i < sources.size(); i++) {
            const kernels::Field& field = columns_[i].field;
            const char* from = sources[i].data + dropped * field.bytes;
            kernels::copy_to_storage(field.data + first * field.bytes, from,
                                     before_wrap * field.bytes);
            if (kept == before_wrap) continue;
            kernels::copy_to_storage(field.data, from + before_wrap * field.bytes,
                                     (kept - before_wrap) * field.bytes);
        }
        for (size_t i = 0; i < kept; i++) {
            const size_t row = rings.after(first, i);
            rings.set_end(row, (ends.data() && ends.data()[dropped + i]) || is_flagged(row));
        }
        rings.commit(0, first, kept);
        return true;
    }

    void end_episode() {
        const Hold hold("DictReplayBuffer.end_episode", *this);
        rings.end_episode(0);
    }

    nb::object sample_columns(const char* call, nb::handle batch_size, nb::handle length,
                              nb::handle beta) {
        const Request request(call, batch_size, length, beta);
        const double work = admit(request);
        const Output<int64_t> indices({request.count});
        const Output<float> weights({request.count});
        nb::list results;
        std::vector<kernels::Gathering> fields;
        for (const Column& column : columns_) {
            const nb::object result = new_array(column.type, column.shape(request.leading));
            fields.push_back({column.field, nullptr, PyArray_BYTES(numpy(result))});
            results.append(result);
        }
        const Hold hold(call, *this);
        {
            LongCall long_call(work);
            sample(request, 0, indices.data(), weights.data(), long_call, [&](const int64_t* rows) {
                for (kernels::Gathering& field : fields) field.rows = rows;
                gather(fields, request.rows(), long_call);
            });
        }
        return nb::make_tuple(results, indices.object(), weights.object());
    }

private:
    static bool find(nb::handle given, nb::handle tree, std::vector<Source>& sources) {
        if (!PyDict_CheckExact(tree.ptr())) {
            sources.at(nb::cast<size_t>(tree)).owner = nb::borrow(given);
            return !PyDict_Check(given.ptr());
        }
        if (!PyDict_CheckExact(given.ptr()) ||
            PyDict_GET_SIZE(given.ptr()) != PyDict_GET_SIZE(tree.ptr())) {
            return false;
        }
        for (const auto [name, branch] : nb::borrow<nb::dict>(tree)) {
            const nb::object value = nb::borrow(PyDict_GetItem(given.ptr(), name.ptr()));
            if (!value || !find(value, branch, sources)) return false;
        }
        return true;
    }

    void read(const char* call, size_t place, const Shape& leading, Source& source) const {
        const Column& column = columns_[place];
        if (!leading.ndim() && !column.row.ndim() &&
            read_scalar(source.owner.ptr(), column.type, source.cell)) {
            source.data = source.cell;
            return;
        }
        const Name name{call, labels_.at(place).c_str()};
        nb::object array = shared_ndarray(source.owner);
        const bool same_type = array && PyArray_TYPE(numpy(array)) == column.type;
        const bool floats =
            array && PyArray_ISFLOAT(numpy(array)) && PyTypeNum_ISFLOAT(column.type);
        if (!same_type && !floats)
            array = call_check("field", name, source.owner, column.array.attr("dtype"));
        Converted values(name, array, column.type);
        const Shape expected = column.shape(leading);
        if (column.row.ndim() || values.shape != expected.with(1)) values.expect_rows(expected);
        for (const Column& other : columns_) {
            values.keep_apart_from(other.field.data, rings.length * other.field.bytes);
        }
        source.owner = values.object();
        source.data = PyArray_BYTES(numpy(source.owner));
    }

    bool is_flagged(size_t row) const {
        for (size_t place : flag_columns_) {
            const Column& column = columns_[place];
            PyArrayObject* array = numpy(column.array);
            const auto nonzero = PyDataType_GetArrFuncs(PyArray_DESCR(array))->nonzero;
            for (size_t at = 0; at < column.field.bytes; at += PyArray_ITEMSIZE(array)) {
                if (nonzero(column.field.data + row * column.field.bytes + at, array)) return true;
            }
        }
        return false;
    }

    nb::dict tree_;
    std::vector<std::string> labels_;
    std::vector<size_t> flag_columns_;
};

}  // namespace

void init_table(Modules modules) {
    nb::class_<Table, Storage>(modules.root, "Table")
        .def(nb::init<const nb::dict&, size_t, double, const nb::list&, nb::dict,
                      std::vector<std::string>, std::vector<size_t>>())
        .def("write", &Table::write, any("call"), any("fields"), any("count"), any("ends"))
        .def("end_episode", &Table::end_episode)
        .def("sample", &Table::sample_columns, any("call"), any("batch_size"), any("length"),
             any("beta"));
}

}  // namespace rltools_py::python
