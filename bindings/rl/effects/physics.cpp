// mujoco(steps, state, unstable[, varied, constants]; physics, advice) takes that many steps of
// each row's simulation, or for 0 calls mj_forward. It gives the state, `unstable`, any constants,
// and then each field. rl/mujoco.h says what those are. With `advice`, an instability is an error.
#include <algorithm>
#include <numeric>

#include "core/arrays.h"
#include "core/pool.h"
#include "rl/effects/effect.h"
#include "rl/mujoco.h"

namespace rltools_py::rl::effects {
namespace {

class Simulate final : public ops::Op {
    enum { STEPS, STATE, UNSTABLE, VARIED, CONSTANTS };

public:
    explicit Simulate(const Request& request)
        : physics_(request.target<Mujoco*>("physics")),
          advice_(request.get<std::string>("advice")),
          source_line_(request.builder.source_line),
          inputs_(request.inputs.size()),
          fields_(physics_->settings.fields.size()) {
        const Type column{Dtype::FLOAT64, rows = request.type(STATE).rows, 1};
        outputs = {column.with_width(physics_->settings.state_size), column};
        request.expect(STEPS, NUMBER);
        request.expect(STATE, outputs[0]);
        request.expect(UNSTABLE, column);
        if (physics_->varied_size) {
            outputs.push_back(column.with_width(physics_->constants_size));
            request.expect(VARIED, column.with_width(physics_->varied_size));
            request.expect(CONSTANTS, outputs.back());
        }
        first_field_ = outputs.size();
        std::iota(fields_.begin(), fields_.end(), 0);
        for (const size_t field : fields_)
            outputs.push_back(column.with_width(physics_->field_size(field)));
        is_given_.assign(first_field_, true);
        work = physics_->settings.step_work * double(request.size("usual_steps"));
        reach = ops::Reach::ALL;
    }

    size_t most_threads() const override { return physics_->usable_slots(); }

    std::shared_ptr<const Op> with_only(const std::vector<bool>& is_read) const override {
        const auto made = std::make_shared<Simulate>(*this);
        made->outputs.clear(), made->fields_.clear();
        std::copy_n(is_read.begin(), first_field_, made->is_given_.begin());
        for (size_t i = 0; i < outputs.size(); i++) {
            if (is_read[i]) made->outputs.push_back(outputs[i]);
            if (is_read[i] && i >= first_field_) made->fields_.push_back(fields_[i - first_field_]);
        }
        return made;
    }

    void run(const KernelCall& call) const override {
        const auto steps = size_t(checked_number(call, "steps", 0, 1e9, STEPS));
        const double row_work = physics_->settings.step_work * double(std::max<size_t>(steps, 1));
        const size_t most =
            std::min(most_threads(), pool::parts_for(call.rows, row_work * double(call.rows)));
        // The threads meet now and then, so that the caller can stop them.
        const size_t round =
            most * std::max<size_t>(size_t(20 * Progress::CHECK_EVERY / row_work), 1);
        for (size_t done = 0; done < call.rows; done += round) {
            if (done) call.progress.advance(row_work * double(round));
            const size_t count = std::min(round, call.rows - done);
            std::vector<std::exception_ptr> errors(std::min(most, count));
            pool::spread(errors.size(), count, [&](size_t part, size_t first, size_t end) {
                try {
                    run_rows(call, done + first, done + end, steps);
                } catch (...) {
                    errors[part] = std::current_exception();
                }
            });
            for (const std::exception_ptr& error : errors) {
                if (error) std::rethrow_exception(error);
            }
        }
    }

private:
    void run_rows(const KernelCall& call, size_t first, size_t end, size_t steps) const {
        const size_t widths[] = {physics_->settings.state_size, 1, physics_->constants_size};
        std::vector<double> unread(widths[0] + widths[1] + widths[2]);
        std::vector<double*> field_values(fields_.size());
        for (size_t row = first; row < end; row++) {
            double* results[3] = {unread.data(), unread.data() + widths[0],
                                  unread.data() + widths[0] + 1};
            size_t operand = inputs_;
            for (size_t i = 0; i < first_field_; i++) {
                if (is_given_[i]) results[i] = call.at<double>(operand++) + row * widths[i];
            }
            for (size_t i = 0; i < fields_.size(); i++)
                field_values[i] =
                    call.at<double>(operand++) + row * physics_->field_size(fields_[i]);
            const size_t varied = physics_->varied_size;
            const Mujoco::Simulation simulation{
                call.at<double>(STATE) + row * widths[0],
                varied ? call.at<double>(VARIED) + row * varied : nullptr,
                varied ? call.at<double>(CONSTANTS) + row * widths[2] : nullptr,
                results[0],
                results[2],
                fields_,
                field_values.data()};
            const bool was_unstable = call.at<double>(UNSTABLE)[row] != 0;
            *results[1] = was_unstable || !is_stable(simulation, steps, row);
            if (*results[1] != 0) stay(simulation, row);
        }
    }

    bool is_stable(const Mujoco::Simulation& simulation, size_t steps, size_t row) const {
        const Mujoco::Problem problem = physics_->run(simulation, steps);
        if (problem.text.empty()) return true;
        if (problem.is_instability && advice_.empty()) return false;
        throw ops::RowError(problem.text + (problem.is_instability ? " " + advice_ : ""), row,
                            source_line_);
    }

    // An unstable simulation keeps its state, and gets that one's fields if they are finite.
    void stay(const Mujoco::Simulation& simulation, size_t row) const {
        bool is_finite = is_stable(simulation, 0, row);
        for (size_t i = 0; is_finite && i < fields_.size(); i++) {
            const size_t size = physics_->field_size(fields_[i]);
            is_finite = Arrays<double>::find_beyond(simulation.field_values[i], size) == size;
        }
        if (!is_finite) physics_->clear_fields(simulation);
        std::copy_n(simulation.state, physics_->settings.state_size, simulation.next_state);
    }

    const Mujoco* physics_;
    std::string advice_, source_line_;
    size_t inputs_, first_field_;
    std::vector<size_t> fields_;  // that it gives
    std::vector<bool> is_given_;  // of the outputs before those
};

const Registration MUJOCO{"mujoco", [](const Request& request) {
                              return request.add(std::make_shared<Simulate>(request));
                          }};

}  // namespace
}  // namespace rltools_py::rl::effects
