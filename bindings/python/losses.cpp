#include "kernels/losses.h"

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

}  // namespace

void init_losses(Modules modules) {
    modules.root.def("ppo_loss", ppo_loss, any("log_probs"), any("old_log_probs"),
                     any("advantages"), any("entropies"), any("clip"), any("entropy_bonus"),
                     any("normalize"));
    modules.root.def("mse_loss", mse_loss, any("predictions"), any("targets"), any("weight"));
}

}  // namespace rltools_py::python
