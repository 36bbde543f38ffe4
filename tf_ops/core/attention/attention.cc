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

struct HeadRuns {
  TokenRun keys[2], values[2];  // the earlier tokens, and the new ones
};

HeadRuns RunsOf(const Attention& a, int64_t batch, int64_t key_head) {
  const Past& past = a.past;
  const int64_t at = batch * past.batch_stride + key_head * past.capacity * a.key.size;
  const auto fresh = [&](const Tokens& tokens) {
    return TokenRun{Head(tokens, batch, key_head), a.keys - past.count, tokens.token_stride};
  };
  return {{{past.keys + at, past.count, a.key.size}, fresh(a.key)},
          {{past.values + at, past.count, a.value.size}, fresh(a.value)}};
}

// In the input, one head's tokens lie so far apart that they would share a few sets of the cache.
void CopyHead(const TokenRun (&runs)[2], int64_t size, int64_t stride, float* to) {
  for (const TokenRun& run : runs) {
    for (int64_t j = 0; j < run.count; ++j, to += stride) {
      std::fill(std::copy_n(run.data + j * run.stride, size, to), to + stride, 0.0f);
    }
  }
}

int64_t MostKeys(const Attention& a) { return std::max(a.keys, a.past.capacity); }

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
    const int64_t keys = RoundUp(MostKeys(a), kAttentionRows);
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
    scores_at_ = take(2 * MostKeys(a) * width_);
    scratch_bytes_ = end * sizeof(float);
    tiles_ = a.batch * a.heads * blocks_;
  }

  bool Compute(int64_t tile, const Operands& operands, Scratch& scratch) const override {
    if (!op_.Fits(operands)) return false;
    const Attention a = op_.Of(operands);
    const int64_t b = tile / blocks_ / a.heads, h = tile / blocks_ % a.heads;
    const int64_t head = tile / blocks_ / a.group_size;  // of the keys, over the whole batch
    const int64_t first = tile % blocks_ * width_;
    const HeadRuns runs = RunsOf(a, b, h / a.group_size);
    auto* const out = static_cast<float*>(operands.out);
    auto* const memory = reinterpret_cast<float*>(scratch.data);
    auto* const words = reinterpret_cast<uint32_t*>(scratch.data);
    const CodedHead coded{.keys = words + keys_at_,
                          .values = words + values_at_,
                          .sums = words + sums_at_,
                          .key_steps = memory + key_steps_at_,
                          .value_steps = memory + value_steps_at_};
    if (scratch.holds != head && a.quantized) {
      std::memset(memory, 0, columns_at_ * sizeof(float));
      family_.encode_head(a, runs.keys[1].data, runs.values[1].data, coded);
    } else if (scratch.holds != head) {
      CopyHead(runs.values, a.value.size, value_stride_, memory + values_at_);
      CopyHead(runs.keys, a.key.size, a.key.size, memory + keys_at_);
      std::fill(memory + keys_at_ + a.keys * a.key.size,
                memory + keys_at_ + RoundUp(a.keys, kAttentionRows) * a.key.size, 0.0f);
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

// A tile is one query of a few heads that share their keys, which it reads where they lie.
class DecodingLayer : public Layer {
 public:
  DecodingLayer(const AttentionOp& op, const Target& target) : family_(target.family), op_(op) {
    const Attention& a = op.attention;
    const int64_t groups = a.batch * a.key_heads() * a.queries;
    const int64_t parts = std::max(DivideUp(a.group_size, kDecodingHeads), target.threads / groups);
    heads_ = DivideUp(a.group_size, parts);
    parts_ = DivideUp(a.group_size, heads_);
    tiles_ = groups * parts_;
    scores_at_ = heads_ * RoundUp(a.key.size, kChannelUnit);
    scratch_bytes_ = (scores_at_ + heads_ * RoundUp(MostKeys(a), kChannelUnit)) * sizeof(float);
  }

  bool Compute(int64_t tile, const Operands& operands, Scratch& scratch) const override {
    if (!op_.Fits(operands)) return false;
    const Attention a = op_.Of(operands);
    const int64_t first = tile % parts_ * heads_, i = tile / parts_ % a.queries;
    const int64_t head = tile / parts_ / a.queries, b = head / a.key_heads();
    const int64_t h = head % a.key_heads() * a.group_size + first;
    const int64_t at = b * a.bias_strides[0] + h * a.bias_strides[1] + i * a.bias_strides[2];
    const HeadRuns runs = RunsOf(a, b, head % a.key_heads());
    auto* const memory = reinterpret_cast<float*>(scratch.data);
    auto* const out = static_cast<float*>(operands.out);
    family_.decode({.attention = &a,
                    .heads = static_cast<int>(std::min(heads_, a.group_size - first)),
                    .query = Head(a.query, b, h) + i * a.query.token_stride,
                    .bias = a.bias ? a.bias + at : nullptr,
                    .gate = a.gate ? a.gate + at : nullptr,
                    .keys = {runs.keys[0], runs.keys[1]},
                    .values = {runs.values[0], runs.values[1]},
                    .queries = memory,
                    .scores = memory + scores_at_,
                    .out = out + ((b * a.queries + i) * a.heads + h) * a.value.size});
    return true;
  }

 private:
  const Family& family_;
  const AttentionOp op_;
  int64_t heads_, parts_, scores_at_;
};

class ZerosLayer : public Layer {
 public:
  explicit ZerosLayer(int64_t count) : count_(count) { tiles_ = 1; }

  bool Compute(int64_t, const Operands& operands, Scratch&) const override {
    std::fill_n(static_cast<float*>(operands.out), count_, 0.0f);
    return true;
  }

 private:
  const int64_t count_;
};

}  // namespace

std::unique_ptr<Layer> Prepare(const AttentionOp& op, const Target& target) {
  const Attention& a = op.attention;
  if (a.keys == 0)
    return std::make_unique<ZerosLayer>(a.batch * a.queries * a.heads * a.value.size);
  if (a.queries <= 2 && !a.quantized) return std::make_unique<DecodingLayer>(op, target);
  return std::make_unique<AttentionLayer>(op, target.family);
}

}  // namespace octet
