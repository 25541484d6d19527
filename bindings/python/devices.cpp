// A model on a GPU, as a function of a batch of observations.
#include "python/devices.h"

#include <memory>

#include "cuda/interface.h"
#include "python/arrays.h"
#include "python/instantiations.h"
#include "python/threads.h"

namespace rltools_py::python {
namespace {

constexpr const char* CALL = "OnPolicyRunner.collect_hybrid";

class BoundDeviceModel {
public:
    BoundDeviceModel(const Instantiation& code, Dtype dtype, int device, size_t rows, size_t inputs,
                     size_t outputs, size_t numbers)
        : type_(numpy_type(dtype)),
          rows_(rows),
          inputs_(inputs),
          outputs_(outputs),
          numbers_(numbers) {
        DeviceModel* model = nullptr;
        check_device(code.as<DeviceModelType>().create(device, rows, &model));
        model_.reset(model);
    }

    void upload(nb::handle array) {
        const Converted numbers({CALL, "the weights"}, array, type_);
        numbers.expect({numbers_});
        const LongCall call(double(numbers_) * MOVE);
        check_device(model_->upload(numbers.bytes()));
    }

    Any evaluate(nb::handle array) {
        const Converted rows({CALL, "the observations"}, array, type_);
        rows.expect({rows_, inputs_});
        const AnyOutput result(type_, {rows_, outputs_});
        const size_t bytes_in = rows.byte_count(), bytes_out = result.byte_count();
        {
            const LongCall call(HUGE_VAL);
            std::memcpy(model_->inputs(), rows.bytes(), bytes_in);
            check_device(model_->evaluate());
            std::memcpy(result.bytes(), model_->outputs(), bytes_out);
        }
        return result.object();
    }

private:
    struct Destroy {
        void operator()(DeviceModel* model) const { model->destroy(); }
    };

    std::unique_ptr<DeviceModel, Destroy> model_;
    int type_;
    size_t rows_, inputs_, outputs_, numbers_;
};

}  // namespace

void init_devices(nb::module_ module) {
    nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
        try {
            std::rethrow_exception(thrown);
        } catch (const DeviceFailure& failure) {
            const nb::object type = nb::module_::import_("rltools_py._errors").attr("DeviceError");
            PyErr_SetString(type.ptr(), failure.what());
        }
    });
    nb::class_<BoundDeviceModel>(module, "DeviceModel")
        .def(nb::init<const Instantiation&, Dtype, int, size_t, size_t, size_t, size_t>())
        .def("upload", &BoundDeviceModel::upload)
        .def("evaluate", &BoundDeviceModel::evaluate);
}

}  // namespace rltools_py::python
