// MuJoCo's C library, on a model and on data that its Python package made. They stay opaque here,
// so this needs no MuJoCo to be built, and no compiler to be used.
#pragma once

#include <string>
#include <vector>

namespace rltools_py::rl {

// A row of state is MuJoCo's integration state, and then the fields that the functions read. Any
// slot can therefore step any environment.
class Mujoco {
public:
    // One thread's mjData.
    struct Workspace {
        void* data;
        double* controls;
        std::vector<const double*> fields;
    };
    struct Settings {
        size_t frame_skip, controls, integration_size;
        int integration_signature, position_and_velocity_signature;
        std::vector<size_t> field_sizes;
        bool needs_forces, needs_momenta;  // which a step does not work out by itself
        double step_work;
    };

    // `library` is the path of the one that is loaded.
    Mujoco(const std::string& library, const void* model, Settings settings,
           std::vector<Workspace> slots);

    // These return what went wrong, or nothing.
    // Completes a row of which only the positions and velocities, after the time, are set.
    std::string start(size_t slot, double* row) const;
    std::string step(size_t slot, const double* before, const double* controls,
                     double* after) const;

    // How many may be used at once. A callback may be Python's, which must stay on one thread.
    size_t usable_slots() const;

    const Settings settings;

private:
    template <class Work>
    std::string guarded(const Workspace& slot, Work work) const;
    void read(const Workspace& slot, double* row) const;

    using Stage = void (*)(const void* model, void* data);
    Stage step_, forward_, reset_, forces_, momenta_;
    void (*get_state_)(const void* model, const void* data, double* state, int signature);
    void (*set_state_)(const void* model, void* data, const double* state, int signature);
    void* (*set_log_handler_)(void* handler);
    std::vector<void* const*> callbacks_;

    const void* model_;
    std::vector<Workspace> slots_;
};

}  // namespace rltools_py::rl
