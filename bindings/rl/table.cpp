#include "rl/table.h"

#include <cfloat>
#include <stdexcept>
#include <string>

namespace rltools_py::rl {
namespace {

inline bool is_set(const Column& column, const char* cell) {
    // Most flags are one bool or one float32, and are not set.
    if (column.field.bytes == 1) return *cell;
    if (column.field.bytes == 4 && !std::memcmp(cell, "\0\0\0", 4)) return false;
    for (size_t at = 0; at < column.field.bytes; at += column.item_bytes) {
        if (column.read(cell + at) != 0) return true;
    }
    return false;
}

}  // namespace

Table::Table(Rings given_rings, std::vector<Column> given, Random& random,
             const TableOptions& options)
    : rings(std::move(given_rings)),
      columns(std::move(given)),
      options(options),
      random_(random),
      sampler_(rings) {
    for (size_t index = 0; index < columns.size(); index++) {
        const Column& column = columns[index];
        row_bytes += is_stacked(index) ? options.frames->stack_bytes() : column.field.bytes;
        is_dense_ &= !column.field.bytes || column.field.stride == column.field.bytes;
        if (column.role == Role::END) end_columns_.push_back(index);
        if (column.role == Role::REWARD) reward_column_ = index;
    }
    gatherings_.reserve(columns.size() + 1);
}

[[gnu::always_inline]] inline bool Table::ends_at(const Steps& steps, size_t from) const {
    bool ends = steps.ends && steps.ends[from];
    for (size_t index : end_columns_) {
        ends |= is_set(columns[index], steps.columns[index] + from * columns[index].field.bytes);
    }
    return ends;
}

[[gnu::always_inline]] inline void Table::copy_row(const Steps& steps, size_t from, size_t row) {
    size_t index = 0;
    if (options.row) {
        const char* cells[STATES];
        for (size_t i = 0; from && i < STATES; i++)
            cells[i] = steps.columns[i] + from * columns[i].field.bytes;
        options.row->write(from ? cells : steps.columns, columns[OBSERVATIONS].field.row(row));
        index = STATES;
    }
    for (; index < columns.size(); index++) {
        const Field& field = columns[index].field;
        if (field.bytes && !is_stacked(index))
            copy_to_storage(field.row(row), steps.columns[index] + from * field.bytes, field.bytes);
    }
}

void Table::write_ring(const Steps& steps, size_t ring) {
    size_t count = steps.count;
    for (size_t t = 0; steps.mask && t < steps.count; t++)
        count -= !steps.mask[t * rings.count + ring];
    if (steps.ends && count) rings.end_episode(ring);
    const size_t kept = std::min(count, rings.length), first = rings.vacate(ring, count);
    const bool in_bulk = is_dense_ && rings.count == 1 && !steps.mask && kept > 1;
    // From the newest step back, so that those which would be overwritten are never copied.
    for (size_t t = steps.count, left = kept; left > 0 && t > 0;) {
        t--;
        const size_t from = t * rings.count + ring;
        if (steps.mask && !steps.mask[from]) continue;
        left--;
        const size_t row = left ? rings.after(first, left) : first;
        if (!in_bulk) copy_row(steps, from, row);
        rings.set_end(row, ends_at(steps, from));
    }
    for (size_t index = 0; in_bulk && index < columns.size(); index++) {
        const Field& field = columns[index].field;
        const size_t before_wrap = std::min(kept, rings.length - first);
        const char* from = steps.columns[index] + (count - kept) * field.bytes;
        copy_to_storage(field.row(first), from, before_wrap * field.bytes);
        copy_to_storage(field.data, from + before_wrap * field.bytes,
                        (kept - before_wrap) * field.bytes);
    }
    rings.commit(ring, first, kept);
}

void Table::write_stacked(const Steps& steps, size_t from, size_t ring) {
    Frames& frames = *options.frames;
    frames.reserve_step();
    const size_t held = rings.size(ring), row = rings.vacate(ring, 1);
    if (held == rings.length) {
        for (const size_t column : {OBSERVATIONS, NEXT_OBSERVATIONS})
            frames.release(ids(column, row));
    }
    const bool follows = held && rings.length > 1;
    const Frames::Id* before =
        follows ? ids(NEXT_OBSERVATIONS, rings.after(row, rings.length - 1)) : nullptr;
    const size_t at = from * frames.stack_bytes();
    frames.store(steps.columns[OBSERVATIONS] + at, before, 0, ids(OBSERVATIONS, row));
    frames.store(steps.columns[NEXT_OBSERVATIONS] + at, ids(OBSERVATIONS, row), 1,
                 ids(NEXT_OBSERVATIONS, row));
    rings.set_end(row, ends_at(steps, from));
    copy_row(steps, from, row);
    rings.commit(ring, row, 1);
}

void Table::rebuild(size_t frame_count) {
    rings.rebuild();
    if (!options.frames) return;
    options.frames->restart(frame_count);
    for (size_t row = 0; row < rings.count * rings.length; row++) {
        if (!rings.holds(row)) continue;
        for (const size_t column : {OBSERVATIONS, NEXT_OBSERVATIONS})
            options.frames->retain(ids(column, row));
    }
    options.frames->collect();
}

void Table::write(const Steps& steps) {
    if (options.frames) {
        for (size_t from = 0; from < steps.count * rings.count; from++) {
            if (!steps.mask || steps.mask[from]) write_stacked(steps, from, from % rings.count);
        }
    } else if (steps.count > 1 || rings.count > 1 || steps.mask || steps.ends) {
        for (size_t ring = 0; ring < rings.count; ring++) write_ring(steps, ring);
    } else if (steps.count) {  // the usual `add`, for which the loops' bookkeeping is a tenth of
                               // the time
        const size_t row = rings.vacate(0, 1);
        rings.set_end(row, ends_at(steps, 0));
        copy_row(steps, 0, row);
        rings.commit(0, row, 1);
    }
}

void Table::update_priorities(const char* call, const int64_t* rows, const int64_t* serials,
                              const double* priorities, size_t count) {
    const auto fail = [&](const std::string& problem) {
        throw std::invalid_argument(call + (": " + problem));
    };
    if (!rings.tree()) fail("there are no priorities.");
    // Copies, since another thread could change the arguments once they are checked.
    rows_.reserve(count);
    priorities_.reserve(count);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        const int64_t row = rows_[kept] = rows[i];
        const double priority = priorities_[kept] = priorities[i];
        if (!(priority >= 0 && priority <= FLT_MAX)) {
            fail("priorities holds " + std::to_string(priority) +
                 ", expected finite numbers, none negative.");
        }
        const bool held = rings.holds(row);
        if (!held && !serials)
            fail("indices holds " + std::to_string(row) +
                 ", which is out of range: expected rows that are stored.");
        if (held && (!serials || rings.serial(row) == uint64_t(serials[i]))) kept++;
    }
    rings.set_priorities(rows_.data(), priorities_.data(), kept);
    sampler_.reweigh(rows_.data(), kept);
}

size_t Table::steps_from(size_t row, size_t limit) const {
    if (!rings.holds(row)) return 1;
    const size_t from_here = rings.size(rings.ring_of(row)) - rings.age_rank(row);
    if (!options.interleaved) return rings.steps_to_end(row, std::min(limit, from_here));
    limit = std::min(limit, (from_here - 1) / options.interleaved + 1);
    for (size_t steps = 1; steps < limit; steps++, row = later(row, 1)) {
        for (size_t index : end_columns_) {
            if (is_set(columns[index], columns[index].field.row(row))) return steps;
        }
    }
    return limit;
}

template <class T>
void Table::sum_rewards(const SampleRequest& request, const Batch& batch, Progress& progress) {
    T* discounts = reinterpret_cast<T*>(batch.discounts);
    if (request.n_step == 1 && discounts) std::fill_n(discounts, request.rows(), T(request.gamma));
    if (request.n_step == 1 && !batch.horizon_returns) return;

    const Column& rewards = columns[reward_column_.value()];
    const size_t width = rewards.field.bytes / rewards.item_bytes;
    // Of one of the reward's components. It leaves gamma**steps in `discount`.
    const auto sum = [&](size_t row, size_t steps, size_t component, double gamma,
                         double& discount) {
        double total = 0;
        discount = 1;
        for (size_t step = 0; step < steps; step++, discount *= gamma) {
            total += discount * rewards.read(rewards.field.row(later(row, step)) +
                                             component * rewards.item_bytes);
        }
        progress.advance(16 * MOVE * double(steps));
        return total;
    };
    for (size_t i = 0; i < request.rows(); i++) {
        const size_t row = rows_[i];
        double discount = 1;
        if (request.n_step > 1) {
            const size_t steps = steps_from(row, request.n_step);
            T* sums = reinterpret_cast<T*>(batch.columns[*reward_column_]) + i * width;
            for (size_t k = 0; k < width; k++)
                sums[k] = T(sum(row, steps, k, request.gamma, discount));
            if (discounts) discounts[i] = T(discount);
            last_rows_[i] = int64_t(later(row, steps - 1));
        }
        if (batch.horizon_returns) {
            // An episode's last reward is repeated past its end.
            const size_t steps = steps_from(row, options.horizon);
            double total = sum(row, steps, 0, 1, discount);
            if (steps < options.horizon) {
                total += double(options.horizon - steps) *
                         rewards.read(rewards.field.row(later(row, steps - 1)));
            }
            reinterpret_cast<T*>(batch.horizon_returns)[i] = T(total);
        }
    }
}

void Table::refuse_sample(const char* call, const SampleRequest& request) const {
    const std::string start = std::string(call) + ": the buffer",
                      rows = std::to_string(rings.size());
    if (!rings.size()) throw std::invalid_argument(start + " is empty.");
    const std::string known = options.horizon ? " whose horizon is complete" : "";
    const std::string wanted =
        request.length > 1 ? "whole window of length " + std::to_string(request.length) +
                                 " within one " + (request.cross_episodes ? "ring" : "episode")
                           : "row";
    throw std::invalid_argument(start + "'s " + rows + " rows hold no " + wanted + known + ".");
}

double Table::work(const SampleRequest& request) const {
    const double followed = double(request.n_step - 1 + options.horizon);
    return double(request.rows()) * (4.0 * double(row_bytes + 48) + 16 * MOVE * followed);
}

// From the windows' first rows to all of them, in place.
void Table::unroll_windows(const SampleRequest& request) {
    const size_t window_stride = request.time_first ? 1 : request.length;
    const size_t step_stride = request.time_first ? request.count : 1;
    for (size_t window = request.count; window-- > 0;) {
        const size_t first = rows_[window];
        for (size_t step = 0; step < request.length; step++)
            rows_[window * window_stride + step * step_stride] = int64_t(rings.after(first, step));
    }
}

void Table::draw_futures(const SampleRequest& request, const Batch& batch, Random& random) {
    future_rows_.reserve(request.rows());
    episode_ends_.update(rings);
    for (size_t i = 0; i < request.rows(); i++) {
        batch.chosen[i] = random.uniform() < *request.hindsight;
        future_rows_[i] =
            int64_t(later(rows_[i], random.below(episode_ends_.steps_from(rings, rows_[i]))));
    }
    gatherings_.push_back({columns[NEXT_OBSERVATIONS].field, future_rows_.data(), batch.futures});
}

bool Table::sample(const SampleRequest& request, const Batch& batch, Progress& progress) {
    const size_t size = request.rows();
    Random random = random_;
    rows_.reserve(size);
    if (request.n_step > 1) last_rows_.reserve(size);
    if (request.given) {
        std::copy_n(request.given, request.count, rows_.data());
        for (size_t i = 0; i < request.count; i++) {
            if (size_t(rows_[i]) >= rings.count * rings.length)
                throw std::out_of_range("A row is out of range.");
        }
    }
    sampler_.ready(request.length, options.horizon, request.beta.has_value(),
                   request.cross_episodes);
    if (!request.given && !sampler_.draw(rows_.data(), request.count, random, progress))
        return false;

    if (batch.indices) std::copy_n(rows_.data(), request.count, batch.indices);
    for (size_t i = 0; batch.serials && i < request.count; i++)
        batch.serials[i] = int64_t(rings.serial(rows_[i]));
    if (batch.weights) {
        with_float(batch.weight_dtype, [&](auto zero) {
            sampler_.weigh(rows_.data(), request.count, request.beta.value_or(0),
                           reinterpret_cast<decltype(zero)*>(batch.weights));
        });
    }
    if (request.length > 1) unroll_windows(request);
    for (size_t i = 0; batch.is_first && i < size; i++) batch.is_first[i] = rings.starts(rows_[i]);
    with_float(batch.sums,
               [&](auto zero) { sum_rewards<decltype(zero)>(request, batch, progress); });

    gatherings_.clear();
    for (size_t index = 0; index < columns.size(); index++) {
        const Role role = request.n_step > 1 ? columns[index].role : Role::START;
        if (!batch.columns[index] || role == Role::REWARD || is_stacked(index)) continue;
        gatherings_.push_back({columns[index].field,
                               role == Role::START ? rows_.data() : last_rows_.data(),
                               batch.columns[index]});
    }
    if (request.hindsight) draw_futures(request, batch, random);
    const Buffer<int64_t>& last = request.n_step > 1 ? last_rows_ : rows_;
    progress.in_runs(size, 4.0 * double(row_bytes), [&](size_t first, size_t count) {
        gather(gatherings_.data(), gatherings_.size(), first, count);
        // The two stacks of a step share most frames, which the second finds in the cache.
        for (size_t i = first; options.frames && i < first + count; i++) {
            const size_t at = i * options.frames->stack_bytes();
            const auto* second = ids(NEXT_OBSERVATIONS, last[i]);
            options.frames->copy_out(ids(OBSERVATIONS, rows_[i]), batch.columns[OBSERVATIONS] + at,
                                     second);
            options.frames->copy_out(second, batch.columns[NEXT_OBSERVATIONS] + at,
                                     ids(OBSERVATIONS, rows_[std::min(i + 1, size - 1)]));
        }
    });
    random_ = random;
    return true;
}

}  // namespace rltools_py::rl
