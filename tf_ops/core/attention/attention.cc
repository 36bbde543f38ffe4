#include "tf_ops/core/attention/attention.h"

#include <algorithm>

#include "tf_ops/core/base/memory.h"

namespace octet {
namespace {

const float* Head(const Tokens& tokens, int64_t batch, int64_t head) {
  return tokens.data + batch * tokens.batch_stride + head * tokens.size;
}

// In the input, one head's tokens lie so far apart that they would share a few sets of the cache.
void CopyHead(const Tokens& tokens, const float* head, int64_t count, int64_t stride, float* to) {
  for (int64_t j = 0; j < count; ++j, to += stride) {
    std::fill(std::copy_n(head + j * tokens.token_stride, tokens.size, to), to + stride, 0.0f);
  }
}

// A tile is a block of one head's queries.
class AttentionLayer : public Layer {
 public:
  AttentionLayer(const AttentionOp& op, const Family& family)
      : family_(family),
        op_(op),
        width_(kAttentionVectors * family.lanes),
        blocks_(DivideUp(op.attention.queries, width_)),
        value_stride_(RoundUp(op.attention.value.size, family.lanes)) {
    const Attention& a = op.attention;
    // Scratch, in floats: the values, the scores, the gates, the transposed queries and the keys.
    scores_at_ = a.keys * value_stride_;
    columns_at_ = scores_at_ + 2 * a.keys * width_;
    keys_at_ = columns_at_ + a.key.size * width_;
    end_ = keys_at_ + RoundUp(a.keys, kAttentionRows) * a.key.size;
    scratch_bytes_ = end_ * sizeof(float);
    tiles_ = a.keys ? a.batch * a.heads * blocks_ : 1;
  }

  bool Compute(int64_t tile, const Operands& operands, Scratch& scratch) const override {
    const Attention a = op_.Of(operands);
    auto* const out = static_cast<float*>(operands.out);
    if (a.keys == 0) {
      std::fill_n(out, a.batch * a.queries * a.heads * a.value.size, 0.0f);
      return true;
    }
    const int64_t head = tile / blocks_, b = head / a.heads, h = head % a.heads;
    const int64_t first = tile % blocks_ * width_;
    auto* const memory = reinterpret_cast<float*>(scratch.data);
    if (scratch.holds != head) {
      CopyHead(a.value, Head(a.value, b, h), a.keys, value_stride_, memory);
      CopyHead(a.key, Head(a.key, b, h), a.keys, a.key.size, memory + keys_at_);
      std::fill(memory + keys_at_ + a.keys * a.key.size, memory + end_, 0.0f);
      scratch.holds = head;
    }
    const int64_t* const s = a.bias_strides;
    const int64_t at = b * s[0] + h * s[1] + first * s[2];
    family_.attend({.attention = &a,
                    .queries = std::min(width_, a.queries - first),
                    .query = Head(a.query, b, h) + first * a.query.token_stride,
                    .bias = a.bias ? a.bias + at : nullptr,
                    .gate = a.gate ? a.gate + at : nullptr,
                    .keys = memory + keys_at_,
                    .values = memory,
                    .value_stride = value_stride_,
                    .columns = memory + columns_at_,
                    .scores = memory + scores_at_,
                    .gates = memory + scores_at_ + a.keys * width_,
                    .out = out + ((b * a.queries + first) * a.heads + h) * a.value.size});
    return true;
  }

 private:
  const Family& family_;
  const AttentionOp op_;
  const int64_t width_, blocks_, value_stride_;
  int64_t scores_at_, columns_at_, keys_at_, end_;
};

}  // namespace

std::unique_ptr<Layer> Prepare(const AttentionOp& op, const Target& target) {
  return std::make_unique<AttentionLayer>(op, target.family);
}

}  // namespace octet
