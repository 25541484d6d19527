// The base class of ReplayBuffer. `add` is its public method, with no Python in between.
#include <array>

#include "python/instantiations.h"
#include "python/replay_reader.h"
#include "python/table.h"
#include "rl/table_sink.h"

namespace rltools_py::python {
namespace {

using namespace rl;

struct StepArguments {
    nb::handle observation, action, reward, next_observation, terminated, truncated;
    nb::handle privileged, next_privileged, state, next_state, action_mask, next_action_mask, mask;
};

class Replay : public BoundTable {
public:
    // The columns are those of ReplayColumn, all in `storage`. The absent ones have a width of 0.
    Replay(const std::string& name, Dtype dtype, nb::handle index, double alpha,
           const Columns& columns, nb::handle storage, size_t horizon, const Instantiation* row,
           Frames* frames, nb::handle stack)
        : BoundTable(index, alpha, columns,
                     {horizon, false, row ? &row->as<ReplayRow>() : nullptr, frames}, dtype, stack),
          frames_(frames ? nb::find(frames) : nb::none()),
          add_(name + ".add"),
          extend_(name + ".extend"),
          dtype_(dtype),
          storage_(PyArray_BYTES(numpy(storage))),
          storage_bytes_(PyArray_NBYTES(numpy(storage))),
          is_flat_(arrays.at(OBSERVATIONS).row.ndim() == 1 &&
                   arrays[OBSERVATIONS].type == numpy_type(dtype)) {
        drops_empty_columns = true;
        for (size_t i = 0; i < arrays.size(); i++) widths_.at(i) = arrays[i].row.size();
    }

    void add(const StepArguments& given) {
        with_float(dtype_,
                   [&](auto zero) { write<decltype(zero)>(add_.c_str(), given, step_axes_, 1); });
    }

    void extend(StepArguments given) {
        const char* call = extend_.c_str();
        const Name name{call, "observation"};
        const nb::object observations = to_ndarray(name, given.observation);
        if (!PyArray_NDIM(numpy(observations)))
            name.fail("has shape (), expected a leading time axis.");
        given.observation = observations;
        const size_t steps = PyArray_DIM(numpy(observations), 0);
        const Shape leading = step_axes_.ndim() ? Shape{steps, step_axes_[0]} : Shape{steps};
        with_float(dtype_, [&](auto zero) { write<decltype(zero)>(call, given, leading, steps); });
    }

    void end_episode(const char* call, nb::handle mask) {
        ReplayReader<float> reader(call, step_axes_, nullptr, 0);
        const uint8_t* chosen = mask.is_none() ? nullptr : reader.flags("mask", mask);
        const Guard guard(call, *this);
        truncate_episodes(table, dtype_, chosen);
    }

private:
    [[noreturn]] static void refuse_optional(Name name, nb::handle value, int column) {
        const std::string setting = column >= MASKS    ? "mask_dim."
                                    : column >= STATES ? "state_dim."
                                                       : "privileged_dim.";
        name.fail((value.is_none() ? "is None, expected an array: the buffer has a "
                                   : "was given, expected None: the buffer has no ") +
                  setting);
    }

    template <class T>
    [[gnu::always_inline]] const T* optional(ReplayReader<T>& reader, Name name, nb::handle value,
                                             int column) const {
        if (value.is_none() != !widths_[column]) refuse_optional(name, value, column);
        return value.is_none() ? nullptr : reader.numbers(name.argument, value, widths_[column]);
    }

    template <class T>
    void write(const char* call, const StepArguments& given, const Shape& leading, size_t count) {
        ReplayReader<T> reader(call, leading, storage_, storage_bytes_);
        const auto bytes = [](const T* numbers) { return reinterpret_cast<const char*>(numbers); };
        const auto observed = [&](const char* argument, nb::handle value) {
            const Array& like = arrays[OBSERVATIONS];
            return is_flat_ ? bytes(reader.numbers(argument, value, widths_[OBSERVATIONS]))
                            : reader.shaped(argument, value, like.type, like.shape(leading));
        };
        const auto legal = [&](const char* argument, nb::handle value) -> const char* {
            if (value.is_none() != !widths_[MASKS]) refuse_optional({call, argument}, value, MASKS);
            return value.is_none()
                       ? nullptr
                       : reader.shaped(argument, value, NPY_BOOL, arrays[MASKS].shape(leading));
        };
        const char* const columns[REPLAY_COLUMNS] = {
            observed("observation", given.observation),
            bytes(reader.numbers("action", given.action, widths_[ACTIONS])),
            bytes(reader.numbers("reward", given.reward, 0)),
            observed("next_observation", given.next_observation),
            bytes(reader.flags_as_numbers("terminated", given.terminated)),
            bytes(given.truncated.ptr() == Py_False
                      ? reader.zeros()
                      : reader.flags_as_numbers("truncated", given.truncated)),
            bytes(optional(reader, {call, "privileged"}, given.privileged, PRIVILEGED)),
            bytes(optional(reader, {call, "next_privileged"}, given.next_privileged, PRIVILEGED)),
            bytes(optional(reader, {call, "state"}, given.state, STATES)),
            bytes(optional(reader, {call, "next_state"}, given.next_state, STATES)),
            legal("action_mask", given.action_mask),
            legal("next_action_mask", given.next_action_mask)};
        const uint8_t* mask = given.mask.is_none() ? nullptr : reader.flags("mask", given.mask);
        const Guard guard(call, *this);
        const LongCall long_call(4.0 * double(count * table.rings.count * table.row_bytes));
        table.write({count, columns, mask});
    }

    nb::object frames_;
    std::string add_, extend_;
    Dtype dtype_;
    const char* storage_;
    size_t storage_bytes_;
    std::array<size_t, REPLAY_COLUMNS> widths_{};
    bool is_flat_;  // the observations are rows of its dtype
};

// Views of the first `count` frames' bytes, for which it makes room.
Any chunks(nb::pointer_and_handle<Frames> self, size_t count) {
    Frames& frames = *self.p;
    frames.reserve(count);
    nb::list views;
    for (size_t first = 0; first < count; first += frames.chunk_frames) {
        views.append(view(self.h, NPY_UINT8, frames.chunk(first / frames.chunk_frames),
                          {std::min(frames.chunk_frames, count - first), frames.frame_bytes}));
    }
    return views;
}

// The bytes of the stacks that rows of numbers name.
Any take_frames(const Frames& frames, nb::handle given) {
    const Converted ids({"rltools_py", "frames"}, given, NPY_UINT32);
    const size_t count = ids.leading(frames.depth).size();
    const AnyOutput stacks(NPY_UINT8, {count, frames.stack_bytes()});
    for (size_t i = 0; i < count; i++) {
        const auto* stack = reinterpret_cast<const Frames::Id*>(ids.bytes()) + i * frames.depth;
        frames.copy_out(stack, stacks.bytes() + i * frames.stack_bytes(), stack);
    }
    return stacks.object();
}

template <auto METHOD>
void bind_writer(nb::class_<Replay, BoundTable>& type, const char* name, const char* doc) {
    using H = nb::handle;
    type.def(
        name,
        [name](Replay& self, H observation, H action, H reward, H next_observation, H terminated,
               H truncated, H privileged, H next_privileged, H state, H next_state, H mask,
               H action_mask, H next_action_mask) {
            if (!self.refusal.empty() || is_tracing()) {
                call(nb::find(&self).attr("_write_in_python"), name, mask, observation, action,
                     reward, next_observation, terminated, truncated, privileged, next_privileged,
                     state, next_state, action_mask, next_action_mask);
                return;
            }
            (self.*METHOD)({observation, action, reward, next_observation, terminated, truncated,
                            privileged, next_privileged, state, next_state, action_mask,
                            next_action_mask, mask});
        },
        any("observation"), any("action"), any("reward"), any("next_observation"),
        any("terminated"), any("truncated") = false, nb::kw_only(), any("privileged") = nb::none(),
        any("next_privileged") = nb::none(), any("state") = nb::none(),
        any("next_state") = nb::none(), any("mask") = nb::none(), any("action_mask") = nb::none(),
        any("next_action_mask") = nb::none(), doc);
}

constexpr const char* ADD_DOC = R"(Stores one step.

With `num_envs`, it stores a step of each environment, and every argument starts with that axis.

Args:
    observation: `[observation_dim]`, from before the step.
    action: `[action_dim]`.
    reward: A number.
    next_observation: `[observation_dim]`. At an episode's end, this is its final observation.
    terminated: Whether the episode has reached a terminal state.
    truncated: Whether it was cut short, as by a time limit.
    privileged: `[privileged_dim]`, for a buffer that has that width.
    next_privileged: The same, after the step.
    state: `[state_dim]`, for a buffer that has that width.
    next_state: The same, after the step.
    mask: `[num_envs]` bools, which say whose steps to store. By default all are stored.
    action_mask: `[mask_dim]` bools for the legal actions, for a buffer that has that width.
    next_action_mask: The same, after the step.
)";

constexpr const char* EXTEND_DOC = R"(Stores many steps.

It takes the arguments of `add`, each with a time axis of any length in front.
)";

}  // namespace

void init_replay(nb::module_ module) {
    using nb::arg;
    nb::class_<Frames>(module, "Frames")
        .def(nb::init<size_t, size_t, size_t>())
        .def_prop_ro("used", &Frames::used)
        .def_ro("most", &Frames::most)
        .def("chunks", chunks)
        .def("take", take_frames);

    nb::class_<Replay, BoundTable> type(module, "Replay");
    type.def(nb::init<const std::string&, Dtype, nb::handle, double, const Columns&, nb::handle,
                      size_t, const Instantiation*, Frames*, nb::handle>(),
             arg("name"), arg("dtype"), arg("index"), arg("alpha"), arg("columns"), arg("storage"),
             arg("horizon"), any("row"), any("frames"), any("stack"))
        .def("_end_episode", &Replay::end_episode, arg("call"), any("mask"));
    bind_writer<&Replay::add>(type, "add", ADD_DOC);
    bind_writer<&Replay::extend>(type, "extend", EXTEND_DOC);
}

}  // namespace rltools_py::python
