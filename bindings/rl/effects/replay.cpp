// Writing to a replay buffer, sampling it and setting its priorities. The attribute `call` is for
// errors.
#include "rl/effects/effect.h"
#include "rl/table.h"

namespace rltools_py::rl::effects {
namespace {

// sample(gamma[, beta]; buffer, batch_size, length, n_step, time_first, cross_episodes[,
// hindsight], dtypes, widths, sum_dtype, weight_dtype). The lists have an entry for each column
// that is not empty. The outputs are those columns, and then as in the enum below; the last two
// only with `hindsight`. With `cross_episodes`, the flags of the first rows come last.
Values sample(const Request& request) {
    enum { INDICES, DISCOUNTS, WEIGHTS, HORIZON_RETURNS, SERIALS, FUTURES, CHOSEN };
    Table* table = request.target<Table*>("buffer");
    const std::string name = request.get<std::string>("call");
    const Dtype sum_dtype = request.get<Dtype>("sum_dtype");
    const Dtype weight_dtype = request.get<Dtype>("weight_dtype");
    const size_t input_count = request.inputs.size();
    Table::SampleRequest sizes{
        request.size("batch_size"),     request.size("length"), request.size("n_step"), 1, {},
        request.get<bool>("time_first")};
    sizes.cross_episodes = request.get<bool>("cross_episodes");
    if (request.has("hindsight")) sizes.hindsight = request.get<double>("hindsight");

    const size_t rows = sizes.rows();
    const auto &dtypes = request.get<ops::Integers>("dtypes"),
               &widths = request.get<ops::Integers>("widths");
    ops::Types outputs;
    for (size_t i = 0; i < dtypes.size(); i++)
        outputs.push_back({Dtype(dtypes[i]), rows, size_t(widths.at(i))});
    const Type integers{Dtype::INT64, sizes.count, 1}, sums{sum_dtype, rows, 1};
    outputs.insert(outputs.end(), {integers, sums, {weight_dtype, sizes.count, 1}, sums, integers});
    if (sizes.hindsight) outputs.insert(outputs.end(), {outputs.at(0), {Dtype::BOOL, rows, 1}});
    if (sizes.cross_episodes) outputs.push_back({Dtype::BOOL, rows, 1});
    const size_t last = input_count + outputs.size() - 1;

    const auto columns = std::make_shared<std::vector<char*>>(table->columns.size());
    const auto kernel = [=](const KernelCall& call) {
        Table::SampleRequest wanted = sizes;
        wanted.gamma = checked_number(call, "sample: gamma", 0, 1);
        if (input_count == 2) wanted.beta = *call.at<double>(1);
        char* const* next = call.operands + input_count;
        for (size_t i = 0; i < columns->size(); i++)
            (*columns)[i] = table->columns[i].field.bytes ? *next++ : nullptr;
        const Table::Batch batch{
            columns->data(),
            sum_dtype,
            weight_dtype,
            reinterpret_cast<int64_t*>(next[INDICES]),
            next[DISCOUNTS],
            next[WEIGHTS],
            table->options.horizon ? next[HORIZON_RETURNS] : nullptr,
            wanted.beta ? reinterpret_cast<int64_t*>(next[SERIALS]) : nullptr,
            sizes.hindsight ? next[FUTURES] : nullptr,
            sizes.hindsight ? reinterpret_cast<uint8_t*>(next[CHOSEN]) : nullptr,
            sizes.cross_episodes ? call.at<uint8_t>(last) : nullptr};
        if (!table->sample(wanted, batch, call.progress)) table->refuse_sample(name.c_str(), sizes);
    };
    return emit(request, Effect::ORDERED, outputs, table->work(sizes), kernel);
}

// update_priorities(indices, priorities[, serials]; buffer)
Values update_priorities(const Request& request) {
    Table* table = request.target<Table*>("buffer");
    const std::string name = request.get<std::string>("call");
    const size_t count = request.type(0).size();
    const bool has_serials = request.inputs.size() == 3;
    const auto kernel = [=](const KernelCall& call) {
        table->update_priorities(name.c_str(), call.at<int64_t>(0),
                                 has_serials ? call.at<int64_t>(2) : nullptr, call.at<double>(1),
                                 count);
    };
    return emit(request, Effect::ORDERED, {}, 64 * MOVE * double(count), kernel);
}

// add_rows(columns...[, mask]; buffer, steps) takes the bytes of each column that is not empty.
Values add_rows(const Request& request) {
    Table* table = request.target<Table*>("buffer");
    const size_t steps = request.size("steps"), rows = steps * table->rings.count;
    size_t given = 0, bytes = 0;
    for (const Column& column : table->columns) {
        if (!column.field.bytes) continue;
        const Type type = request.type(given++);
        bytes += type.rows * type.row_bytes();
    }
    request.require(bytes == rows * table->row_bytes, "whole steps");
    const bool has_mask = request.inputs.size() > given;
    const auto columns = std::make_shared<std::vector<const char*>>(table->columns.size());
    const auto kernel = [=](const KernelCall& call) {
        char* const* next = call.operands;
        for (size_t i = 0; i < columns->size(); i++)
            (*columns)[i] = table->columns[i].field.bytes ? *next++ : nullptr;
        table->write({steps, columns->data(), has_mask ? call.at<uint8_t>(given) : nullptr});
    };
    return emit(request, Effect::ORDERED, {}, 4.0 * double(bytes), kernel);
}

const Registration ALL[] = {
    {"add_rows", add_rows}, {"sample", sample}, {"update_priorities", update_priorities}};

}  // namespace
}  // namespace rltools_py::rl::effects
