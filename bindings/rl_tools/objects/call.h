// Calls a user's function on rl-tools' objects and on numbers. It comes before the user's header,
// and gives that the operations on all of these objects.
#pragma once

#include "rl_tools/objects/model.h"
#include "rl_tools/objects/on_policy_runner.h"
#include "rl_tools/objects/replay_buffer.h"
#include "rl_tools/objects/running_normalizer.h"

namespace rltools_py::components::objects {

// As `templates.call` reads it.
struct CallResult {
    uint64_t format;  // as in ObjectField; 0 for none
    unsigned char bytes[8];

    template <class Stored>
    void keep(char stored_format, Stored number) {
        format = uint64_t(stored_format);
        std::memcpy(bytes, &number, sizeof(number));
    }
};

// Its arguments are the result's place, and then the function's.
template <class Function, class... Arguments>
class Call final : public ObjectFunction {
public:
    using Interface = ObjectFunction;

    void run(ObjectCall& call) const noexcept override {
        guarded(call, [&] { invoke(call, std::index_sequence_for<Arguments...>{}); });
    }

private:
    template <size_t... INDEX>
    static void invoke(ObjectCall& call, std::index_sequence<INDEX...>) {
        Device<> device;
        const auto function = [&] {
            return Function::call(device, *static_cast<Arguments*>(call.arguments[INDEX + 1])...);
        };
        using Result = decltype(function());
        static_assert(std::is_void_v<Result> || std::is_arithmetic_v<Result>,
                      "templates.call: the function must return a number, or nothing");
        auto& result = *static_cast<CallResult*>(call.arguments[0]);
        if constexpr (std::is_same_v<Result, bool>) {
            result.keep<bool>('?', function());
        } else if constexpr (std::is_floating_point_v<Result>) {
            result.keep<double>('d', function());
        } else if constexpr (std::is_unsigned_v<Result>) {
            result.keep<uint64_t>('Q', function());
        } else if constexpr (std::is_integral_v<Result>) {
            result.keep<int64_t>('q', function());
        } else {
            function();
        }
    }
};

}  // namespace rltools_py::components::objects
