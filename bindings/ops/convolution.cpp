// convolution(x, weights, [biases]; window, output_channels, activation, bfloat16) is torch's
// conv2d on images with their channels last. convolution_inputs(deltas, weights, [biases]; the
// same) is its gradient, and so torch's conv_transpose2d. Weights are [output channels, channels,
// area].
#include "core/indirect_product.h"
#include "core/memory.h"
#include "ops/dense_kernel.h"
#include "ops/view.h"
#include "ops/window.h"

namespace rltools_py::ops {
namespace {

using Offsets = std::vector<size_t>;

// The positions in one product. Small images go through it in groups, which share its setup.
constexpr size_t BLOCK = 256;

// Images within a border of zeros.
struct Border {
    struct Side {
        size_t before, size, after;

        size_t padded() const { return before + size + after; }
    };
    Side down, across;
    size_t channels;

    size_t plain_size() const { return down.size * across.size * channels; }
    size_t size() const { return down.padded() * across.padded() * channels; }
    size_t offset(size_t y, size_t x) const { return (y * across.padded() + x) * channels; }

    // Returns them with the border: in `scratch`, unless they can serve as they are.
    template <class T>
    const T* around(const T* images, size_t count, bool rounds, T* scratch) const {
        if (size() == plain_size() && !rounds) return images;
        const size_t line = across.size * channels;
        T* end = scratch;
        for (size_t image = 0; image < count; image++) {
            for (size_t y = 0; y < down.size; y++, images += line) {
                T* start = scratch + image * size() + offset(down.before + y, across.before);
                std::fill(end, start, T(0));
                const auto copy = [=](auto x) { return rounds ? bfloat16::nearest(x) : x; };
                simd::map(line, start, copy, images);
                end = start + line;
            }
        }
        std::fill(end, scratch + count * size(), T(0));
        return scratch;
    }
};

// The tables of one product. For each pixel of a group's results: where its patch starts, and where
// it goes. For each term of its sum: where that lies in the patch, and in the weights.
struct Tables {
    Offsets patches, pixels, terms, weights;
};

// A convolution or its transpose, as products on a group of images.
struct Products {
    Border source;
    size_t columns, result_size, group;
    std::vector<Tables> tables;

    Products(const Border& source, size_t columns, size_t pixels, size_t product_count)
        : source(source), columns(columns), result_size(pixels * columns) {
        constexpr size_t CACHED_NUMBERS = 1 << 15;
        const size_t wanted = BLOCK * product_count / pixels;
        group = std::max<size_t>(std::min(wanted, CACHED_NUMBERS / source.size()), 1);
    }

    // Adds tables that are for one image.
    void add(Tables one) {
        const size_t count = one.pixels.size();
        for (size_t i = 0; i < (group - 1) * count; i++) {
            one.patches.push_back(one.patches[i] + source.size());
            one.pixels.push_back(one.pixels[i] + result_size);
        }
        tables.push_back(std::move(one));
    }
};

// On weights that are [channels, area, output channels].
Products plain_products(const Window& window, size_t output_channels) {
    const Window::Extent down = window.down, across = window.across;
    const Border source{{down.padding, down.size, down.padding},
                        {across.padding, across.size, across.padding},
                        window.channels};
    Tables tables;
    for (size_t y = 0; y < down.positions(); y++) {
        for (size_t x = 0; x < across.positions(); x++) {
            tables.patches.push_back(source.offset(y * down.stride, x * across.stride));
            tables.pixels.push_back(tables.pixels.size() * output_channels);
        }
    }
    for (size_t tap = 0; tap < window.area(); tap++) {
        for (size_t channel = 0; channel < window.channels; channel++) {
            tables.terms.push_back(source.offset(tap / across.kernel, tap % across.kernel) +
                                   channel);
            tables.weights.push_back((channel * window.area() + tap) * output_channels);
        }
    }
    Products products(source, output_channels, window.positions(), 1);
    products.add(std::move(tables));
    return products;
}

// Along one axis of the transpose. Pixel p gets tap t from position (p + padding - t) / stride, if
// that is whole. So pixels that lie a stride apart have the same taps, and share a product.
struct TransposedAxis : Window::Extent {
    size_t reach() const { return (kernel - 1) / stride; }  // in positions, back from the last one
    size_t phases() const { return std::min(stride, size); }
    size_t first_tap(size_t pixel) const { return (pixel + padding) % stride; }
    size_t last_position(size_t pixel) const { return (pixel + padding) / stride; }
    size_t before() const { return reach() - std::min(reach(), last_position(0)); }
    size_t patch(size_t pixel) const { return before() + last_position(pixel) - reach(); }
    size_t in_patch(size_t tap) const { return reach() - tap / stride; }

    Border::Side side() const {
        const size_t needed = last_position(size - 1) + 1;
        return {before(), positions(), needed - std::min(needed, positions())};
    }
};

// On weights that are [area, output channels, channels].
Products transposed_products(const Window& window, size_t output_channels) {
    const TransposedAxis down{window.down}, across{window.across};
    const Border source{down.side(), across.side(), output_channels};
    const size_t phases = down.phases() * across.phases();
    Products products(source, window.channels, down.size * across.size, phases);
    for (size_t phase = 0; phase < phases; phase++) {
        const size_t top = phase / across.phases(), left = phase % across.phases();
        Tables tables;
        for (size_t y = top; y < down.size; y += down.stride) {
            for (size_t x = left; x < across.size; x += across.stride) {
                tables.patches.push_back(source.offset(down.patch(y), across.patch(x)));
                tables.pixels.push_back((y * across.size + x) * window.channels);
            }
        }
        for (size_t i = down.first_tap(top); i < down.kernel; i += down.stride) {
            for (size_t j = across.first_tap(left); j < across.kernel; j += across.stride) {
                const size_t start = source.offset(down.in_patch(i), across.in_patch(j));
                for (size_t channel = 0; channel < output_channels; channel++) {
                    const size_t row = (i * across.kernel + j) * output_channels + channel;
                    tables.terms.push_back(start + channel);
                    tables.weights.push_back(row * window.channels);
                }
            }
        }
        products.add(std::move(tables));
    }
    return products;
}

template <class T>
struct OnImages : Op {
    Window window;
    size_t output_channels;
    bool in_bfloat16;
    Products products;
    size_t count = 0;  // of the images in a row
    size_t thread_bytes = 0;

    OnImages(const Request& request, bool transposed, size_t source)
        : window(request),
          output_channels(request.size("output_channels")),
          in_bfloat16(request.get<bool>("bfloat16")),
          products((transposed ? transposed_products : plain_products)(window, output_channels)) {
        const Type images = request.type(source);
        count = images.width / products.source.plain_size();
        request.expect(source, images.with_width(count * products.source.plain_size()));
        rows = images.rows;
        work = double(count * window.positions()) * double(weights_size());
        is_product = true;
        size_t depth = BLOCK;
        for (const Tables& each : products.tables) depth = std::max(depth, each.terms.size());
        thread_bytes = source_bytes() + depth * PANEL<T> * sizeof(T);
    }

    size_t weights_size() const { return output_channels * window.channels * window.area(); }
    size_t source_bytes() const {
        return aligned(products.group * products.source.size() * sizeof(T));
    }

    static constexpr size_t MOST_THREADS = 16;
    size_t scratch_bytes(size_t given_rows, const Counts&) const override {
        return std::min(units(given_rows), MOST_THREADS) * thread_bytes;
    }
    // Of work, which threads share.
    virtual size_t units(size_t given_rows) const = 0;

    // Calls function(first unit, end unit, scratch for a group, scratch for a product).
    template <class Function>
    void spread(const KernelCall& call, Function function) const {
        const size_t all = units(call.rows);
        const size_t parts = pool::parts_for(std::min(all, MOST_THREADS), double(call.rows) * work);
        pool::spread(parts, all, [&](size_t part, size_t first, size_t end) {
            char* own = static_cast<char*>(call.scratch) + part * thread_bytes;
            function(first, end, reinterpret_cast<T*>(own),
                     reinterpret_cast<T*>(own + source_bytes()));
        });
    }
};

// Its last input is the weights again, in the order that its products take.
template <class T, bool TRANSPOSED>
struct Convolution final : OnImages<T> {
    enum { X, WEIGHTS, BIASES };
    using OnImages<T>::products;
    Activation activation;
    bool has_biases;

    explicit Convolution(const Request& request)
        : OnImages<T>(request, TRANSPOSED, X),
          activation(request.get<Activation>("activation")),
          has_biases(request.inputs.size() == 4) {
        request.require(activation <= Activation::RELU, "a ReLU or no activation");
        const Type x = request.type(X);
        request.expect(WEIGHTS, {x.dtype, 1, this->weights_size()});
        if (has_biases) request.expect(BIASES, {x.dtype, 1, products.columns});
        this->outputs = {x.with_width(this->count * products.result_size)};
    }

    size_t units(size_t given_rows) const override { return given_rows * this->count; }

    void run(const KernelCall& call) const override {
        const T* weights = call.at<T>(2 + has_biases);
        T* y = call.at<T>(3 + has_biases);
        this->spread(call, [&](size_t first, size_t end, T* padded, T* scratch) {
            for (size_t image = first; image < end; image += products.group) {
                const size_t images = std::min(products.group, end - image);
                const T* x =
                    products.source.around(call.at<T>(X) + image * products.source.plain_size(),
                                           images, this->in_bfloat16, padded);
                for (const Tables& tables : products.tables) {
                    multiply<T>(
                        {tables.pixels.size() / products.group * images, tables.terms.size(),
                         products.columns, x, tables.patches.data(), tables.terms.data(), weights,
                         tables.weights.data(), y + image * products.result_size,
                         tables.pixels.data(), this->in_bfloat16, false,
                         has_biases ? call.at<T>(BIASES) : nullptr, activation == Activation::RELU},
                        scratch);
                }
            }
        });
    }

    void gradient(Backward& b) const override {
        Attributes linear = b.node.attributes;
        linear.insert_or_assign("activation", Activation::IDENTITY);
        const Term x = b.input(X);
        const Term deltas =
            activation == Activation::IDENTITY
                ? b.d()
                : b.d().apply("activation_gradient", {b.output()}, {{"activation", activation}});
        if (has_biases) b.give(BIASES, bias_gradient(deltas, products.columns));
        if (b.wanted[WEIGHTS]) {
            b.give(WEIGHTS, TRANSPOSED ? x.apply("convolution_weights", {deltas}, linear)
                                       : deltas.apply("convolution_weights", {x}, linear));
        }
        if (b.wanted[X]) {
            b.give(X, deltas.apply(TRANSPOSED ? "convolution" : "convolution_inputs",
                                   {b.input(WEIGHTS)}, linear));
        }
    }
};

// convolution_weights(deltas, x). Threads share the weights, so each sum keeps its order.
template <class T>
struct ConvolutionWeightGradient final : OnImages<T> {
    static constexpr size_t UNIT = 24;  // terms: a whole number of blocks of either height
    using OnImages<T>::products;

    explicit ConvolutionWeightGradient(const Request& request) : OnImages<T>(request, false, 1) {
        request.expect(0, request.type(1).with_width(this->count * products.result_size));
        this->outputs = {{request.type(0).dtype, 1, this->weights_size()}};
        this->reach = Reach::SUM;
    }

    size_t units(size_t) const override { return (products.tables[0].terms.size() - 1) / UNIT + 1; }

    void run(const KernelCall& call) const override {
        const Tables& tables = products.tables[0];
        const size_t all_images = call.rows * this->count;
        this->spread(call, [&](size_t first_unit, size_t end_unit, T* padded, T* scratch) {
            const size_t first = first_unit * UNIT;
            const size_t terms = std::min(end_unit * UNIT, tables.terms.size()) - first;
            for (size_t image = 0; image < all_images; image += products.group) {
                const size_t images = std::min(products.group, all_images - image);
                const size_t pixels = images * this->window.positions();
                const T* x =
                    products.source.around(call.at<T>(1) + image * products.source.plain_size(),
                                           images, this->in_bfloat16, padded);
                for (size_t pixel = 0; pixel < pixels; pixel += BLOCK) {
                    multiply<T>(
                        {terms, std::min(BLOCK, pixels - pixel), products.columns, x,
                         &tables.terms[first], &tables.patches[pixel],
                         call.at<T>(0) + image * products.result_size, &tables.pixels[pixel],
                         call.at<T>(2), &tables.weights[first], this->in_bfloat16, true},
                        scratch);
                }
            }
        });
    }
};

// Of a value that is one matrix with rows of that length.
Value transposed(Builder& builder, Value matrix, size_t length) {
    const size_t rows = builder.type(matrix).width / length;
    return builder.apply("view", {matrix}, view_of(0, {length, rows}, {1, length}))[0];
}

template <bool TRANSPOSED>
struct Direction {
    template <class T>
    using Kind = Convolution<T, TRANSPOSED>;

    static Values convolution(const Request& given) {
        const Window window(given);
        const size_t length = window.area() * (TRANSPOSED ? 1 : window.channels);
        Request request = given;
        request.inputs.push_back(transposed(request.builder, request.inputs.at(1), length));
        return emit<Kind>(request);
    }
};

Values convolution_weights(const Request& request) {
    const Value sums = emit<ConvolutionWeightGradient>(request)[0];
    return {transposed(request.builder, sums, request.size("output_channels"))};
}

const Registration ALL[] = {{"convolution", Direction<false>::convolution},
                            {"convolution_inputs", Direction<true>::convolution},
                            {"convolution_weights", convolution_weights}};

}  // namespace
}  // namespace rltools_py::ops
