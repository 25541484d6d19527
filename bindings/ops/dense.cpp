// dense(x, weights, biases; activation, bfloat16) is activation(x @ weights.T + biases). The other
// ops here are its parts. A row may hold several tokens, each of which goes through the layer.
// Deltas may be wider than the layer, which only pads them.
#include "ops/dense_kernel.h"
#include "ops/view.h"

namespace rltools_py::ops {
namespace {

// The tokens of one product. Longer sums would leave the cache, and lose their small terms.
constexpr size_t BLOCK = 256;

// Calls function(first token, number of tokens).
template <class Function>
void for_each_block(size_t tokens, Function function) {
    for (size_t first = 0; first < tokens; first += BLOCK)
        function(first, std::min(BLOCK, tokens - first));
}

// pack(weights; inputs, rows, bfloat16) readies them for that many rows, if that pays.
template <class T>
struct Pack final : Op {
    DenseKernel<T> kernel;
    size_t for_rows;

    explicit Pack(const Request& request)
        : kernel{request.size("inputs"), request.type(0).width / request.size("inputs"),
                 request.get<bool>("bfloat16")},
          for_rows(request.size("rows")) {
        request.require(!kernel.in_bfloat16 || std::is_same_v<T, float>, "float32 to round");
        outputs = {request.type(0).with_width(kernel.packed_size())};
        work = 4.0 * outputs[0].width;
        is_constant = true;  // the products give the gradient to the plain weights
    }

    size_t scratch_bytes(size_t, const Counts&) const override { return kernel.scratch_bytes(1); }

    void run(const KernelCall& call) const override {
        if (kernel.wants_packing(call.counts, for_rows))
            kernel.pack(call.at<T>(0), call.at<T>(1), static_cast<T*>(call.scratch));
    }
};

// An op on (deltas, ...; inputs, outputs, tokens, bfloat16).
template <class T>
struct OnDeltas : Op {
    DenseKernel<T> kernel;
    Type deltas;
    size_t tokens, stride;  // in a row; from one token's deltas to the next

    explicit OnDeltas(const Request& request)
        : kernel{request.size("inputs"), request.size("outputs"), request.get<bool>("bfloat16")},
          deltas(request.type(0)),
          tokens(request.size("tokens")),
          stride(deltas.width / tokens) {
        request.require(stride >= kernel.outputs, "a delta for each output");
        rows = deltas.rows;
        work = double(tokens * kernel.inputs) * kernel.outputs;
        is_product = true;
    }

    size_t scratch_bytes(size_t count, const Counts&) const override {
        return kernel.scratch_bytes(std::min(count * tokens, BLOCK));
    }

    // For a second gradient: x @ weights.T, which is as wide as deltas that have no padding.
    Term times_transposed(const Term& x, const Term& weights) const {
        const Type biases{deltas.dtype, 1, kernel.outputs};
        const Term zeros{x.builder, x.builder->broadcast(x.number(0).value, biases)};
        return x.apply("dense", {weights, zeros},
                       {{"activation", Activation::IDENTITY}, {"bfloat16", kernel.in_bfloat16}});
    }
    bool is_padded() const { return stride != kernel.outputs; }
};

template <class T>
struct Dense final : Op {
    enum { X, WEIGHTS, BIASES, PACKED, Y, SUMS };
    DenseKernel<T> kernel;
    Activation activation;
    size_t tokens;

    explicit Dense(const Request& request)
        : kernel{request.type(WEIGHTS).width / request.type(BIASES).width,
                 request.type(BIASES).width, request.get<bool>("bfloat16")},
          activation(request.get<Activation>("activation")),
          tokens(request.type(X).width / kernel.inputs) {
        const Type x = request.type(X);
        request.expect(X, x.with_width(tokens * kernel.inputs));
        request.expect(WEIGHTS, {x.dtype, 1, kernel.inputs * kernel.outputs});
        request.expect(BIASES, {x.dtype, 1, kernel.outputs});
        outputs.assign(keeps_pre_activations(activation) ? 2 : 1,
                       x.with_width(tokens * kernel.outputs));
        rows = x.rows;
        work = (kernel.inputs + MOVE) * outputs[0].width;
        is_product = true;
    }

    size_t scratch_bytes(size_t count, const Counts&) const override {
        return kernel.scratch_bytes(std::min(count * tokens, BLOCK));
    }

    void run(const KernelCall& call) const override {
        const bool is_packed = kernel.wants_packing(call.counts, tokens > 1 ? BLOCK : rows);
        T *y = call.at<T>(Y), *sums = outputs.size() == 2 ? call.at<T>(SUMS) : y;
        for_each_block(call.rows * tokens, [&](size_t first, size_t count) {
            kernel.forward(count, call.at<T>(X) + first * kernel.inputs, call.at<T>(WEIGHTS),
                           is_packed ? call.at<T>(PACKED) : nullptr, call.at<T>(BIASES), activation,
                           sums + first * kernel.outputs, y + first * kernel.outputs,
                           static_cast<T*>(call.scratch));
        });
    }

    void gradient(Backward& b) const override {
        const Term deltas = deltas_of(b);
        const Attributes sizes = kernel.attributes(tokens);
        b.give(BIASES, deltas.apply("dense_biases", {}, sizes));
        b.give(WEIGHTS, deltas.apply("dense_weights", {b.input(X)}, sizes));
        b.give(X, deltas.apply("dense_inputs", {b.input(WEIGHTS)}, sizes));
    }

    // A ReLU's derivative costs nothing in the product of the layer after it.
    Term deltas_of(const Backward& b) const {
        if (activation == Activation::IDENTITY) return b.d();
        // Only a second gradient reaches the sums.
        const Term d_sums{&b.builder, outputs.size() == 2 ? b.d_outputs[1] : NONE};
        if (b.d_outputs[0] == NONE) return d_sums;
        if (b.is_differentiable || d_sums.value != NONE) {
            const Term deltas = b.d().apply("activation_gradient", {b.output(outputs.size() - 1)},
                                            {{"activation", activation}});
            return d_sums.value == NONE ? deltas : deltas + d_sums;
        }
        const Node* next = b.builder.producer(b.d().value);
        if (activation == Activation::RELU && kernel.outputs % simd::LANES<T> == 0 && next &&
            next->name == "dense_inputs" && next->inputs.size() == 2 &&
            std::get<int64_t>(next->attributes.at("tokens").value) == int64_t(tokens)) {
            const Term later{&b.builder, next->inputs[0]}, weights{&b.builder, next->inputs[1]};
            const Attributes sizes = next->attributes;
            return later.apply("dense_inputs", {weights, b.output()}, sizes);
        }
        return b.d().apply("dense_deltas", {b.output(outputs.size() - 1)},
                           {{"activation", activation}, {"tokens", tokens}});
    }
};

// dense_deltas(d, kept; activation, tokens)
template <class T>
struct Deltas final : Op {
    size_t tokens;
    DenseKernel<T> kernel;
    Activation activation;

    explicit Deltas(const Request& request)
        : tokens(request.size("tokens")),
          kernel{0, request.type(0).width / tokens},
          activation(request.get<Activation>("activation")) {
        request.expect(1, request.type(0));
        outputs = {request.type(0).with_width(tokens * kernel.delta_stride(kernel.outputs))};
        rows = outputs[0].rows;
        work = MOVE * request.type(0).width;
    }

    void run(const KernelCall& call) const override {
        kernel.through_activation(call.rows * tokens, activation, call.at<T>(0), call.at<T>(1),
                                  call.at<T>(2), kernel.delta_stride(kernel.outputs));
    }
};

// dense_biases(deltas)
template <class T>
struct DenseBiasGradient final : OnDeltas<T> {
    explicit DenseBiasGradient(const Request& request) : OnDeltas<T>(request) {
        this->outputs = {{this->deltas.dtype, 1, this->kernel.outputs}};
        this->work = 2.0 * this->deltas.width;
        this->reach = Reach::SUM;
    }

    void run(const KernelCall& call) const override {
        for_each_block(call.rows * this->tokens, [&](size_t first, size_t count) {
            this->kernel.add_bias_gradient(count, call.at<T>(0) + first * this->stride,
                                           this->stride, call.at<T>(1));
        });
    }

    void gradient(Backward& b) const override {
        if (this->is_padded()) return Op::gradient(b);
        const Term repeated =
            b.d().apply("view", {}, view_of(0, {this->tokens, this->stride}, {0, 1}));
        b.give(0, {&b.builder, b.builder.broadcast(repeated.value, this->deltas)});
    }
};

// dense_weights(deltas, x)
template <class T>
struct DenseWeightGradient final : OnDeltas<T> {
    explicit DenseWeightGradient(const Request& request) : OnDeltas<T>(request) {
        request.expect(1, this->deltas.with_width(this->tokens * this->kernel.inputs));
        this->outputs = {{this->deltas.dtype, 1, this->kernel.inputs * this->kernel.outputs}};
        this->reach = Reach::SUM;
    }

    void run(const KernelCall& call) const override {
        for_each_block(call.rows * this->tokens, [&](size_t first, size_t count) {
            this->kernel.add_weight_gradient(count, call.at<T>(0) + first * this->stride,
                                             this->stride,
                                             call.at<T>(1) + first * this->kernel.inputs,
                                             call.at<T>(2), static_cast<T*>(call.scratch));
        });
    }

    void gradient(Backward& b) const override {
        if (this->is_padded()) return Op::gradient(b);
        b.give(0, this->times_transposed(b.input(1), b.d()));
        b.give(1, b.input(0).apply("dense_inputs", {b.d()}, b.node.attributes));
    }
};

// dense_inputs(deltas, weights). With a ReLU's outputs as a third input, it gives that one's
// deltas.
template <class T>
struct DenseInputGradient final : OnDeltas<T> {
    bool gated;
    size_t result_stride;

    explicit DenseInputGradient(const Request& request)
        : OnDeltas<T>(request), gated(request.inputs.size() == 3) {
        const size_t width = this->kernel.inputs;
        request.expect(1, {this->deltas.dtype, 1, width * this->kernel.outputs});
        if (gated) request.expect(2, this->deltas.with_width(this->tokens * width));
        result_stride = gated ? this->kernel.delta_stride(width) : width;
        this->outputs = {this->deltas.with_width(this->tokens * result_stride)};
    }

    void run(const KernelCall& call) const override {
        for_each_block(call.rows * this->tokens, [&](size_t first, size_t count) {
            const T* gate = gated ? call.at<T>(2) + first * this->kernel.inputs : nullptr;
            this->kernel.input_gradient(count, call.at<T>(0) + first * this->stride, this->stride,
                                        call.at<T>(1), gate,
                                        call.at<T>(gated ? 3 : 2) + first * result_stride,
                                        result_stride, static_cast<T*>(call.scratch));
        });
    }

    void gradient(Backward& b) const override {
        if (gated || this->is_padded()) return Op::gradient(b);
        b.give(0, this->times_transposed(b.d(), b.input(1)));
        b.give(1, b.input(0).apply("dense_weights", {b.d()}, b.node.attributes));
    }
};

Values dense(const Request& given) {
    Request request = given;
    const Type x = request.type(0);
    const size_t inputs = request.type(1).width / request.type(2).width;
    request.require(inputs, "a weight for each output");
    request.inputs.push_back(packed_weights(request, 1, inputs, x.width > inputs ? BLOCK : x.rows));
    return {emit<Dense>(request)[0]};
}

const Registration ALL[] = {{"dense", dense},
                            {"pack", emit<Pack>},
                            {"dense_deltas", emit<Deltas>},
                            {"dense_biases", emit<DenseBiasGradient>},
                            {"dense_weights", emit<DenseWeightGradient>},
                            {"dense_inputs", emit<DenseInputGradient>}};

}  // namespace

Term bias_gradient(const Term& deltas, size_t width) {
    const DenseKernel<float> sizes{0, width};
    return deltas.apply("dense_biases", {}, sizes.attributes(deltas.type().width / width));
}

Value packed_weights(const Request& request, size_t weights, size_t inputs, size_t rows) {
    const Attributes sizes{
        {"inputs", inputs}, {"rows", rows}, {"bfloat16", request.get<bool>("bfloat16")}};
    return request.builder.apply("pack", {request.inputs.at(weights)}, sizes)[0];
}

}  // namespace rltools_py::ops
