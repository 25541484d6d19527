// convolution(x, weights, biases; window, activation, bfloat16) is torch's conv2d, as a dense layer
// on the images' patches. That gives [positions, channels], and so a transposition follows it.
#include "core/arrays.h"
#include "core/memory.h"
#include "ops/backward.h"
#include "ops/dense_kernel.h"
#include "ops/patches.h"
#include "ops/view.h"

namespace rltools_py::ops {
namespace {

// So many patches go through a product at once. They stay in the L2 cache.
constexpr size_t BLOCK = 16 * BLOCK_ROWS;

// Threads share the images in shards. Their number follows from the work alone, so sums over them
// come out the same on any number of threads.
template <class T>
struct OnPatches : Op {
    static constexpr size_t MOST_SHARDS = 16;
    static constexpr double SHARD_WORK = 4e6;

    // One thread's memory.
    struct Scratch {
        T *padded, *patches, *product;
    };

    Window window;
    Patches<T> patches;
    DenseKernel<T> kernel;

    explicit OnPatches(const Request& request)
        : window(request),
          patches(window),
          kernel{patches.width(), request.size("output_channels"), request.get<bool>("bfloat16")} {
        rows = request.type(0).rows;
        work =
            double(window.positions()) * double(kernel.inputs) * double(kernel.outputs + MOVE / 4);
        is_product = true;
    }

    Type images(const Request& request) const {
        return request.type(0).with_width(window.image_size());
    }
    size_t shards(size_t count) const {
        const size_t worth = size_t(double(count) * work / SHARD_WORK);
        return std::max<size_t>(std::min({worth, count, MOST_SHARDS}), 1);
    }
    size_t padded_bytes() const { return aligned(patches.padded_size() * sizeof(T)); }
    size_t block_bytes() const {
        return aligned((BLOCK * kernel.inputs + Patches<T>::SLACK) * sizeof(T));
    }
    size_t thread_bytes() const {
        return padded_bytes() + block_bytes() + aligned(kernel.scratch_bytes(BLOCK));
    }
    size_t scratch_bytes(size_t count, const Counts&) const override {
        return shards(count) * thread_bytes();
    }

    // Calls function(scratch, shard, first patch, number of patches) on every block.
    template <class Function>
    void for_each_block(const KernelCall& call, Function function) const {
        const size_t count = shards(call.rows), positions = window.positions();
        const size_t parts = pool::parts_for(count, double(call.rows) * work);
        pool::spread(parts, count, [&](size_t part, size_t first_shard, size_t end_shard) {
            char* own = static_cast<char*>(call.scratch) + part * thread_bytes();
            const Scratch scratch{reinterpret_cast<T*>(own),
                                  reinterpret_cast<T*>(own + padded_bytes()),
                                  reinterpret_cast<T*>(own + padded_bytes() + block_bytes())};
            for (size_t shard = first_shard; shard < end_shard; shard++) {
                const size_t end = call.rows * (shard + 1) / count * positions;
                for (size_t first = call.rows * shard / count * positions; first < end;
                     first += BLOCK)
                    function(scratch, shard, first, std::min(BLOCK, end - first));
            }
        });
    }
};

template <class T>
struct Convolution final : OnPatches<T> {
    enum { X, WEIGHTS, BIASES, PACKED, Y };
    Activation activation;

    explicit Convolution(const Request& request)
        : OnPatches<T>(request), activation(request.get<Activation>("activation")) {
        request.require(activation <= Activation::RELU, "a ReLU or no activation");
        const Type x = this->images(request);
        request.expect(X, x);
        request.expect(WEIGHTS, {x.dtype, 1, this->kernel.inputs * this->kernel.outputs});
        this->outputs = {x.with_width(this->window.positions() * this->kernel.outputs)};
    }

    void run(const KernelCall& call) const override {
        const DenseKernel<T>& kernel = this->kernel;
        const T* packed = kernel.wants_packing(call.counts, BLOCK) ? call.at<T>(PACKED) : nullptr;
        this->for_each_block(call, [&](const auto& scratch, size_t, size_t first, size_t count) {
            T* y = call.at<T>(Y) + first * kernel.outputs;
            this->patches.gather(call.at<T>(X), first, count, scratch.padded, scratch.patches);
            kernel.forward(count, scratch.patches, call.at<T>(WEIGHTS), packed, call.at<T>(BIASES),
                           activation, y, y, scratch.product);
        });
    }

    void gradient(Backward& b) const override {
        const Attributes& attributes = b.node.attributes;
        const Term deltas =
            activation == Activation::IDENTITY
                ? b.d()
                : b.d().apply("activation_gradient", {b.output()}, {{"activation", activation}});
        b.give(BIASES, deltas.apply("convolution_biases", {}, attributes));
        b.give(WEIGHTS, deltas.apply("convolution_weights", {b.input(X)}, attributes));
        b.give(X, deltas.apply("convolution_inputs", {b.input(WEIGHTS)}, attributes));
    }
};

// convolution_biases(deltas)
template <class T>
struct ConvolutionBiasGradient final : Op {
    DenseKernel<T> kernel;
    size_t positions;

    explicit ConvolutionBiasGradient(const Request& request)
        : kernel{0, request.size("output_channels")},
          positions(request.type(0).width / kernel.outputs) {
        outputs = {{request.type(0).dtype, 1, kernel.outputs}};
        rows = request.type(0).rows;
        work = 2.0 * double(request.type(0).width);
        reach = Reach::SUM;
    }

    // Image by image, so that no sum runs long enough to lose its small terms.
    void run(const KernelCall& call) const override {
        for (size_t row = 0; row < call.rows; row++) {
            kernel.add_bias_gradient(positions, call.at<T>(0) + row * positions * kernel.outputs,
                                     kernel.outputs, call.at<T>(1));
        }
    }
};

// convolution_weights(deltas, x)
template <class T>
struct ConvolutionWeightGradient final : OnPatches<T> {
    explicit ConvolutionWeightGradient(const Request& request) : OnPatches<T>(request) {
        request.expect(1, this->images(request));
        this->outputs = {{request.type(0).dtype, 1, this->kernel.inputs * this->kernel.outputs}};
        this->reach = Reach::SUM;
    }

    // After the threads' scratch come the sums of all shards but the first.
    size_t scratch_bytes(size_t count, const Counts&) const override {
        return this->shards(count) * (this->thread_bytes() + this->outputs[0].row_bytes());
    }

    void run(const KernelCall& call) const override {
        const size_t size = this->outputs[0].width, shards = this->shards(call.rows);
        const size_t channels = this->kernel.outputs;
        T* sums = static_cast<T*>(call.scratch) + shards * this->thread_bytes() / sizeof(T);
        std::fill_n(sums, (shards - 1) * size, T(0));
        this->for_each_block(
            call, [&](const auto& scratch, size_t shard, size_t first, size_t count) {
                this->patches.gather(call.at<T>(1), first, count, scratch.padded, scratch.patches);
                this->kernel.add_weight_gradient(
                    count, call.at<T>(0) + first * channels, channels, scratch.patches,
                    shard ? sums + (shard - 1) * size : call.at<T>(2), scratch.product);
            });
        for (size_t shard = 1; shard < shards; shard++)
            Arrays<T>::add(call.at<T>(2), sums + (shard - 1) * size, size);
    }
};

// convolution_inputs(deltas, weights)
template <class T>
struct ConvolutionInputGradient final : OnPatches<T> {
    explicit ConvolutionInputGradient(const Request& request) : OnPatches<T>(request) {
        this->outputs = {this->images(request)};
    }

    void run(const KernelCall& call) const override {
        const DenseKernel<T>& kernel = this->kernel;
        this->for_each_block(call, [&](const auto& scratch, size_t, size_t first, size_t count) {
            kernel.input_gradient(count, call.at<T>(0) + first * kernel.outputs, kernel.outputs,
                                  call.at<T>(1), nullptr, scratch.patches, kernel.inputs,
                                  scratch.product);
            this->patches.scatter(scratch.patches, first, count, scratch.padded, call.at<T>(2));
        });
    }
};

Values convolution(const Request& given) {
    Request request = given;
    const size_t channels = request.type(2).width;
    request.attributes.emplace("output_channels", channels);
    request.inputs.push_back(packed_weights(request, 1, request.type(1).width / channels, BLOCK));
    const Values channels_last = emit<Convolution>(request);
    const size_t pixels = request.builder.type(channels_last[0]).width / channels;
    return request.builder.apply("view", channels_last,
                                 view_of(0, {channels, pixels}, {1, channels}));
}

const Registration ALL[] = {{"convolution", convolution},
                            {"convolution_biases", emit<ConvolutionBiasGradient>},
                            {"convolution_weights", emit<ConvolutionWeightGradient>},
                            {"convolution_inputs", emit<ConvolutionInputGradient>}};

}  // namespace
}  // namespace rltools_py::ops
