#include "rl/mujoco.h"

#include <dlfcn.h>

#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <stdexcept>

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

}  // namespace

Mujoco::Mujoco(const std::string& library, const void* model, Settings given,
               std::vector<Workspace> slots)
    : settings(std::move(given)), model_(model), slots_(std::move(slots)) {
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
std::string Mujoco::guarded(const Workspace& slot, Work work) const {
    thread_local Attempt own;
    own.problem[0] = 0;
    attempt = &own;
    set_log_handler_(reinterpret_cast<void*>(on_message));
    if (!setjmp(own.way_out)) work();
    // This frees the stack, and lets each kind of warning be given again.
    if (own.problem[0] && !setjmp(own.way_out)) reset_(model_, slot.data);
    set_log_handler_(nullptr);
    attempt = nullptr;
    return own.problem;
}

void Mujoco::read(const Workspace& slot, double* row) const {
    if (settings.needs_momenta) momenta_(model_, slot.data);
    get_state_(model_, slot.data, row, settings.integration_signature);
    row += settings.integration_size;
    for (size_t i = 0; i < slot.fields.size(); i++)
        row = std::copy_n(slot.fields[i], settings.field_sizes[i], row);
}

std::string Mujoco::start(size_t index, double* row) const {
    const Workspace& slot = slots_[index];
    return guarded(slot, [&] {
        reset_(model_, slot.data);
        set_state_(model_, slot.data, row + 1, settings.position_and_velocity_signature);
        forward_(model_, slot.data);
        read(slot, row);
    });
}

std::string Mujoco::step(size_t index, const double* before, const double* controls,
                         double* after) const {
    const Workspace& slot = slots_[index];
    return guarded(slot, [&] {
        set_state_(model_, slot.data, before, settings.integration_signature);
        std::copy_n(controls, settings.controls, slot.controls);
        for (size_t i = 0; i < settings.frame_skip && !attempt->problem[0]; i++)
            step_(model_, slot.data);
        if (settings.needs_forces) forces_(model_, slot.data);
        read(slot, after);
    });
}

}  // namespace rltools_py::rl
