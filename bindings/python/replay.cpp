// The base class of ReplayBuffer. `add` is its public method, with no Python in between.
#include <nanobind/stl/string.h>

#include <cmath>

#include "interfaces/transitions.h"
#include "python/replay_reader.h"
#include "python/shapes.h"
#include "python/storage.h"

namespace rltools_py::python {
namespace {

// The columns, as in Batch. The optional ones are in the storage with a width of 0.
enum {
    OBSERVATIONS,
    ACTIONS,
    REWARDS,
    NEXT_OBSERVATIONS,
    TERMINATED,
    TRUNCATED,
    PRIVILEGED,
    NEXT_PRIVILEGED,
    STATES,
    NEXT_STATES,
    COLUMNS
};
enum { INDICES = COLUMNS, DISCOUNTS, WEIGHTS, HORIZON_RETURNS, RESULTS };
constexpr const char* OUT_NAMES[RESULTS] = {
    "out.observations", "out.actions",        "out.rewards",    "out.next_observations",
    "out.terminated",   "out.truncated",      "out.privileged", "out.next_privileged",
    "out.states",       "out.next_states",    "out.indices",    "out.discounts",
    "out.weights",      "out.horizon_returns"};

// With n steps, these come from the last of them.
constexpr bool is_outcome(int column) {
    return column == NEXT_OBSERVATIONS || column == TERMINATED || column == TRUNCATED ||
           column == NEXT_PRIVILEGED || column == NEXT_STATES;
}

struct Arguments {
    nb::handle observation, action, reward, next_observation, terminated, truncated;
    nb::handle privileged, next_privileged, state, next_state, mask;
};

// Each points at [steps, environments, ...].
template <class T>
struct Steps {
    const T *observations, *actions, *rewards, *next_observations, *privileged, *next_privileged;
    const T *states, *next_states;
    const uint8_t *terminated, *truncated, *mask;
};

class Replay : public Storage {
public:
    Replay(const std::string& name, const LoadedShape& shape, const nb::dict& index,
           size_t environments, size_t length, double alpha, size_t horizon,
           const nb::list& columns)
        : Storage(index, std::max<size_t>(environments, 1), length, alpha, columns),
          shape_(shape),
          add_(name + ".add"),
          extend_(name + ".extend"),
          horizon_(horizon),
          doubles_(columns_.at(NEXT_STATES).type == NPY_FLOAT64) {
        if (environments) step_.append(environments);
        for (int i = 0; i < COLUMNS; i++) widths_[i] = columns_[i].row.size();
    }

    void add(const Arguments& given) {
        doubles_ ? write<double>(add_.c_str(), given, step_, 1)
                 : write<float>(add_.c_str(), given, step_, 1);
    }

    void extend(Arguments given) {
        const char* call = extend_.c_str();
        const Name name{call, "observation"};
        const nb::object observations = to_ndarray(name, given.observation);
        if (!PyArray_NDIM(numpy(observations)))
            name.fail("has shape (), expected a leading time axis.");
        given.observation = observations;
        const size_t steps = PyArray_DIM(numpy(observations), 0);
        const Shape leading = step_.ndim() ? Shape{steps, step_[0]} : Shape{steps};
        doubles_ ? write<double>(call, given, leading, steps)
                 : write<float>(call, given, leading, steps);
    }

    void end_episode(const char* call, nb::handle mask) {
        ReplayReader<float> reader(call, step_, nullptr, 0);
        const uint8_t* chosen = mask.is_none() ? nullptr : reader.flags("mask", mask);
        const Hold hold(call, *this);
        for (size_t ring = 0; ring < rings.count; ring++) {
            if (chosen && !chosen[ring]) continue;
            if (const auto row = rings.end_episode(ring)) {
                doubles_ ? void(*cell<double>(TRUNCATED, *row) = 1)
                         : void(*cell<float>(TRUNCATED, *row) = 1);
            }
        }
    }

    nb::object sample_batch(const char* call, nb::handle batch_size, nb::handle length,
                            nb::handle n_step, nb::handle gamma, nb::handle beta, nb::handle out) {
        const Request request(call, batch_size, length, beta);
        const size_t steps = to_size({call, "n_step"}, n_step);
        const double discount = to_real({call, "gamma"}, gamma, 0, 1);
        return doubles_ ? assemble<double>(request, steps, discount, out)
                        : assemble<float>(request, steps, discount, out);
    }

private:
    template <class T>
    T* cell(int column, size_t row) const {
        const kernels::Field& field = columns_[column].field;
        return reinterpret_cast<T*>(field.data + row * field.stride);
    }

    template <class T>
    const T* optional(ReplayReader<T>& reader, Name name, nb::handle value, int column) const {
        if (value.is_none() != !widths_[column]) {
            const char* setting = column >= STATES ? "state_dim" : "privileged_dim";
            name.fail(std::string(value.is_none()
                                      ? "is None, expected an array: the buffer has a "
                                      : "was given, expected None: the buffer has no ") +
                      setting + ".");
        }
        return value.is_none() ? nullptr : reader.numbers(name.argument, value, widths_[column]);
    }

    template <class T>
    void write(const char* call, const Arguments& given, const Shape& leading, size_t count) {
        // The rows come first in the storage's one allocation, and the states last.
        const kernels::Field &first = columns_[OBSERVATIONS].field,
                             &last = columns_[NEXT_STATES].field;
        const size_t bytes = rings.count * rings.length * (first.stride + 2 * last.bytes);
        ReplayReader<T> reader(call, leading, first.data, bytes);
        const Steps<T> steps{
            reader.numbers("observation", given.observation, widths_[OBSERVATIONS]),
            reader.numbers("action", given.action, widths_[ACTIONS]),
            reader.numbers("reward", given.reward, 0),
            reader.numbers("next_observation", given.next_observation, widths_[OBSERVATIONS]),
            optional(reader, {call, "privileged"}, given.privileged, PRIVILEGED),
            optional(reader, {call, "next_privileged"}, given.next_privileged, PRIVILEGED),
            optional(reader, {call, "state"}, given.state, STATES),
            optional(reader, {call, "next_state"}, given.next_state, STATES),
            reader.flags("terminated", given.terminated),
            given.truncated.ptr() == Py_False ? nullptr
                                              : reader.flags("truncated", given.truncated),
            given.mask.is_none() ? nullptr : reader.flags("mask", given.mask)};
        const Hold hold(call, *this);
        const LongCall long_call(4.0 * count * rings.count * row_bytes_);
        for (size_t ring = 0; ring < rings.count; ring++) write_ring(steps, count, ring);
    }

    template <class T>
    void write_ring(const Steps<T>& s, size_t count, size_t ring) {
        size_t rows = count;
        for (size_t t = 0; s.mask && t < count; t++) rows -= !s.mask[t * rings.count + ring];
        const size_t kept = std::min(rows, rings.length), first = rings.vacate(ring, rows);
        // From the newest step back, so that those which would be overwritten are never copied.
        for (size_t t = count, left = kept; left && t-- > 0;) {
            const size_t i = t * rings.count + ring;
            if (s.mask && !s.mask[i]) continue;
            const size_t row = --left ? rings.after(first, left) : first;
            const auto at = [&](const T* all, int column) { return all + i * widths_[column]; };
            const Transition<T> transition{at(s.observations, OBSERVATIONS),
                                           at(s.actions, ACTIONS),
                                           at(s.next_observations, OBSERVATIONS),
                                           at(s.privileged, PRIVILEGED),
                                           at(s.next_privileged, PRIVILEGED),
                                           s.rewards[i],
                                           s.terminated[i] != 0,
                                           s.truncated && s.truncated[i]};
            shape_.as<Transitions<T>>().write(transition, cell<T>(OBSERVATIONS, row));
            if (s.states) {
                std::copy_n(at(s.states, STATES), widths_[STATES], cell<T>(STATES, row));
                std::copy_n(at(s.next_states, STATES), widths_[STATES], cell<T>(NEXT_STATES, row));
            }
            rings.set_end(row, transition.terminated || transition.truncated);
        }
        rings.commit(ring, first, kept);
    }

    // The discounted sum of up to `limit` rewards from `row` on, within its episode.
    struct Sum {
        double rewards = 0, discount = 1;
        size_t steps, last_row;
    };
    template <class T>
    Sum sum_rewards(size_t row, size_t limit, double gamma, LongCall& long_call) const {
        const size_t stored = rings.size(rings.ring_of(row)) - rings.age_rank(row);
        Sum sum{0, 1, rings.steps_to_end(row, std::min(limit, stored)), row};
        for (size_t step = 0; step < sum.steps; step++, sum.discount *= gamma) {
            sum.last_row = rings.after(row, step);
            sum.rewards += sum.discount * *cell<T>(REWARDS, sum.last_row);
        }
        long_call.advance(16 * drivers::MOVE * sum.steps);
        return sum;
    }

    template <class T>
    nb::object assemble(const Request& request, size_t n_step, double gamma, nb::handle out) {
        const size_t size = request.rows();
        const double work = admit(request) + 16 * drivers::MOVE * size * (n_step - 1 + horizon_);
        nb::object results[RESULTS];
        char* data[RESULTS] = {};
        for (int i = 0; i < RESULTS; i++) {
            if (i < COLUMNS ? !widths_[i] : i == HORIZON_RETURNS && !horizon_) {
                results[i] = nb::none();
                continue;
            }
            const Shape shape = i < COLUMNS                    ? columns_[i].shape(request.leading)
                                : i == INDICES || i == WEIGHTS ? Shape{request.count}
                                                               : request.leading;
            const int type = i == INDICES ? NPY_INT64 : TYPE<T>;
            results[i] = out.is_none() ? new_array(type, shape)
                                       : reused_array({request.call, OUT_NAMES[i]},
                                                      out.attr(OUT_NAMES[i] + 4), type, shape);
            data[i] = PyArray_BYTES(numpy(results[i]));
        }
        const auto numbers = [&](int result) { return reinterpret_cast<T*>(data[result]); };

        const Hold hold(request.call, *this);
        {
            LongCall long_call(work);
            auto* indices = reinterpret_cast<int64_t*>(data[INDICES]);
            sample(request, horizon_, indices, numbers(WEIGHTS), long_call,
                   [&](const int64_t* rows) {
                       std::vector<int64_t> last_rows(n_step > 1 ? size : 0);
                       if (n_step == 1) std::fill_n(numbers(DISCOUNTS), size, T(gamma));
                       for (size_t i = 0; i < last_rows.size(); i++) {
                           const Sum sum = sum_rewards<T>(rows[i], n_step, gamma, long_call);
                           numbers(REWARDS)[i] = T(sum.rewards);
                           numbers(DISCOUNTS)[i] = T(sum.discount);
                           last_rows[i] = sum.last_row;
                       }
                       for (size_t i = 0; horizon_ && i < size; i++) {
                           Sum sum = sum_rewards<T>(rows[i], horizon_, 1, long_call);
                           if (sum.steps < horizon_)
                               sum.rewards +=
                                   double(horizon_ - sum.steps) * *cell<T>(REWARDS, sum.last_row);
                           numbers(HORIZON_RETURNS)[i] = T(sum.rewards);
                       }
                       fields_.clear();
                       for (int i = 0; i < COLUMNS; i++) {
                           if (!data[i] || (i == REWARDS && n_step > 1)) continue;
                           fields_.push_back({columns_[i].field,
                                              n_step > 1 && is_outcome(i) ? last_rows.data() : rows,
                                              data[i]});
                       }
                       gather(fields_, size, long_call);
                   });
        }
        nb::object tuple = checked(PyTuple_New(RESULTS));
        for (int i = 0; i < RESULTS; i++)
            PyTuple_SET_ITEM(tuple.ptr(), i, results[i].release().ptr());
        return tuple;
    }

    LoadedShape shape_;
    std::string add_, extend_;
    Shape step_;  // the leading axes of one `add`
    size_t horizon_, widths_[COLUMNS];
    bool doubles_;
    std::vector<kernels::Gathering> fields_;
};

template <auto METHOD>
void bind_writer(nb::class_<Replay, Storage>& type, const char* name, const char* doc) {
    using H = nb::handle;
    type.def(
        name,
        [](Replay& self, H observation, H action, H reward, H next_observation, H terminated,
           H truncated, H privileged, H next_privileged, H state, H next_state, H mask) {
            (self.*METHOD)({observation, action, reward, next_observation, terminated, truncated,
                            privileged, next_privileged, state, next_state, mask});
        },
        any("observation"), any("action"), any("reward"), any("next_observation"),
        any("terminated"), any("truncated") = false, nb::kw_only(), any("privileged") = nb::none(),
        any("next_privileged") = nb::none(), any("state") = nb::none(),
        any("next_state") = nb::none(), any("mask") = nb::none(), doc);
}

template <class T>
nb::dict row_layout(const LoadedShape& shape) {
    const RowLayout layout = shape.as<Transitions<T>>().layout();
    nb::dict starts;
    starts["observations"] = layout.observations;
    starts["actions"] = layout.actions;
    starts["rewards"] = layout.rewards;
    starts["next_observations"] = layout.next_observations;
    starts["terminated"] = layout.terminated;
    starts["truncated"] = layout.truncated;
    starts["privileged"] = layout.privileged;
    starts["next_privileged"] = layout.next_privileged;
    starts["end"] = layout.width;
    return starts;
}

}  // namespace

void init_replay(Modules modules) {
    modules.float32.def("row_layout", row_layout<float>);
    modules.float64.def("row_layout", row_layout<double>);
    nb::class_<Replay, Storage> type(modules.root, "Replay");
    type.def(nb::init<const std::string&, const LoadedShape&, const nb::dict&, size_t, size_t,
                      double, size_t, const nb::list&>())
        .def("_end_episode", &Replay::end_episode, any("call"), any("mask"))
        .def("_sample", &Replay::sample_batch, any("call"), any("batch_size"), any("length"),
             any("n_step"), any("gamma"), any("beta"), any("out"));
    bind_writer<&Replay::add>(
        type, "add",
        "Store one step. With `num_envs`, each argument has a leading `[num_envs]` axis, and "
        "`mask` says which to store.");
    bind_writer<&Replay::extend>(type, "extend",
                                 "As `add`, with a leading time axis of any length.");
}

}  // namespace rltools_py::python
