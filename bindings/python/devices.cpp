#include "python/devices.h"

#include "python/network.h"
#include "python/shapes.h"

namespace rltools_py::python {
namespace {

// A second CPU device: it has weights and staging memory of its own, as a GPU has.
template <class T>
class SecondCpu final : public StagedModel<T>, drivers::Progress {
public:
    SecondCpu(const Network<T>& network, const drivers::Plan& plan, size_t rows)
        : rows_(rows),
          numbers_(plan.parameters + plan.constants),
          inputs_(rows * plan.inputs),
          outputs_(rows * plan.outputs),
          model_(network, plan, numbers_.data(), nullptr) {}

    const char* upload(const T* numbers) noexcept override {
        std::copy_n(numbers, numbers_.size(), numbers_.data());
        return guarded([&] { model_.prepare(workspace_, TILE_ROWS); });
    }
    const char* evaluate(const uint8_t* reset, T* state) noexcept override {
        return guarded([&] {
            model_.evaluate(workspace_,
                            {rows_, inputs_.data(), outputs_.data(), rows_, reset, state}, *this);
        });
    }
    T* inputs() noexcept override { return inputs_.data(); }
    const T* outputs() noexcept override { return outputs_.data(); }
    void destroy() noexcept override { delete this; }

private:
    template <class Function>
    static const char* guarded(Function function) noexcept {
        try {
            return function(), nullptr;
        } catch (const std::bad_alloc&) {
            return "out of memory";
        }
    }
    void check() override {}

    size_t rows_;
    drivers::Buffer<T> numbers_, inputs_, outputs_;
    drivers::Model<T> model_;
    typename drivers::Model<T>::Workspace workspace_;
};

template <class T>
void bind(nb::module_ module) {
    nb::class_<Staged<T>>(module, "Staged")
        .def("__init__",
             [](Staged<T>* self, const BoundNetwork<T>& network, size_t rows) {
                 const drivers::Plan& plan = network.model.plan;
                 new (self) Staged<T>{{new SecondCpu<T>(network.model.network, plan, rows), {}},
                                      rows,
                                      plan.inputs,
                                      plan.outputs,
                                      network.values.size(),
                                      plan.state_size};
             })
        .def("__init__",
             [](Staged<T>* self, const LoadedShape& shape, int device, size_t rows, size_t inputs,
                size_t outputs, size_t numbers) {
                 StagedModel<T>* model = nullptr;
                 check_device(shape.as<StagedModelType<T>>().create(device, rows, &model));
                 new (self) Staged<T>{{model, {}}, rows, inputs, outputs, numbers, 0};
             })
        .def("upload", [](Staged<T>& self, nb::handle array) {
            const Input<T> numbers({"OnPolicyRunner.collect_hybrid", "the weights"}, array);
            numbers.expect({self.numbers});
            const LongCall call(self.numbers * drivers::MOVE);
            check_device(self.model->upload(numbers.data()));
        });
}

}  // namespace

void init_devices(Modules modules) {
    nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
        try {
            std::rethrow_exception(thrown);
        } catch (const DeviceFailure& failure) {
            const nb::object type = nb::module_::import_("rltools_py._errors").attr("DeviceError");
            PyErr_SetString(type.ptr(), failure.what());
        }
    });
    bind<float>(modules.float32);
    bind<double>(modules.float64);
}

}  // namespace rltools_py::python
