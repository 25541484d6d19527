// MuJoCo's C library, on models and on data that its Python package made. They stay opaque here,
// so this needs no MuJoCo to be built, and no compiler to be used.
#pragma once

#include <string>
#include <vector>

#include "ops/attributes.h"

namespace rltools_py::rl {

// A simulation is its integration state, its model's varied arrays, and its constants. Those are
// the varied arrays as mj_setConst last saw them, and then the bytes that it derived from them. Any
// slot can therefore step any simulation.
class Mujoco {
public:
    struct Bytes {
        char* data;
        size_t size;
    };
    // One thread's mjModel and mjData, and their arrays. All have one model unless it varies.
    struct Slot {
        void *model, *data;
        std::vector<Bytes> varied, derived;
        std::vector<ops::ArrayView> fields;
    };
    // An array of mjData that is no part of the state.
    struct Field {
        std::string blank;                 // its bytes in new data
        bool needs_forces, needs_momenta;  // which a step does not work out by itself
    };
    struct Settings {
        size_t state_size, moving_size;  // the second is that of the time, qpos and qvel
        int signature;
        std::vector<Field> fields;
        double step_work;
    };
    // One simulation, and where its results go.
    struct Simulation {
        const double *state, *varied, *constants;
        double *next_state, *next_constants;
        const std::vector<size_t>& fields;  // those to read
        double* const* field_values;
    };
    struct Problem {
        std::string text;  // empty if there is none
        bool is_instability;
    };

    // `library` is the path of the one that is loaded.
    Mujoco(const std::string& library, Settings settings, std::vector<Slot> slots);

    // That many of mj_step, or for 0, mj_forward. It runs in the calling thread's slot.
    Problem run(const Simulation& simulation, size_t steps) const;
    // Fills the fields as new data has them.
    void clear_fields(const Simulation& simulation) const;

    // How many threads may use it. A callback may be Python's, which must stay on one thread.
    size_t usable_slots() const;
    size_t field_size(size_t field) const { return slots_[0].fields[field].size(); }

    const Settings settings;
    const size_t varied_size, constants_size;  // in doubles

private:
    template <class Work>
    std::string guarded(const Slot& slot, Work work) const;
    void set_model(const Slot& slot, const Simulation& simulation) const;
    void blank_fields(const Slot& slot, const Simulation& simulation) const;
    void read_fields(const Slot& slot, const Simulation& simulation) const;

    using Stage = void (*)(void* model, void* data);
    Stage step_, forward_, reset_, forces_, momenta_, set_constants_;
    void (*get_state_)(const void* model, const void* data, double* state, int signature);
    void (*set_state_)(const void* model, void* data, const double* state, int signature);
    void* (*set_log_handler_)(void* handler);
    std::vector<void* const*> callbacks_;
    std::vector<Slot> slots_;
};

}  // namespace rltools_py::rl
