// view(x; offset, sizes, strides) reads each row as NumPy reads a strided array: every slice,
// transposition and broadcast within a row. Its gradient is unview(d...; width, offsets, sizes,
// strides), which adds each input, at its offset, to a row of zeros.
#include "ops/view.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "core/simd.h"

namespace rltools_py::ops {
namespace {

using namespace simd;

// The last two axes are a matrix, which a kernel takes at once.
struct Layout {
    Integers sizes, strides;

    explicit Layout(const Request& request) {
        const Integers &given = request.get<Integers>("sizes"),
                       &steps = request.get<Integers>("strides");
        request.require(given.size() == steps.size(), "a stride for each size");
        for (size_t axis = 0; axis < given.size(); axis++) {
            request.require(given[axis] > 0, "sizes above 0");
            if (given[axis] == 1) continue;
            if (!sizes.empty() && strides.back() == given[axis] * steps[axis]) {
                sizes.back() *= given[axis], strides.back() = steps[axis];
            } else {
                sizes.push_back(given[axis]), strides.push_back(steps[axis]);
            }
        }
        while (sizes.size() < 2) {
            sizes.insert(sizes.begin(), 1);
            strides.insert(strides.begin(), sizes.size() == 1);
        }
    }

    size_t size() const {
        return size_t(std::accumulate(sizes.begin(), sizes.end(), int64_t(1), std::multiplies<>()));
    }
    int64_t lines() const { return sizes.end()[-2]; }
    int64_t line_stride() const { return strides.end()[-2]; }

    void require_within(const Request& request, int64_t offset, size_t width) const {
        int64_t lowest = offset, highest = offset;
        for (size_t axis = 0; axis < sizes.size(); axis++)
            (strides[axis] < 0 ? lowest : highest) += (sizes[axis] - 1) * strides[axis];
        request.require(lowest >= 0 && highest < int64_t(width), "columns that exist");
    }

    // Calls function(offset) for each matrix, in order.
    template <class Function>
    void for_each_matrix(int64_t offset, Function&& function, size_t axis = 0) const {
        if (axis + 2 == sizes.size()) return function(offset);
        for (int64_t i = 0; i < sizes[axis]; i++)
            for_each_matrix(offset + i * strides[axis], function, axis + 1);
    }

    Integers columns(int64_t offset) const {
        Integers listed;
        for_each_matrix(offset, [&](int64_t first) {
            for (int64_t i = 0; i < lines(); i++) {
                for (int64_t j = 0; j < sizes.back(); j++)
                    listed.push_back(first + i * line_stride() + j * strides.back());
            }
        });
        return listed;
    }

    // If it only permutes the axes of a row of that width, the attributes of the view that undoes
    // it.
    std::optional<Attributes> inverse(size_t width) const {
        std::vector<size_t> order(sizes.size());
        std::iota(order.begin(), order.end(), 0);
        std::sort(order.begin(), order.end(),
                  [&](size_t a, size_t b) { return strides[a] < strides[b]; });
        Integers new_sizes, new_strides;
        int64_t covered = 1;
        for (size_t axis : order) {
            if (sizes[axis] > 1 && strides[axis] != covered) return {};
            covered *= sizes[axis];
            new_sizes.insert(new_sizes.begin(), sizes[axis]);
            new_strides.insert(new_strides.begin(),
                               std::accumulate(sizes.begin() + ptrdiff_t(axis) + 1, sizes.end(),
                                               int64_t(1), std::multiplies<>()));
        }
        if (size_t(covered) != width) return {};
        return Attributes{{"offset", 0}, {"sizes", new_sizes}, {"strides", new_strides}};
    }
};

// y[i, j] = x[i + j * stride], for at least a vector of each. The last squares overlap.
template <class T>
void transpose_matrix(const T* x, ptrdiff_t stride, size_t lines, size_t length, T* y) {
    constexpr size_t W = LANES<T>;
    for (size_t next_j = 0; next_j < length; next_j += W) {
        for (size_t next_i = 0; next_i < lines; next_i += W) {
            const size_t i = std::min(next_i, lines - W), j = std::min(next_j, length - W);
            Vector<T> square[W];
#pragma GCC unroll 16
            for (size_t k = 0; k < W; k++) square[k] = load(x + i + ptrdiff_t(j + k) * stride);
            transpose<T>(square);
#pragma GCC unroll 16
            for (size_t k = 0; k < W; k++) store(y + (i + k) * length + j, square[k]);
        }
    }
}

template <class T>
class View final : public Op {
public:
    explicit View(const Request& request)
        : layout_(request), offset_(request.get<int64_t>("offset")), from_(request.type(0).width) {
        outputs = {request.type(0).with_width(layout_.size())};
        rows = outputs[0].rows;
        work = MOVE * outputs[0].width;
    }

    void run(const KernelCall& call) const override {
        const size_t lines = size_t(layout_.lines()), length = size_t(layout_.sizes.back());
        T* y = call.at<T>(1);
        for (size_t row = 0; row < call.rows; row++) {
            layout_.for_each_matrix(offset_, [&](int64_t offset) {
                copy_matrix(call.at<T>(0) + row * from_ + offset, lines, length, y);
                y += lines * length;
            });
        }
    }

    void gradient(Backward& b) const override {
        if (const auto inverse = layout_.inverse(from_))
            return b.give(0, b.d().apply("view", {}, *inverse));
        const Attributes attributes{{"width", from_},
                                    {"offsets", Integers{offset_}},
                                    {"sizes", layout_.sizes},
                                    {"strides", layout_.strides}};
        b.give(0, b.d().apply("unview", {}, attributes));
    }

private:
    void copy_matrix(const T* x, size_t lines, size_t length, T* y) const {
        const ptrdiff_t line_stride = layout_.line_stride(), stride = layout_.strides.back();
        if (line_stride == 1 && stride > 1 && std::min(lines, length) >= LANES<T>)
            return transpose_matrix(x, stride, lines, length, y);
        for (size_t line = 0; line < lines; line++, x += line_stride, y += length) {
            if (length >= LANES<T> && stride == 1) {
                cover<T>(length, [x, y](size_t i) { store(y + i, load(x + i)); });
            } else if (length >= LANES<T> && stride == 0) {
                cover<T>(length, [y, same = broadcast(*x)](size_t i) { store(y + i, same); });
            } else {
                for (size_t i = 0; i < length; i++) y[i] = x[ptrdiff_t(i) * stride];
            }
        }
    }

    Layout layout_;
    int64_t offset_;
    size_t from_;
};

template <class T>
class Unview final : public Op {
public:
    explicit Unview(const Request& request)
        : layout_(request), offsets_(request.get<Integers>("offsets")) {
        outputs = {request.type(0).with_width(request.size("width"))};
        request.require(offsets_.size() == request.inputs.size(), "an offset for each input");
        for (size_t i = 0; i < offsets_.size(); i++) {
            request.expect(i, outputs[0].with_width(layout_.size()));
            layout_.require_within(request, offsets_[i], outputs[0].width);
        }
        rows = outputs[0].rows;
        work = MOVE * double(outputs[0].width + offsets_.size() * layout_.size());
    }

    void run(const KernelCall& call) const override {
        const size_t width = outputs[0].width, length = size_t(layout_.sizes.back());
        const ptrdiff_t lines = layout_.lines(), line_stride = layout_.line_stride();
        std::fill_n(call.at<T>(offsets_.size()), call.rows * width, T(0));
        for (size_t input = 0; input < offsets_.size(); input++) {
            const T* d = call.at<T>(input);
            for (size_t row = 0; row < call.rows; row++) {
                T* y = call.at<T>(offsets_.size()) + row * width;
                layout_.for_each_matrix(offsets_[input], [&](int64_t offset) {
                    for (ptrdiff_t line = 0; line < lines; line++, d += length)
                        add_line(d, length, y + offset + line * line_stride);
                });
            }
        }
    }

    void gradient(Backward& b) const override {
        for (size_t input = 0; input < offsets_.size(); input++) {
            const Attributes attributes{{"offset", offsets_[input]},
                                        {"sizes", layout_.sizes},
                                        {"strides", layout_.strides}};
            b.give(input, b.d().apply("view", {}, attributes));
        }
    }

private:
    void add_line(const T* d, size_t length, T* y) const {
        const ptrdiff_t stride = layout_.strides.back();
        if (length >= LANES<T> && stride == 1) {
            map(length, y, [](auto a, auto b) { return a + b; }, y, d);
        } else if (length >= LANES<T> && stride == 0) {
            *y += sum(d, length);
        } else {
            for (size_t i = 0; i < length; i++) y[ptrdiff_t(i) * stride] += d[i];
        }
    }

    Layout layout_;
    Integers offsets_;
};

Values view(const Request& request) {
    // On narrow rows `select` is faster, since it walks down each column.
    constexpr size_t NARROW = 2048;
    const Layout layout(request);
    const int64_t offset = request.get<int64_t>("offset");
    const size_t width = request.type(0).width;
    layout.require_within(request, offset, width);
    if (layout.lines() == 1 && layout.strides.back() == 1 && layout.size() == width)
        return request.inputs;
    if (!is_float(request.type(0).dtype))
        return request.builder.apply("select", request.inputs,
                                     {{"columns", layout.columns(offset)}});
    const bool transposes =
        layout.line_stride() == 1 && layout.strides.back() >= 8 && layout.sizes.back() >= 8;
    if (transposes || std::max(width, layout.size()) > NARROW) return emit<View>(request);
    return request.builder.apply("select", request.inputs, {{"columns", layout.columns(offset)}});
}

const Registration ALL[] = {{"view", view}, {"unview", emit<Unview>}};

}  // namespace

Values join_unviews(Builder& builder, const Values& terms) {
    Values joined;
    std::map<Attributes, std::pair<Values, Integers>> alike;
    for (Value term : terms) {
        const Node* node = builder.producer(term);
        if (!node || node->name != "unview") {
            joined.push_back(term);
            continue;
        }
        Attributes layout = node->attributes;
        const Integers own = std::get<Integers>(layout.extract("offsets").mapped().value);
        auto& [inputs, offsets] = alike[layout];
        inputs.insert(inputs.end(), node->inputs.begin(), node->inputs.end());
        offsets.insert(offsets.end(), own.begin(), own.end());
    }
    for (const auto& [layout, parts] : alike) {
        Attributes attributes = layout;
        attributes.emplace("offsets", parts.second);
        joined.push_back(builder.apply("unview", parts.first, attributes)[0]);
    }
    return joined;
}

}  // namespace rltools_py::ops
