#include "python/arrays.h"
#include "python/instantiations.h"
#include "python/threads.h"
#include "rl_tools/code_writer.h"

namespace rltools_py::python {
namespace {

nb::bytes write_code(const Instantiation& exporter, Dtype dtype, nb::handle array) {
    const Converted numbers({"export_cpp", "numbers"}, array, numpy_type(dtype));
    std::string code;
    const auto keep = [](void* to, const char* text, size_t size) noexcept {
        try {
            static_cast<std::string*>(to)->assign(text, size);
        } catch (const std::bad_alloc&) {
        }
    };
    {
        const LongCall call(HUGE_VAL);
        if (!exporter.as<Exporter>().write_code(numbers.bytes(), keep, &code) || code.empty()) {
            throw std::bad_alloc();
        }
    }
    return nb::bytes(code.data(), code.size());
}

}  // namespace

void init_export(nb::module_ module) {
    module.def("write_code", write_code);
}

}  // namespace rltools_py::python
