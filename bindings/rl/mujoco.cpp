#include "rl/mujoco.h"

#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <stdexcept>

#include "core/pool.h"

namespace rltools_py::rl {
namespace {

// The start of mjLogMessage.
struct Message {
    enum { WARNING = 2, ERROR = 3 };
    int level, topic;
    char subject[1024];
};

struct Attempt {
    std::jmp_buf way_out;
    void* handler_before;
    char problem[sizeof(Message::subject)];
};
thread_local Attempt* attempt = nullptr;

// In place of MuJoCo's own, which writes a file into the working folder, and exits on an error.
void on_message(const Message* message) {
    if (message->level >= Message::WARNING && !attempt->problem[0])
        std::snprintf(attempt->problem, sizeof(attempt->problem), "%s", message->subject);
    if (message->level >= Message::ERROR) std::longjmp(attempt->way_out, 1);
}

// Importing mujoco installs a clock for its profiler, which takes a quarter of a small model's
// step. It goes on for everyone else.
using Clock = double (*)();
Clock their_clock = nullptr;
double clock_unless_ours() {
    return attempt ? 0 : their_clock();
}

size_t doubles_for(const std::vector<Mujoco::Bytes>& arrays) {
    size_t bytes = 0;
    for (const Mujoco::Bytes& array : arrays) bytes += array.size;
    return (bytes + sizeof(double) - 1) / sizeof(double);
}

void scatter(const double* row, const std::vector<Mujoco::Bytes>& arrays) {
    const char* from = reinterpret_cast<const char*>(row);
    for (const Mujoco::Bytes& array : arrays) {
        std::memcpy(array.data, from, array.size);
        from += array.size;
    }
}

void gather(const std::vector<Mujoco::Bytes>& arrays, double* row) {
    char* to = reinterpret_cast<char*>(row);
    for (const Mujoco::Bytes& array : arrays) to = std::copy_n(array.data, array.size, to);
}

}  // namespace

Mujoco::Mujoco(const std::string& library, Settings given, std::vector<Slot> slots)
    : settings(std::move(given)),
      varied_size(doubles_for(slots.at(0).varied)),
      constants_size(varied_size + doubles_for(slots[0].derived)),
      slots_(std::move(slots)) {
    void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_NOLOAD);
    const auto find = [&](auto& target, const std::string& name) {
        void* symbol = handle ? dlsym(handle, name.c_str()) : nullptr;
        if (!symbol) throw std::invalid_argument(library + " is not loaded, or has no " + name);
        target = reinterpret_cast<std::decay_t<decltype(target)>>(symbol);
    };
    find(step_, "mj_step");
    find(forward_, "mj_forward");
    find(reset_, "mj_resetData");
    find(forces_, "mj_rnePostConstraint");
    find(momenta_, "mj_subtreeVel");
    find(set_constants_, "mj_setConst");
    find(get_state_, "mj_getState");
    find(set_state_, "mj_setState");
    find(set_log_handler_, "_mjPRIVATE_setTlsLogHandler");  // as its Python package uses
    for (const std::string name :
         {"passive", "control", "contactfilter", "sensor", "act_dyn", "act_gain", "act_bias"})
        find(callbacks_.emplace_back(), "mjcb_" + name);
    Clock* clock;
    find(clock, "mjcb_time");
    if (*clock && *clock != clock_unless_ours) {
        their_clock = *clock;
        *clock = clock_unless_ours;
    }
}

size_t Mujoco::usable_slots() const {
    const auto is_set = [](void* const* callback) { return *callback != nullptr; };
    return std::any_of(callbacks_.begin(), callbacks_.end(), is_set) ? 1 : slots_.size();
}

// The work may be left by a jump, so it must own nothing.
template <class Work>
std::string Mujoco::guarded(const Slot& slot, Work work) const {
    if (attempt) return "it was called from inside one of its own callbacks.";
    thread_local Attempt own;
    own.problem[0] = 0;
    attempt = &own;
    own.handler_before = set_log_handler_(reinterpret_cast<void*>(on_message));
    if (!setjmp(own.way_out)) work();
    // This frees the stack, and lets each kind of warning be given again.
    if (own.problem[0] && !setjmp(own.way_out)) reset_(slot.model, slot.data);
    set_log_handler_(own.handler_before);
    attempt = nullptr;
    return own.problem;
}

void Mujoco::set_model(const Slot& slot, const Simulation& simulation) const {
    if (!varied_size) return;
    scatter(simulation.varied, slot.varied);
    scatter(simulation.constants + varied_size, slot.derived);
    std::copy_n(simulation.constants, constants_size, simulation.next_constants);
    if (!std::memcmp(simulation.varied, simulation.constants, varied_size * sizeof(double))) return;
    set_constants_(slot.model, slot.data);
    std::copy_n(simulation.varied, varied_size, simulation.next_constants);
    gather(slot.derived, simulation.next_constants + varied_size);
}

// MuJoCo writes only a part of some, and the rest must not be another simulation's.
void Mujoco::blank_fields(const Slot& slot, const Simulation& simulation) const {
    for (const size_t field : simulation.fields) {
        const std::string& blank = settings.fields[field].blank;
        std::memcpy(slot.fields[field].data, blank.data(), blank.size());
    }
}

void Mujoco::read_fields(const Slot& slot, const Simulation& simulation) const {
    for (size_t i = 0; i < simulation.fields.size(); i++) {
        const ops::ArrayView& field = slot.fields[simulation.fields[i]];
        double* values = simulation.field_values[i];
        for (size_t k = 0, size = field.size(); k < size; k++)
            values[k] = field.read(field.data + k * field.item_bytes);
    }
}

void Mujoco::clear_fields(const Simulation& simulation) const {
    const Slot& slot = slots_.at(pool::thread_index());
    blank_fields(slot, simulation);
    read_fields(slot, simulation);
}

Mujoco::Problem Mujoco::run(const Simulation& simulation, size_t steps) const {
    const Slot& slot = slots_.at(pool::thread_index());
    bool needs_forces = false, needs_momenta = false;
    for (const size_t field : simulation.fields) {
        needs_forces |= settings.fields[field].needs_forces;
        needs_momenta |= settings.fields[field].needs_momenta;
    }
    const std::string text = guarded(slot, [&] {
        set_model(slot, simulation);
        blank_fields(slot, simulation);
        set_state_(slot.model, slot.data, simulation.state, settings.signature);
        if (!steps) forward_(slot.model, slot.data);
        for (size_t i = 0; i < steps && !attempt->problem[0]; i++) step_(slot.model, slot.data);
        if (needs_forces) forces_(slot.model, slot.data);
        if (needs_momenta) momenta_(slot.model, slot.data);
        get_state_(slot.model, slot.data, simulation.next_state, settings.signature);
        read_fields(slot, simulation);
    });
    if (!text.empty()) return {text, text.find("unstable") != std::string::npos};
    // MuJoCo itself would notice this only at the start of its next step.
    const auto is_tame = [](double number) { return std::abs(number) <= 1e10; };
    if (std::all_of(simulation.next_state + 1, simulation.next_state + settings.moving_size,
                    is_tame))
        return {"", false};
    return {"Nan, Inf or huge value in QPOS or QVEL. The simulation is unstable.", true};
}

}  // namespace rltools_py::rl
