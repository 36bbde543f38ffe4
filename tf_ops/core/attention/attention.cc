#include "tf_ops/core/attention/attention.h"

#include <algorithm>
#include <utility>

#include "tf_ops/core/base/memory.h"

namespace octet {
namespace {

constexpr int64_t kChannelUnit = 16;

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
        value_stride_(RoundUp(op.attention.value.size, kChannelUnit)) {
    const Attention& a = op.attention;
    const int64_t keys = RoundUp(a.keys, kAttentionRows);
    const int64_t key_stride = RoundUp(a.key.size, kChannelUnit);
    int64_t end = 0;
    const auto take = [&](int64_t words) { return std::exchange(end, end + RoundUp(words, 16)); };
    const int codes = a.quantized, per_word = a.quantized ? 2 : 1;  // at least
    values_at_ = take(keys * value_stride_ / per_word);
    keys_at_ = take(keys * key_stride / per_word);
    sums_at_ = take(codes * DivideUp(keys, kKeyBlock) * value_stride_);
    key_steps_at_ = take(codes * keys);
    value_steps_at_ = take(codes * keys);
    columns_at_ = take(std::max(a.key.size, codes * value_stride_) * width_);
    scores_at_ = take(2 * a.keys * width_);
    scratch_bytes_ = end * sizeof(float);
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
    auto* const words = reinterpret_cast<uint32_t*>(scratch.data);
    const CodedHead coded{.keys = words + keys_at_,
                          .values = words + values_at_,
                          .sums = words + sums_at_,
                          .key_steps = memory + key_steps_at_,
                          .value_steps = memory + value_steps_at_};
    if (scratch.holds != head && a.quantized) {
      std::memset(memory, 0, columns_at_ * sizeof(float));
      family_.encode_head(a, Head(a.key, b, h), Head(a.value, b, h), coded);
    } else if (scratch.holds != head) {
      CopyHead(a.value, Head(a.value, b, h), a.keys, value_stride_, memory + values_at_);
      CopyHead(a.key, Head(a.key, b, h), a.keys, a.key.size, memory + keys_at_);
      std::fill(memory + keys_at_ + a.keys * a.key.size, memory + sums_at_, 0.0f);
    }
    scratch.holds = head;
    const int64_t* const s = a.bias_strides;
    const int64_t at = b * s[0] + h * s[1] + first * s[2];
    const auto attend = a.quantized ? family_.attend_codes : family_.attend;
    attend({.attention = &a,
            .queries = std::min(width_, a.queries - first),
            .query = Head(a.query, b, h) + first * a.query.token_stride,
            .bias = a.bias ? a.bias + at : nullptr,
            .gate = a.gate ? a.gate + at : nullptr,
            .keys = memory + keys_at_,
            .values = memory + values_at_,
            .value_stride = value_stride_,
            .coded = coded,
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
  // The parts of the scratch memory, in words. Those before the columns belong to a head.
  int64_t values_at_, keys_at_, sums_at_, key_steps_at_, value_steps_at_, columns_at_, scores_at_;
};

}  // namespace

std::unique_ptr<Layer> Prepare(const AttentionOp& op, const Target& target) {
  return std::make_unique<AttentionLayer>(op, target.family);
}

}  // namespace octet
