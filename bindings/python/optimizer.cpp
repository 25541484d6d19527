#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cmath>

#if defined(__SSE__)
#include <xmmintrin.h>
#endif

#include "interfaces/update_rule.h"
#include "kernels/arrays.h"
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

// A parameter's name, store, offset and size, and its weight decay.
using Slots = std::vector<std::tuple<std::string, nb::object, size_t, size_t, double>>;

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
        for (const auto& [label, owner, offset, size, decay] : slots) {
            Store<T>& store = nb::cast<Store<T>&>(owner);
            if (offset + size > store.values.size()) throw std::out_of_range(label);
            labels_.push_back(label);
            owners_.push_back(owner);
            if (claims_.back().lock != &store) claims_.push_back({&store});
            parameters_.push_back({size, store.values.data() + offset,
                                   store.gradients.data() + offset, moment, moment + total, decay});
            moment += drivers::aligned(size);
        }
    }

    void step() {
        const Call call(*this);
        // A gradient whose square overflows would stop its parameter for good.
        require_gradients_within(std::sqrt(std::numeric_limits<T>::max()) / 2);
        const LongCall long_call(work());
        const FlushDenormals flush;
        rule_.step(settings, ++age_, parameters_.data(), parameters_.size());
    }

    void zero_grad() {
        const Call call(*this);
        for (const auto& parameter : parameters_)
            std::fill_n(parameter.gradients, parameter.size, T(0));
    }

    void reset() {
        const Call call(*this);
        std::fill_n(moments_.data(), moments_.size(), T(0));
        age_ = 0;
    }

    double clip_grad_norm(nb::handle max_norm) {
        const std::string name = name_ + ".clip_grad_norm";
        const double limit = to_real({name.c_str(), "max_norm"}, max_norm, 0, HUGE_VAL);
        const Call call(*this);
        double squares = 0;
        for (const auto& parameter : parameters_) {
            squares += kernels::Arrays<T>::sum_of_squares(parameter.gradients, parameter.size);
        }
        const double norm = std::sqrt(squares), factor = limit / (norm + 1e-6);
        // Scaling by a norm that is not finite would spoil the gradients that are.
        if (!std::isfinite(norm) || factor >= 1) return norm;
        for (const auto& parameter : parameters_) {
            kernels::Arrays<T>::scale(parameter.gradients, parameter.size, T(factor));
        }
        return norm;
    }

    Hyperparameters settings;

private:
    struct Call {
        Optimizer& self;

        explicit Call(Optimizer& optimizer) : self(optimizer) {
            acquire(self.name_.c_str(), self.claims_.data(), self.claims_.size());
        }
        ~Call() { release(self.claims_.data(), self.claims_.size()); }
    };

    double work() const { return moments_.size() * drivers::MOVE; }

    void require_gradients_within(T bound) const {
        for (size_t i = 0; i < parameters_.size(); i++) {
            const auto& parameter = parameters_[i];
            const size_t at =
                kernels::Arrays<T>::find_beyond(parameter.gradients, parameter.size, bound);
            if (at == parameter.size) continue;
            const nb::str value(nb::float_(double(parameter.gradients[at])));
            throw std::invalid_argument(name_ + ".step: the gradient of " + labels_[i] + " holds " +
                                        value.c_str() +
                                        ", expected finite numbers with finite squares. "
                                        "Nothing was changed.");
        }
    }

    std::string name_;
    const UpdateRule<T>& rule_;
    uint64_t age_ = 0;
    drivers::Buffer<T> moments_;
    std::vector<ParameterUpdate<T>> parameters_;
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
        .def("step", &Self::step)
        .def("zero_grad", &Self::zero_grad)
        .def("reset", &Self::reset)
        .def("clip_grad_norm", &Self::clip_grad_norm, any("max_norm"))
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
