// The table of a DictReplayBuffer, which reads steps from nested dicts of any dtypes.
#include "python/table.h"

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

class Fields : public BoundTable {
    struct Source {
        nb::object owner;
        alignas(16) char cell[32];
    };

public:
    // `tree` nests dicts as the fields do, with each column's index at its leaf.
    Fields(nb::handle index, double alpha, const Columns& columns, nb::dict tree,
           size_t interleaved)
        : BoundTable(index, alpha, columns, {0, interleaved}, Dtype::FLOAT32),
          tree_(std::move(tree)) {
        for (const auto& column : columns)
            labels_.push_back("fields" + std::get<std::string>(column));
    }

    // With `many`, the fields have a leading time axis. With `ends`, they are whole episodes that
    // end there. Returns false, and writes nothing, unless `fields` nests plain dicts just as the
    // tree does.
    bool write(const char* call, nb::handle fields, bool many, nb::handle mask_value,
               nb::handle ends_value) {
        std::vector<Source> sources(arrays.size());
        if (!find(fields, tree_, sources)) return false;
        const size_t steps = many ? count_steps(call, sources[0]) : 1;
        const Shape leading = !many               ? step_axes_
                              : step_axes_.ndim() ? Shape{steps, step_axes_[0]}
                                                  : Shape{steps};
        std::vector<const char*> columns(arrays.size());
        for (size_t i = 0; i < sources.size(); i++) columns[i] = read(call, i, leading, sources[i]);
        const Flags mask = flags({call, "mask"}, mask_value, leading),
                    ends = flags({call, "ends"}, ends_value, leading);

        const Guard guard(call, *this);
        const LongCall long_call(4.0 * double(steps * table.rings.count * table.row_bytes));
        table.write({steps, columns.data(), mask.data(), ends.data()});
        return true;
    }

    void end_episode(const char* call, nb::handle mask_value) {
        const Flags mask = flags({call, "mask"}, mask_value, step_axes_);
        const Guard guard(call, *this);
        table.end_episodes(mask.data(), [](size_t) {});
    }

private:
    static bool find(nb::handle given, nb::handle tree, std::vector<Source>& sources) {
        if (!PyDict_CheckExact(tree.ptr())) {
            sources.at(nb::cast<size_t>(tree)).owner = nb::borrow(given);
            return !PyDict_Check(given.ptr());
        }
        if (!PyDict_CheckExact(given.ptr()) ||
            PyDict_GET_SIZE(given.ptr()) != PyDict_GET_SIZE(tree.ptr()))
            return false;
        for (const auto [name, branch] : nb::borrow<nb::dict>(tree)) {
            const nb::object value = nb::borrow(PyDict_GetItem(given.ptr(), name.ptr()));
            if (!value || !find(value, branch, sources)) return false;
        }
        return true;
    }

    size_t count_steps(const char* call, Source& first) const {
        const Name name{call, labels_[0].c_str()};
        if (!PyArray_CheckExact(first.owner.ptr()))
            first.owner = call_check("array", name, first.owner, "biufc");
        if (!PyArray_NDIM(numpy(first.owner)))
            name.fail("has shape (), expected a leading time axis.");
        return PyArray_DIM(numpy(first.owner), 0);
    }

    // A copy if it lies in the table, whose writer reads it twice.
    Flags flags(Name name, nb::handle value, const Shape& leading) const {
        if (value.is_none()) return {};
        Flags read(name, value);
        read.expect_rows(leading);
        keep_off_table(read);
        return read;
    }

    void keep_off_table(AnyArray& values) const {
        for (const rl::Column& column : table.columns) {
            values.keep_apart_from(column.field.data,
                                   table.rings.count * table.rings.length * column.field.bytes);
        }
    }

    const char* read(const char* call, size_t place, const Shape& leading, Source& source) const {
        const Array& column = arrays[place];
        if (!leading.ndim() && !column.row.ndim() &&
            read_scalar(source.owner.ptr(), column.type, source.cell)) {
            return source.cell;
        }
        const Name name{call, labels_[place].c_str()};
        Converted values = Converted::exactly(name, source.owner, column.type);
        const Shape expected = column.shape(leading);
        if (column.row.ndim() || values.shape != expected.with(1)) values.expect_rows(expected);
        keep_off_table(values);
        source.owner = values.object();
        return values.bytes();
    }

    nb::dict tree_;
    std::vector<std::string> labels_;
};

}  // namespace

void init_fields(nb::module_ module) {
    nb::class_<Fields, BoundTable>(module, "Fields")
        .def(nb::init<nb::handle, double, const Columns&, nb::dict, size_t>())
        .def("write", &Fields::write, nb::arg("call"), any("fields"), nb::arg("many"), any("mask"),
             any("ends"))
        .def("end_episode", &Fields::end_episode, nb::arg("call"), any("mask"));
}

}  // namespace rltools_py::python
