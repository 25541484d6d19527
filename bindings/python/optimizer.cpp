#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <cmath>

#if defined(__SSE__)
#include <xmmintrin.h>
#endif

#include "interfaces/update_rule.h"
#include "kernels/arrays.h"
#include "kernels/pool.h"
#include "python/network.h"
#include "python/scalars.h"
#include "python/shapes.h"

namespace rltools_py::python {
namespace {

// A dead unit's moments decay into denormal numbers and stay there, and x86 is slow on those.
class FlushDenormals {
#if defined(__SSE__)
    const unsigned mode_ = _mm_getcsr();

public:
    FlushDenormals() { _mm_setcsr(mode_ | _MM_FLUSH_ZERO_ON); }
    ~FlushDenormals() { _mm_setcsr(mode_); }
#else
public:
    FlushDenormals() {}
#endif
};

// A parameter's name, store, offset and size, its weight decay, and its learning rate's factor.
using Slots = std::vector<std::tuple<std::string, nb::object, size_t, size_t, double, double>>;

template <class T>
class Optimizer : public Lock {
public:
    Optimizer(const std::string& name, const LoadedShape& rule, const Slots& slots, double lr,
              double beta1, double beta2, double epsilon)
        : settings{lr, beta1, beta2, epsilon}, name_(name), rule_(rule.as<UpdateRule<T>>()) {
        size_t total = 0;
        for (const auto& slot : slots) total += drivers::aligned(std::get<3>(slot));
        moments_ = drivers::Buffer<T>(2 * total);
        T* moment = moments_.data();
        for (const auto& [label, owner, offset, size, decay, factor] : slots) {
            Store<T>& store = nb::cast<Store<T>&>(owner);
            if (offset + size > store.gradients.size()) throw std::out_of_range(label);
            labels_.push_back(label);
            owners_.push_back(owner);
            if (claims_.back().lock != &store) claims_.push_back({&store});
            parameters_.push_back({size, store.values.data() + offset,
                                   store.gradients.data() + offset, moment, moment + total, decay,
                                   factor});
            moment += drivers::aligned(size);
        }
    }

    // `flags` has a byte for each parameter, or is None for all. Those that equal `wanted` step.
    void step(nb::handle flags, bool wanted) {
        const Call call(*this);
        select(flags, wanted);
        // A gradient whose square overflows would stop its parameter for good.
        require_gradients_within(std::sqrt(std::numeric_limits<T>::max()) / 2);
        const LongCall long_call(work());
        age++;
        spread(selected_, [&](const ParameterUpdate<T>* pieces, size_t count) {
            const FlushDenormals flush;
            rule_.step(settings, age, pieces, count);
        });
    }

    void zero_grad() {
        const Call call(*this);
        spread(parameters_, [](const ParameterUpdate<T>* pieces, size_t count) {
            for (size_t i = 0; i < count; i++)
                std::fill_n(pieces[i].gradients, pieces[i].size, T(0));
        });
    }

    void reset() {
        const Call call(*this);
        std::fill_n(moments_.data(), moments_.size(), T(0));
        age = 0;
    }

    double clip_grad_norm(nb::handle max_norm, nb::handle flags) {
        const std::string name = name_ + ".clip_grad_norm";
        const double limit = to_real({name.c_str(), "max_norm"}, max_norm, 0, HUGE_VAL);
        const Call call(*this);
        select(flags, true);
        double squares = 0;
        for (const auto& parameter : selected_) {
            squares += kernels::Arrays<T>::sum_of_squares(parameter.gradients, parameter.size);
        }
        const double norm = std::sqrt(squares), factor = limit / (norm + 1e-6);
        // Scaling by a norm that is not finite would spoil the gradients that are.
        if (!std::isfinite(norm) || factor >= 1) return norm;
        for (const auto& parameter : selected_) {
            kernels::Arrays<T>::scale(parameter.gradients, parameter.size, T(factor));
        }
        return norm;
    }

    // Each parameter's first and second moment.
    nb::list moments(nb::handle owner) const {
        nb::list views;
        for (const auto& parameter : parameters_) {
            views.append(nb::make_tuple(view(owner, parameter.first_moment, {parameter.size}),
                                        view(owner, parameter.second_moment, {parameter.size})));
        }
        return views;
    }

    Hyperparameters settings;
    uint64_t age = 0;

private:
    struct Call {
        Optimizer& self;

        explicit Call(Optimizer& optimizer) : self(optimizer) {
            acquire(self.name_.c_str(), self.claims_.data(), self.claims_.size());
        }
        ~Call() { release(self.claims_.data(), self.claims_.size()); }
    };

    double work() const { return moments_.size() * drivers::MOVE; }

    // Calls function(pieces, their number) on every parameter, or in threads on a share of each.
    template <class Function>
    void spread(const std::vector<ParameterUpdate<T>>& parameters, Function function) const {
        namespace pool = kernels::pool;
        constexpr size_t SHARES = pool::MAX_THREADS;
        const size_t parts = rule_.is_elementwise() ? pool::parts_for(SHARES, work() / 8) : 1;
        if (parts == 1) return function(parameters.data(), parameters.size());
        pool::spread(parts, SHARES, [&](size_t, size_t from, size_t to) {
            for (ParameterUpdate<T> piece : parameters) {
                const size_t blocks = piece.size / UPDATE_BLOCK,
                             first = blocks * from / SHARES * UPDATE_BLOCK;
                if (to < SHARES) piece.size = blocks * to / SHARES * UPDATE_BLOCK;
                piece.size -= first;
                piece.values += first, piece.gradients += first;
                piece.first_moment += first, piece.second_moment += first;
                function(&piece, 1);
            }
        });
    }

    void select(nb::handle flags, bool wanted) {
        const char* bytes = flags.is_none() ? nullptr : nb::cast<nb::bytes>(flags).c_str();
        if (bytes && nb::len(flags) != parameters_.size()) throw std::out_of_range("flags");
        selected_.clear();
        places_.clear();
        for (size_t i = 0; i < parameters_.size(); i++) {
            if (bytes && bool(bytes[i]) != wanted) continue;
            selected_.push_back(parameters_[i]);
            places_.push_back(i);
        }
    }

    void require_gradients_within(T bound) const {
        const auto find = [=](const ParameterUpdate<T>& piece) {
            return kernels::Arrays<T>::find_beyond(piece.gradients, piece.size, bound);
        };
        std::atomic<bool> found{false};
        spread(selected_, [&](const ParameterUpdate<T>* pieces, size_t count) {
            for (size_t i = 0; i < count; i++) {
                if (find(pieces[i]) < pieces[i].size) found = true;
            }
        });
        for (size_t i = 0; found && i < selected_.size(); i++) {
            const auto& parameter = selected_[i];
            const size_t at = find(parameter);
            if (at == parameter.size) continue;
            const nb::str value(nb::float_(double(parameter.gradients[at])));
            throw std::invalid_argument(name_ + ".step: the gradient of " + labels_[places_[i]] +
                                        " holds " + value.c_str() +
                                        ", expected finite numbers with finite squares. "
                                        "Nothing was changed.");
        }
    }

    std::string name_;
    const UpdateRule<T>& rule_;
    drivers::Buffer<T> moments_;
    std::vector<ParameterUpdate<T>> parameters_, selected_;
    std::vector<size_t> places_;  // of the selected ones
    std::vector<std::string> labels_;
    std::vector<nb::object> owners_;
    std::vector<Claim> claims_{{this}};
};

template <class T>
void bind(nb::module_ module) {
    using Self = Optimizer<T>;
    nb::class_<Self, Lock>(module, "Optimizer")
        .def(nb::init<const std::string&, const LoadedShape&, const Slots&, double, double, double,
                      double>())
        .def("step", &Self::step, any("flags"), any("wanted"))
        .def_rw("age", &Self::age)
        .def_prop_ro("moments",
                     [](nb::pointer_and_handle<Self> self) { return self.p->moments(self.h); })
        .def("zero_grad", &Self::zero_grad)
        .def("reset", &Self::reset)
        .def("clip_grad_norm", &Self::clip_grad_norm, any("max_norm"), any("flags"))
        .def_prop_rw(
            "lr", [](const Self& self) { return self.settings.lr; },
            [](Self& self, double lr) {
                const Hold hold("lr", self);
                self.settings.lr = lr;
            });
}

}  // namespace

void init_optimizer(Modules modules) {
    bind<float>(modules.float32);
    bind<double>(modules.float64);
}

}  // namespace rltools_py::python
