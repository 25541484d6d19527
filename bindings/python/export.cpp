#include "interfaces/exporter.h"
#include "python/arrays.h"
#include "python/shapes.h"
#include "python/threads.h"

namespace rltools_py::python {
namespace {

template <class T>
nb::bytes write_code(const LoadedShape& shape, nb::handle array) {
    const Input<T> numbers({"export_cpp", "numbers"}, array);
    std::string code;
    const auto keep = [](void* to, const char* text, size_t size) noexcept {
        try {
            static_cast<std::string*>(to)->assign(text, size);
        } catch (const std::bad_alloc&) {
        }
    };
    {
        const LongCall call(HUGE_VAL);
        if (!shape.as<Exporter<T>>().write_code(numbers.data(), keep, &code) || code.empty()) {
            throw std::bad_alloc();
        }
    }
    return nb::bytes(code.data(), code.size());
}

}  // namespace

void init_export(Modules modules) {
    modules.float32.def("write_code", write_code<float>);
    modules.float64.def("write_code", write_code<double>);
}

}  // namespace rltools_py::python
