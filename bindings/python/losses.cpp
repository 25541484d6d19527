#include "kernels/losses.h"

#include <vector>

#include "python/arrays.h"
#include "python/scalars.h"
#include "python/threads.h"

namespace rltools_py::python {
namespace {

template <class T>
Input<T> some_rows(Name name, nb::handle value) {
    Input<T> rows(name, value);
    if (!rows.size()) name.fail("has shape " + rows.shape.text() + ", expected at least one row.");
    return rows;
}

template <class T>
Input<T> alike(Name name, nb::handle value, const Shape& shape) {
    Input<T> rows(name, value);
    rows.expect_rows(shape);
    return rows;
}

template <class T>
nb::object ppo_in(nb::handle log_probs_array, nb::handle old_array, nb::handle advantages_array,
                  nb::handle entropies_array, double clip, double bonus, bool normalize) {
    constexpr const char* CALL = "ppo_loss";
    const auto log_probs = some_rows<T>({CALL, "log_probs"}, log_probs_array);
    const auto old = alike<T>({CALL, "old_log_probs"}, old_array, log_probs.shape);
    const auto advantages = alike<T>({CALL, "advantages"}, advantages_array, log_probs.shape);
    const size_t rows = log_probs.size();
    double entropy = 0;
    nb::object d_entropies = nb::none();
    if (!entropies_array.is_none()) {
        const auto entropies = alike<T>({CALL, "entropies"}, entropies_array, log_probs.shape);
        entropy = kernels::Losses<T>::mean(entropies.data(), rows);
        const Output<T> gradient(log_probs.shape);
        std::fill_n(gradient.data(), rows, T(-bonus / rows));
        d_entropies = gradient.object();
    } else if (bonus != 0) {
        Name{CALL, "entropies"}.fail("is None, expected an array, since entropy_bonus is not 0.");
    }
    const Output<T> d_log_probs(log_probs.shape);
    kernels::PpoStatistics result;
    {
        const LongCall call(rows * 8 * drivers::MOVE);
        result = kernels::Losses<T>::ppo(rows, log_probs.data(), old.data(), advantages.data(),
                                         clip, normalize, d_log_probs.data());
    }
    return nb::make_tuple(result.loss - bonus * entropy, d_log_probs.object(), d_entropies,
                          result.approx_kl, result.clip_fraction);
}

nb::object ppo_loss(nb::handle log_probs, nb::handle old_log_probs, nb::handle advantages,
                    nb::handle entropies, nb::handle clip, nb::handle entropy_bonus,
                    nb::handle normalize) {
    constexpr const char* CALL = "ppo_loss";
    const nb::object array = to_ndarray({CALL, "log_probs"}, log_probs);
    return (is_double(array)
                ? ppo_in<double>
                : ppo_in<float>)(array, old_log_probs, advantages, entropies,
                                 to_real({CALL, "clip"}, clip, 0, HUGE_VAL),
                                 to_real({CALL, "entropy_bonus"}, entropy_bonus, -LARGEST, LARGEST),
                                 to_flag({CALL, "normalize_advantages"}, normalize));
}

template <class T>
nb::object mse_in(nb::handle predictions_array, nb::handle targets_array, double weight) {
    const auto predictions = some_rows<T>({"mse_loss", "predictions"}, predictions_array);
    const auto targets = alike<T>({"mse_loss", "targets"}, targets_array, predictions.shape);
    const Output<T> gradient(predictions.shape);
    double loss;
    {
        const LongCall call(predictions.size() * drivers::MOVE);
        loss = kernels::Losses<T>::squared_error(predictions.size(), predictions.data(),
                                                 targets.data(), weight, gradient.data());
    }
    return nb::make_tuple(loss, gradient.object());
}

nb::object mse_loss(nb::handle predictions, nb::handle targets, nb::handle weight) {
    const nb::object array = to_ndarray({"mse_loss", "predictions"}, predictions);
    return (is_double(array) ? mse_in<double> : mse_in<float>)(array, targets,
                                                               to_real({"mse_loss", "weight"},
                                                                       weight, -LARGEST, LARGEST));
}

// The critics' values for the same rows, each [rows] or [rows, 1].
template <class T>
struct Critics {
    std::vector<Input<T>> values;

    Critics(Name name, nb::handle list, const Shape& rows) {
        if (!PyList_Check(list.ptr()) && !PyTuple_Check(list.ptr())) {
            PyErr_Format(PyExc_TypeError,
                         "%s: %s is a %s, expected a list with an array for each critic.",
                         name.call, name.argument, Py_TYPE(list.ptr())->tp_name);
            throw nb::python_error();
        }
        for (nb::handle item : list) {
            values.emplace_back(name, item);
            if (values.back().shape != rows.with(1)) values.back().expect(rows);
        }
        if (values.empty()) name.fail("is empty, expected an array for each critic.");
    }

    // A NaN counts as the lowest, so that it shows in the result.
    size_t lowest(size_t row) const {
        size_t best = 0;
        for (size_t i = 1; i < values.size(); i++) {
            const T value = values[i].data()[row];
            best = value < values[best].data()[row] || value != value ? i : best;
        }
        return best;
    }
};

template <class T>
nb::object target_in(nb::handle rewards_array, nb::handle terminated_array,
                     nb::handle discounts_array, nb::handle next_values, nb::handle log_probs_array,
                     T temperature) {
    constexpr const char* CALL = "sac_target";
    const auto rewards = some_rows<T>({CALL, "rewards"}, rewards_array);
    const Flags terminated({CALL, "terminated"}, terminated_array);
    terminated.expect(rewards.shape);
    const auto discounts = alike<T>({CALL, "discounts"}, discounts_array, rewards.shape);
    const Critics<T> critics({CALL, "next_values"}, next_values, rewards.shape);
    const auto log_probs = alike<T>({CALL, "next_log_probs"}, log_probs_array, rewards.shape);
    const Output<T> targets(rewards.shape);
    {
        const LongCall call(rewards.size() * 8 * drivers::MOVE);
        for (size_t i = 0; i < rewards.size(); i++) {
            const T soft =
                critics.values[critics.lowest(i)].data()[i] - temperature * log_probs.data()[i];
            targets.data()[i] =
                rewards.data()[i] + (terminated.data()[i] ? 0 : discounts.data()[i] * soft);
        }
    }
    return targets.object();
}

nb::object sac_target(nb::handle rewards, nb::handle terminated, nb::handle discounts,
                      nb::handle next_values, nb::handle log_probs, nb::handle temperature) {
    const nb::object array = to_ndarray({"sac_target", "rewards"}, rewards);
    const double alpha = to_real({"sac_target", "temperature"}, temperature, 0, LARGEST);
    return is_double(array)
               ? target_in<double>(array, terminated, discounts, next_values, log_probs, alpha)
               : target_in<float>(array, terminated, discounts, next_values, log_probs,
                                  float(alpha));
}

template <class T>
nb::object actor_in(nb::handle values, nb::handle log_probs_array, double temperature) {
    const auto log_probs = some_rows<T>({"sac_actor_loss", "log_probs"}, log_probs_array);
    const Critics<T> critics({"sac_actor_loss", "values"}, values, log_probs.shape);
    const size_t rows = log_probs.size();
    std::vector<Output<T>> gradients;
    nb::list d_values;
    for (const Input<T>& critic : critics.values) {
        d_values.append(gradients.emplace_back(critic.shape).object());
        std::fill_n(gradients.back().data(), rows, T(0));
    }
    const Output<T> d_log_probs(log_probs.shape);
    double loss = 0;
    {
        const LongCall call(rows * 8 * drivers::MOVE);
        std::fill_n(d_log_probs.data(), rows, T(temperature / rows));
        for (size_t i = 0; i < rows; i++) {
            const size_t critic = critics.lowest(i);
            loss += temperature * log_probs.data()[i] - critics.values[critic].data()[i];
            gradients[critic].data()[i] = T(-1.0 / rows);
        }
    }
    return nb::make_tuple(loss / rows, d_values, d_log_probs.object());
}

nb::object sac_actor_loss(nb::handle values, nb::handle log_probs, nb::handle temperature) {
    const nb::object array = to_ndarray({"sac_actor_loss", "log_probs"}, log_probs);
    return (is_double(array) ? actor_in<double>
                             : actor_in<float>)(values, array,
                                                to_real({"sac_actor_loss", "temperature"},
                                                        temperature, 0, LARGEST));
}

double mean(const char* call, const char* argument, nb::handle values) {
    const auto rows = some_rows<double>({call, argument}, values);
    return kernels::Losses<double>::mean(rows.data(), rows.size());
}

}  // namespace

void init_losses(Modules modules) {
    modules.root.def("mean", mean, any("call"), any("argument"), any("values"));
    modules.root.def("sac_target", sac_target, any("rewards"), any("terminated"), any("discounts"),
                     any("next_values"), any("next_log_probs"), any("temperature"));
    modules.root.def("sac_actor_loss", sac_actor_loss, any("values"), any("log_probs"),
                     any("temperature"));
    modules.root.def("ppo_loss", ppo_loss, any("log_probs"), any("old_log_probs"),
                     any("advantages"), any("entropies"), any("clip"), any("entropy_bonus"),
                     any("normalize"));
    modules.root.def("mse_loss", mse_loss, any("predictions"), any("targets"), any("weight"));
}

}  // namespace rltools_py::python
