// attention(q, k, v, [mask]; queries, keys, heads, depth, causal, mask_per_head, mask_per_query) is
// torch's scaled_dot_product_attention. A row holds one or more sequences, each [tokens, heads,
// depth]. The mask is added to the scores: [a row's heads or 1, keys, queries or 1], perhaps
// shared.
//
// Scores exist only for a block of one head's queries, and the gradient works them out again. They
// are [keys, queries], so that each lane of a vector has a softmax of its own.
#include <cmath>

#include "core/product.h"
#include "core/vector_math.h"
#include "ops/backward.h"

namespace rltools_py::ops {
namespace {

using namespace simd;

template <class T>
class OnHeads : public Op {
protected:
    enum { Q, K, V, MASK };
    static constexpr size_t BLOCK = 64;

    // Some queries of one head. The offsets are in the operands of that kind.
    struct Block {
        size_t first, queries, keys;  // keys that it may see
        size_t q, k, v, result, mask;

        size_t stride() const { return whole_vectors<T>(queries); }  // of its scores
    };

    OnHeads(const Request& request, bool has_mask)
        : queries_(request.size("queries")),
          keys_(request.size("keys")),
          heads_(request.size("heads")),
          depth_(request.size("depth")),
          is_causal_(request.get<bool>("causal")),
          has_mask_(has_mask) {
        const Type q = request.type(Q);
        request.require(queries_ && keys_ && heads_ && depth_, "sizes above 0");
        sequences_ = q.width / (queries_ * heads_ * depth_);
        request.require(sequences_, "a sequence in each row");
        value_depth_ = request.type(V).width / (sequences_ * keys_ * heads_);
        request.expect(Q, q.with_width(sequences_ * queries_ * heads_ * depth_));
        request.expect(K, q.with_width(sequences_ * keys_ * heads_ * depth_));
        request.expect(V, q.with_width(sequences_ * keys_ * heads_ * value_depth_));
        if (has_mask) {
            mask_queries_ = request.get<bool>("mask_per_query") ? queries_ : 1;
            mask_heads_ = request.get<bool>("mask_per_head") ? sequences_ * heads_ : 1;
            is_mask_shared_ = request.type(MASK).is_shared();
            request.expect(MASK, {q.dtype, is_mask_shared_ ? 1 : q.rows, mask_width()});
        }
        rows = q.rows;
        work = double(sequences_ * heads_) * double(queries_ * keys_) *
               double(depth_ + value_depth_ + MOVE);
        is_product = true;
    }

    size_t mask_width() const { return mask_heads_ * keys_ * mask_queries_; }
    size_t result_width() const { return sequences_ * queries_ * heads_ * value_depth_; }
    T scale() const { return T(1 / std::sqrt(double(depth_))); }

    // Scratch has two blocks of scores, a transposed block of tokens, and a product's own.
    size_t longest() const { return std::max({depth_, value_depth_, keys_, BLOCK}); }
    size_t scratch_bytes(size_t, const Counts&) const override {
        return sizeof(T) * longest() * (3 * BLOCK + PANEL<T>);
    }
    T* scratch(const KernelCall& call, size_t part) const {
        return static_cast<T*>(call.scratch) + part * longest() * BLOCK;
    }

    // Calls function(row, block).
    template <class Function>
    void for_each_block(size_t count, Function function) const {
        for (size_t sequence = 0; sequence < count * sequences_; sequence++) {
            for (size_t head = 0; head < heads_; head++) {
                const size_t key = sequence * keys_ * heads_ + head;
                const size_t mask =
                    (sequence * heads_ + head) % mask_heads_ * keys_ * mask_queries_;
                for (size_t first = 0; first < queries_; first += BLOCK) {
                    const size_t end = std::min(first + BLOCK, queries_);
                    const size_t query = (sequence * queries_ + first) * heads_ + head;
                    function(sequence / sequences_,
                             Block{first, end - first, is_causal_ ? std::min(end, keys_) : keys_,
                                   query * depth_, key * depth_, key * value_depth_,
                                   query * value_depth_, mask + (mask_queries_ > 1 ? first : 0)});
                }
            }
        }
    }

    // scores[keys, queries] = of_keys @ of_queries.T * factor, for tokens of that depth.
    void pair_up(const KernelCall& call, const Block& block, const T* of_keys, const T* of_queries,
                 size_t depth, T factor, T* scores) const {
        constexpr size_t W = LANES<T>;
        const size_t stride = block.stride(), token = heads_ * depth;
        T* transposed = scratch(call, 2);
        for (size_t query = 0; query < stride; query += W) {
            for (size_t d = 0; d < depth; d += W) {
                const size_t count = std::min(W, depth - d);
                Vector<T> square[W];
#pragma GCC unroll 16
                for (size_t i = 0; i < W; i++) {
                    const size_t own = std::min(query + i, block.queries - 1);
                    square[i] = load(of_queries + own * token + d, count) * factor;
                }
                transpose<T>(square);
#pragma GCC unroll 16
                for (size_t i = 0; i < W; i++) {
                    if (i < count) store(transposed + (d + i) * stride + query, square[i]);
                }
            }
        }
        multiply<T>(
            {block.keys, depth, stride, of_keys, token, 1, transposed, stride, scores, stride},
            scratch(call, 3));
    }

    // result[queries, depth] = scores.T @ of_keys
    void sum_over_keys(const KernelCall& call, const Block& block, const T* scores,
                       const T* of_keys, size_t depth, T* result) const {
        const size_t token = heads_ * depth;
        multiply<T>({block.queries, block.keys, depth, scores, 1, block.stride(), of_keys, token,
                     result, token},
                    scratch(call, 3));
    }

    // The softmax of the block's scores. A query that may see nothing gets zeros.
    T* weights_of(const KernelCall& call, size_t row, const Block& block) const {
        constexpr T HIDDEN = -INFINITY;
        const size_t stride = block.stride();
        T* weights = scratch(call, 0);
        pair_up(call, block, call.at<T>(K) + block.k, call.at<T>(Q) + block.q, depth_, scale(),
                weights);
        for (size_t query = 0; query < stride; query += LANES<T>) {
            const auto each_key = [&, scores = weights + query](auto function) {
                for (size_t key = 0; key < block.keys; key++)
                    store(scores + key * stride, function(key, load(scores + key * stride)));
            };
            if (has_mask_) {
                const T* mask =
                    call.at<T>(MASK) + (is_mask_shared_ ? 0 : row * mask_width()) + block.mask;
                const size_t lanes = std::min(LANES<T>, block.queries - query);
                each_key([&](size_t key, Vector<T> score) {
                    return score + (mask_queries_ == 1
                                        ? broadcast(mask[key])
                                        : load(mask + key * queries_ + query, lanes));
                });
            }
            if (is_causal_) {
                const Vector<T> lanes = lane_numbers<T>();
                each_key([&](size_t key, Vector<T> score) {
                    const T ahead = T(ptrdiff_t(key) - ptrdiff_t(block.first + query));
                    return lanes < ahead ? broadcast(HIDDEN) : score;
                });
            }
            Vector<T> highest = broadcast(std::numeric_limits<T>::lowest()), total{};
            for (size_t key = 0; key < block.keys; key++)
                highest = at_least(highest, load(weights + query + key * stride));
            each_key([&](size_t, Vector<T> score) {
                // Far smaller weights would only make subnormal products, which are slow.
                constexpr T NEGLIGIBLE = sizeof(T) == 4 ? -60 : -600;
                const Vector<T> below = score - highest;
                const Vector<T> weight = below < NEGLIGIBLE ? Vector<T>{} : simd::exp(below);
                total += weight;
                return weight;
            });
            const Vector<T> share = total == 0 ? total : 1 / total;
            each_key([&](size_t, Vector<T> weight) { return weight * share; });
        }
        return weights;
    }

    size_t queries_, keys_, heads_, depth_, value_depth_, sequences_;
    bool is_causal_, has_mask_, is_mask_shared_ = false;
    size_t mask_heads_ = 1, mask_queries_ = 1;
};

template <class T>
class Attention final : public OnHeads<T> {
    using Base = OnHeads<T>;

public:
    explicit Attention(const Request& request) : Base(request, request.inputs.size() == 4) {
        this->outputs = {request.type(Base::Q).with_width(this->result_width())};
    }

    void run(const KernelCall& call) const override {
        T* y = call.at<T>(3 + this->has_mask_);
        this->for_each_block(call.rows, [&](size_t row, const typename Base::Block& block) {
            this->sum_over_keys(call, block, this->weights_of(call, row, block),
                                call.at<T>(Base::V) + block.v, this->value_depth_,
                                y + block.result);
        });
    }

    void gradient(Backward& b) const override {
        const bool mask_learns = this->has_mask_ && b.wanted[Base::MASK];
        Values inputs = b.node.inputs;
        inputs.push_back(b.d().value);
        Attributes attributes = b.node.attributes;
        attributes.emplace("mask_learns", mask_learns);
        const Values gradients = b.builder.apply("attention_gradient", inputs, attributes);
        for (size_t input : {Base::Q, Base::K, Base::V})
            b.give(input, {&b.builder, gradients[input]});
        if (!mask_learns) return;
        const Term d_mask{&b.builder, gradients[Base::MASK]};
        b.give(Base::MASK, this->is_mask_shared_ ? d_mask.apply("sum_rows") : d_mask);
    }
};

// attention_gradient(q, k, v, [mask], d; the same, mask_learns) gives those of q, k and v, and if
// it learns, each row's of the mask.
template <class T>
class AttentionGradient final : public OnHeads<T> {
    using Base = OnHeads<T>;
    using Block = typename Base::Block;

public:
    explicit AttentionGradient(const Request& request) : Base(request, request.inputs.size() == 5) {
        const Type q = request.type(Base::Q);
        request.expect(request.inputs.size() - 1, q.with_width(this->result_width()));
        this->outputs = {q, request.type(Base::K), request.type(Base::V)};
        if (request.get<bool>("mask_learns"))
            this->outputs.push_back(q.with_width(this->mask_width()));
        this->work *= 2.5;
    }

    void run(const KernelCall& call) const override {
        const size_t inputs = 4 + this->has_mask_, depth = this->depth_;
        const size_t value_depth = this->value_depth_;
        const auto gradient_of = [&](size_t input) { return call.at<T>(inputs + input); };
        for (size_t input = Base::K; input < this->outputs.size(); input++)
            std::fill_n(gradient_of(input), call.rows * this->outputs[input].width, T(0));
        this->for_each_block(call.rows, [&](size_t row, const Block& block) {
            const T *weights = this->weights_of(call, row, block),
                    *d = call.at<T>(inputs - 1) + block.result;
            T* d_scores = this->scratch(call, 1);
            add_over_queries(call, block, weights, d, value_depth, gradient_of(Base::V) + block.v);
            this->pair_up(call, block, call.at<T>(Base::V) + block.v, d, value_depth, this->scale(),
                          d_scores);
            through_softmax(block, weights, d_scores);
            if (this->outputs.size() > Base::MASK)
                add_to_mask(block, d_scores, gradient_of(Base::MASK) + row * this->mask_width());
            add_over_queries(call, block, d_scores, call.at<T>(Base::Q) + block.q, depth,
                             gradient_of(Base::K) + block.k);
            this->sum_over_keys(call, block, d_scores, call.at<T>(Base::K) + block.k, depth,
                                gradient_of(Base::Q) + block.q);
        });
    }

private:
    // sums[keys, depth] += scores @ of_queries
    void add_over_queries(const KernelCall& call, const Block& block, const T* scores,
                          const T* of_queries, size_t depth, T* sums) const {
        const size_t token = this->heads_ * depth;
        multiply<T>({block.keys, block.queries, depth, scores, block.stride(), 1, of_queries, token,
                     sums, token, sums, token},
                    this->scratch(call, 3));
    }

    static void through_softmax(const Block& block, const T* weights, T* d) {
        const size_t stride = block.stride(), end = block.keys * stride;
        for (size_t query = 0; query < stride; query += LANES<T>) {
            Vector<T> mean{};
            for (size_t at = query; at < end; at += stride)
                mean += load(weights + at) * load(d + at);
            for (size_t at = query; at < end; at += stride)
                store(d + at, load(weights + at) * (load(d + at) - mean));
        }
    }

    // `d_scores` has the scale in it, which the mask does not get.
    void add_to_mask(const Block& block, const T* d_scores, T* d_mask) const {
        const T factor = 1 / this->scale();
        for (size_t key = 0; key < block.keys; key++, d_scores += block.stride()) {
            T* line = d_mask + block.mask + key * this->mask_queries_;
            if (this->mask_queries_ == 1) {
                *line += sum(d_scores, block.queries) * factor;
            } else {
                map(
                    block.queries, line, [=](auto a, auto b) { return a + b * factor; }, line,
                    d_scores);
            }
        }
    }
};

const Registration ALL[] = {{"attention", emit<Attention>},
                            {"attention_gradient", emit<AttentionGradient>}};

}  // namespace
}  // namespace rltools_py::ops
