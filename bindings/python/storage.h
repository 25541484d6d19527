// What the replay buffers share: rings of rows in columns that Python has allocated.
#pragma once

#include <optional>
#include <vector>

#include "drivers/sampler.h"
#include "kernels/gather.h"
#include "python/arrays.h"
#include "python/threads.h"

namespace rltools_py::python {

struct Column {
    nb::object array;  // [rows, ...], each row contiguous
    kernels::Field field;
    int type;
    Shape row;

    Column(nb::handle array, size_t rows);
    Shape shape(const Shape& leading) const;
};

// One call's draw: `count` windows of `length` rows.
struct Request {
    const char* call;
    size_t count, length;
    Shape leading;               // [count], or [count, length] for sequences
    std::optional<double> beta;  // if by priority

    Request(const char* call, nb::handle batch_size, nb::handle length, nb::handle beta);
    size_t rows() const { return count * length; }
};

class Storage : public Lock {
public:
    // `index` has the arrays of drivers::RingMemory, by name.
    Storage(const nb::dict& index, size_t ring_count, size_t length, double alpha,
            const nb::list& columns);

    void update_priorities(const char* call, nb::handle indices, nb::handle priorities);

    drivers::Rings rings;

protected:
    // Refuses a request whose results would not fit in memory; returns the work of copying them.
    double admit(const Request& request) const;

    // Draws the windows and their weights, and calls function(rows) with all the windows' rows.
    // The generator advances only if that completes.
    template <class T, class Function>
    void sample(const Request& request, size_t horizon, int64_t* indices, T* weights,
                LongCall& long_call, Function function) {
        const drivers::Sampler sampler(rings, request.length, horizon, request.beta.has_value());
        kernels::Random random = *random_;
        rows_.reserve(request.rows());
        if (!sampler.draw(rows_.data(), request.count, random, long_call)) {
            refuse(request, horizon);
        }
        std::copy_n(rows_.data(), request.count, indices);
        sampler.weigh(rows_.data(), request.count, request.beta.value_or(0), weights);
        if (request.length > 1) spread_windows(request);
        function(rows_.data());
        *random_ = random;
    }

    void gather(const std::vector<kernels::Gathering>& fields, size_t rows,
                LongCall& long_call) const;

    std::vector<Column> columns_;
    size_t row_bytes_ = 0;

private:
    void spread_windows(const Request& request);
    [[noreturn]] void refuse(const Request& request, size_t horizon) const;

    nb::dict index_;
    kernels::Random* random_;
    drivers::Buffer<int64_t> rows_;
};

}  // namespace rltools_py::python
