#include "rl/optimizer.h"

#include <atomic>
#include <cmath>
#include <sstream>
#include <stdexcept>

#include "core/platform.h"
#include "core/pool.h"
#include "core/progress.h"

namespace rltools_py::rl {
namespace {

template <class T>
class TypedOptimizer final : public Optimizer {
    using Update = ParameterUpdate<T>;

public:
    TypedOptimizer(const std::string& name, const UpdateRule<T>& rule,
                   const std::vector<Target>& given)
        : name_(name), rule_(rule) {
        slots = given;
        const auto padded = [](const Target& slot) {
            return aligned(slot.size * sizeof(T)) / sizeof(T);
        };
        size_t total = 0;
        for (const Target& slot : slots) total += padded(slot);
        moments_ = Buffer<T>(2 * total);
        work = MOVE * double(moments_.size());
        T* moment = moments_.data();
        for (const Target& slot : slots) {
            const Parameters& store = *slot.store;
            if (item_bytes(store.dtype) != sizeof(T) || slot.offset + slot.size > store.count) {
                throw std::out_of_range(slot.label);
            }
            all_.push_back({slot.size, reinterpret_cast<T*>(store.values.data()) + slot.offset,
                            reinterpret_cast<T*>(store.gradients.data()) + slot.offset, moment,
                            moment + total, slot.weight_decay, slot.lr_factor});
            moment += padded(slot);
        }
        selected_.reserve(all_.size());
    }

    void step(Selection selection) override {
        const std::vector<Update>& updates = select(selection);
        require_usable_gradients(updates, selection);
        age++;
        for (size_t i = 0; i < slots.size(); i++) slots[i].store->version += selection.has(i);
        spread(updates, [&](const Update* pieces, size_t count) {
            const FlushDenormals flush;  // a dead unit's moments decay into those, and stay there
            rule_.step(settings, age, pieces, count);
        });
    }

    void zero_grad() override {
        spread(all_, [](const Update* pieces, size_t count) {
            for (size_t i = 0; i < count; i++)
                std::fill_n(pieces[i].gradients, pieces[i].size, T(0));
        });
    }

    double clip_grad_norm(double limit, Selection selection) override {
        const std::vector<Update>& updates = select(selection);
        double squares = 0;
        for (const Update& update : updates)
            squares += Arrays<T>::sum_of_squares(update.gradients, update.size);
        const double norm = std::sqrt(squares), factor = limit / (norm + 1e-6);
        // Scaling by a norm that is not finite would spoil the gradients that are.
        if (!std::isfinite(norm) || factor >= 1) return norm;
        for (const Update& update : updates)
            Arrays<T>::scale(update.gradients, update.size, T(factor));
        return norm;
    }

    void reset() override {
        std::fill_n(moments_.data(), moments_.size(), T(0));
        age = 0;
    }

    std::pair<void*, void*> moments(size_t slot) const override {
        return {all_.at(slot).first_moment, all_[slot].second_moment};
    }

private:
    const std::vector<Update>& select(Selection selection) {
        if (!selection.flags) return all_;
        selected_.clear();
        for (size_t i = 0; i < all_.size(); i++) {
            if (selection.has(i)) selected_.push_back(all_[i]);
        }
        return selected_;
    }

    // Calls function(pieces, their number) on every parameter, or in threads on a share of each.
    template <class Function>
    void spread(const std::vector<Update>& updates, Function function) const {
        constexpr size_t SHARES = pool::MAX_THREADS;
        // These passes run on whole vectors, so a number takes an eighth of a move's time.
        const size_t parts = rule_.is_elementwise() ? pool::parts_for(SHARES, work / 8) : 1;
        if (parts == 1) return function(updates.data(), updates.size());
        pool::spread(parts, SHARES, [&](size_t, size_t from, size_t to) {
            for (const Update& whole : updates) {
                const size_t blocks = whole.size / UPDATE_BLOCK;
                const size_t first = blocks * from / SHARES * UPDATE_BLOCK;
                const size_t end = to < SHARES ? blocks * to / SHARES * UPDATE_BLOCK : whole.size;
                const Update piece{end - first,
                                   whole.values + first,
                                   whole.gradients + first,
                                   whole.first_moment + first,
                                   whole.second_moment + first,
                                   whole.weight_decay,
                                   whole.lr_factor};
                function(&piece, 1);
            }
        });
    }

    void require_usable_gradients(const std::vector<Update>& updates, Selection selection) const {
        // A gradient whose square overflows would stop its parameter for good.
        const T bound = std::sqrt(std::numeric_limits<T>::max()) / 2;
        const auto find = [=](const Update& piece) {
            return Arrays<T>::find_beyond(piece.gradients, piece.size, bound);
        };
        std::atomic<bool> found{false};
        spread(updates, [&](const Update* pieces, size_t count) {
            for (size_t i = 0; i < count; i++) {
                if (find(pieces[i]) < pieces[i].size) found = true;
            }
        });
        for (size_t i = 0; found && i < all_.size(); i++) {
            const size_t at = find(all_[i]);
            if (!selection.has(i) || at == all_[i].size) continue;
            const T number = all_[i].gradients[at];
            std::ostringstream text;
            text << name_ << ".step: the gradient of " << slots[i].label << " holds "
                 << (std::isnan(number) ? std::abs(number) : number)
                 << ", expected finite numbers with finite squares. Nothing was changed. To find "
                    "the cause "
                    "in a jit function, call it under rlt.debug_nans().";
            throw std::invalid_argument(text.str());
        }
    }

    std::string name_;
    const UpdateRule<T>& rule_;
    Buffer<T> moments_;
    std::vector<Update> all_, selected_;
};

}  // namespace

std::unique_ptr<Optimizer> Optimizer::make(const std::string& name, const void* rule,
                                           const std::vector<Target>& slots,
                                           const Hyperparameters& settings) {
    auto made = with_float(slots.at(0).store->dtype, [&](auto zero) -> std::unique_ptr<Optimizer> {
        using T = decltype(zero);
        return std::make_unique<TypedOptimizer<T>>(name, *static_cast<const UpdateRule<T>*>(rule),
                                                   slots);
    });
    made->settings = settings;
    return made;
}

}  // namespace rltools_py::rl
