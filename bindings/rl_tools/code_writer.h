// Writes a model of one architecture as rl-tools' C++ checkpoint.
#pragma once

#include <cstddef>

namespace rltools_py {

class Exporter {
public:
    using Sink = void (*)(void* context, const char* text, size_t size) noexcept;

    // `numbers` holds each layer's arrays, end to end. False if that fails.
    virtual bool write_code(const void* numbers, Sink sink, void* context) const noexcept = 0;

protected:
    ~Exporter() = default;
};

}  // namespace rltools_py
