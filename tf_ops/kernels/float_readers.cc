// The readers of the ops that take floats and have no epilogue: those of sequence models.
#include <cmath>

#include "absl/strings/str_join.h"
#include "tf_ops/kernels/model_inputs.h"
#include "tf_ops/kernels/reader_table.h"

namespace octet {
namespace {

class LayerNormReader : public Reader {
  absl::Status Init(const Attrs& attrs) override {
    TF_RETURN_IF_ERROR(attrs.GetAttr("epsilon", &op_.epsilon));
    TF_RETURN_IF_ERROR(attrs.GetAttr("center", &op_.centre));
    if (std::isfinite(op_.epsilon) && op_.epsilon >= 0) return absl::OkStatus();
    return Invalid("epsilon must be finite and not negative, but is ", op_.epsilon);
  }

  absl::Status Describe(Inputs inputs, Work* work) const override {
    const TensorShape& x = work->shape = inputs[0].shape;
    if (x.dims() == 0) return Invalid("x must have at least one axis");
    Normalization op = op_;
    op.channels = Channels(x);
    if (op.channels > kMaxExtent) {
      return Invalid("x has ", op.channels, " channels; the limit is ", kMaxExtent);
    }
    op.rows = op.channels ? x.num_elements() / op.channels : 0;
    TF_ASSIGN_OR_RETURN(op.scale, ReadPerChannel(inputs, {1, "scale"}, op.channels, work));
    TF_ASSIGN_OR_RETURN(op.bias, ReadPerChannel(inputs, {2, "bias"}, op.channels, work));
    work->operation = op;
    return absl::OkStatus();
  }

  Normalization op_;
};

absl::Status JoinBatch(int64_t size, int64_t* batch) {
  if (*batch == 1) *batch = size;
  if (size == 1 || size == *batch) return absl::OkStatus();
  return Invalid("batch sizes ", *batch, " and ", size, " do not broadcast");
}

class RotaryReader : public Reader {
  absl::Status Init(const Attrs& attrs) override {
    operands_ = {0, 1, 2};
    return attrs.GetAttr("heads", &heads_);
  }

  absl::Status Describe(Inputs inputs, Work* work) const override {
    const TensorShape &x = work->shape = inputs[0].shape, &table = inputs[1].shape;
    TF_RETURN_IF_ERROR(CheckRank(x, "x", 3));
    TF_RETURN_IF_ERROR(CheckRank(table, "cos", 3));
    const auto fits = [&](int d) {
      return table.dim_size(d) == 1 || table.dim_size(d) == x.dim_size(d);
    };
    const int64_t size = Channels(table), channels = Channels(x);
    if (inputs[2].shape != table || !fits(0) || !fits(1) || size < 2 || size % 2 ||
        heads_ > channels / size) {
      return Invalid("cos ", table.DebugString(), " and sin ", inputs[2].shape.DebugString(),
                     " must both be [batch or 1, tokens or 1, an even size], and x ",
                     x.DebugString(), " must hold ", heads_, " heads of that size");
    }
    work->operation = Rotation{.rows = x.num_elements() / channels,
                               .channels = channels,
                               .rotated = heads_ * size,
                               .size = size,
                               .tokens = x.dim_size(1),
                               .batch_stride = table.dim_size(0) > 1 ? table.dim_size(1) * size : 0,
                               .token_stride = table.dim_size(1) > 1 ? size : 0};
    return absl::OkStatus();
  }

  int64_t heads_ = 1;
};

class FloatMulReader : public Reader {
  absl::Status Init(const Attrs&) override {
    operands_ = {0, kAbsent, 1};
    return absl::OkStatus();
  }

  absl::Status Describe(Inputs inputs, Work* work) const override {
    const TensorShape &x = work->shape = inputs[0].shape, &y = inputs[1].shape;
    work->operation = FloatProductOp{x.num_elements()};
    if (x == y) return absl::OkStatus();
    return Invalid("x ", x.DebugString(), " and y ", y.DebugString(), " must have the same shape");
  }
};

// Its inputs are the query, key and value, maybe a cache and its length, and then the bias's.
template <bool kCached>
class AttentionReader : public Reader {
  static constexpr int kCacheAt = 3, kLengthAt = 4, kBiasAt = kCached ? 5 : 3;

  const char* refusal() const override {
    return "length must be at least 0, and leave room in the cache for the new keys";
  }

  absl::Status Init(const Attrs& attrs) override {
    TF_RETURN_IF_ERROR(attrs.GetAttr("heads", &attrs_.heads));
    TF_RETURN_IF_ERROR(attrs.GetAttr("key_size", &attrs_.key.size));
    TF_RETURN_IF_ERROR(attrs.GetAttr("value_size", &attrs_.value.size));
    TF_RETURN_IF_ERROR(attrs.GetAttr("scale", &attrs_.scale));
    TF_RETURN_IF_ERROR(attrs.GetAttr("starts", &starts_));
    attrs_.query.size = attrs_.key.size;
    if (1.0 * attrs_.heads * std::max(attrs_.key.size, attrs_.value.size) > kMaxExtent) {
      return Invalid("heads times key_size or value_size exceeds the limit of ", kMaxExtent);
    }
    if (!std::isfinite(attrs_.scale)) return Invalid("scale must be finite, but is ", attrs_.scale);
    const auto outside = [](int64_t start) { return start < 0 || start > kMaxExtent; };
    if (starts_.size() != 3 || std::any_of(starts_.begin(), starts_.end(), outside)) {
      return Invalid("starts must hold 3 channels from 0 to ", kMaxExtent);
    }
    TF_RETURN_IF_ERROR(attrs.GetAttr("group_size", &attrs_.group_size));
    if (attrs_.heads % attrs_.group_size) {
      return Invalid("heads (", attrs_.heads, ") must be a multiple of group_size (",
                     attrs_.group_size, ")");
    }
    TF_RETURN_IF_ERROR(kCached ? attrs.GetAttr("slot", &slot_)
                               : attrs.GetAttr("quantized", &attrs_.quantized));
    if (attrs_.quantized && attrs_.key.size > kMaxQuantizedKeySize) {
      return Invalid("with quantized, key_size is at most ", kMaxQuantizedKeySize);
    }
    bool gated;
    TF_RETURN_IF_ERROR(attrs.GetAttr("gated", &gated));
    const int terms = input_types().size() - kBiasAt;
    if (gated ? terms != 2 : terms > 1) {
      return Invalid("bias must hold at most 1 tensor, or with gated a bias and a gate");
    }
    operands_ = {0, terms ? kBiasAt : kAbsent, 1, 2, gated ? kBiasAt + 1 : kAbsent};
    if (kCached) operands_.insert(operands_.end(), {kCacheAt, kLengthAt});
    return absl::OkStatus();
  }

  absl::Status ReadCache(Inputs inputs, Attention* a) const {
    const TensorShape& cache = inputs[kCacheAt].shape;
    TF_RETURN_IF_ERROR(CheckRank(cache, "cache", 4));
    TF_RETURN_IF_ERROR(CheckRank(inputs[kLengthAt].shape, "length", 0));
    if (a->keys != a->queries)
      return Invalid("there are ", a->queries, " queries but ", a->keys, " keys");
    const int64_t slots = cache.dim_size(1), capacity = cache.dim_size(2);
    if (slots - slot_ < 2 * a->key_heads() || capacity < a->keys || capacity > kMaxExtent ||
        cache.dim_size(3) != a->key.size || a->key.size != a->value.size) {
      return Invalid("cache has shape ", cache.DebugString(), ", but needs ", 2 * a->key_heads(),
                     " slots from ", slot_, " on, room for ", a->keys, " to ", kMaxExtent,
                     " tokens, and key_size = value_size channels");
    }
    a->past.capacity = capacity;
    a->past.batch_stride = cache.dim_size(0) > 1 ? cache.num_elements() / cache.dim_size(0) : 0;
    return absl::OkStatus();
  }

  absl::Status Describe(Inputs inputs, Work* work) const override {
    Attention a = attrs_;
    const std::pair<const char*, Tokens*> operands[] = {
        {"query", &a.query}, {"key", &a.key}, {"value", &a.value}};
    for (int i = 0; i < 3; ++i) {
      const auto [name, tokens] = operands[i];
      const TensorShape& x = inputs[i].shape;
      TF_RETURN_IF_ERROR(CheckRank(x, name, 3));
      const int64_t count = x.dim_size(1), channels = x.dim_size(2);
      if (count > kMaxExtent || channels > kMaxExtent) {
        return Invalid(name, " has shape ", x.DebugString(), "; the limit is ", kMaxExtent,
                       " tokens and channels");
      }
      const int64_t end = starts_[i] + (i ? a.key_heads() : a.heads) * tokens->size;
      if (end > channels) {
        return Invalid(name, " has ", channels, " channels, but its heads end at ", end);
      }
      TF_RETURN_IF_ERROR(JoinBatch(x.dim_size(0), &a.batch));
      tokens->token_stride = channels;
      tokens->batch_stride = x.dim_size(0) == 1 ? 0 : count * channels;
    }
    a.queries = inputs[0].shape.dim_size(1);
    a.keys = inputs[1].shape.dim_size(1);
    if (const int64_t values = inputs[2].shape.dim_size(1); values != a.keys) {
      return Invalid("there are ", a.keys, " keys but ", values, " values");
    }
    if (kCached) {
      TF_RETURN_IF_ERROR(ReadCache(inputs, &a));
      TF_RETURN_IF_ERROR(JoinBatch(inputs[kCacheAt].shape.dim_size(0), &a.batch));
    }
    if (inputs.size() > kBiasAt) {
      const TensorShape& bias = inputs[kBiasAt].shape;
      if (inputs.back().shape != bias) {
        return Invalid("the gate must have the bias's shape ", bias.DebugString(),
                       ", but has shape ", inputs.back().shape.DebugString());
      }
      if (bias.dims() == 4) TF_RETURN_IF_ERROR(JoinBatch(bias.dim_size(0), &a.batch));
      const int64_t full[] = {a.batch, a.heads, a.queries, kCached ? a.past.capacity : a.keys};
      int64_t stride = 1;
      for (int axis = 3, own = bias.dims() - 1; own >= 0; --axis, --own) {
        const int64_t size = bias.dim_size(own);
        if (axis < 0 || (size != 1 && size != full[axis])) {
          return Invalid("bias has shape ", bias.DebugString(), ", which does not broadcast to [",
                         absl::StrJoin(full, ","), "]");
        }
        a.bias_strides[axis] = size == 1 ? 0 : stride;
        stride *= bias.num_elements() ? size : 1;  // an empty tensor's other sizes could overflow
      }
    }
    const Window window{a.batch, {}, {a.queries, a.queries}};
    TF_RETURN_IF_ERROR(ImageShape(window, a.heads * a.value.size).status());
    work->shape = TensorShape({a.batch, a.queries, a.heads * a.value.size});
    const int64_t cache_start = a.batch ? slot_ * a.past.capacity * a.key.size : 0;
    work->operation = AttentionOp{a, starts_[0], starts_[1], starts_[2], cache_start};
    return absl::OkStatus();
  }

  Attention attrs_;
  std::vector<int64_t> starts_;
  int64_t slot_ = 0;
};

// Its inputs are x, weights, scale, bias, the states, and maybe a mask.
template <CellKind kCell>
class RecurrentReader : public Reader {
  static constexpr int kStates = 4;

  absl::Status Init(const Attrs&) override {
    attrs_.cell = kCell;
    const int end = kStates + attrs_.states(), masks = input_types().size() - end;
    if (masks > 1) return Invalid("mask must hold at most 1 tensor, not ", masks);
    operands_.push_back(masks ? end : kAbsent);
    for (int i = kStates; i < end; ++i) operands_.push_back(i);
    return absl::OkStatus();
  }

  absl::Status Describe(Inputs inputs, Work* work) const override {
    Recurrence r = attrs_;
    const TensorShape &x = inputs[0].shape, &weights = inputs[kWeights].shape;
    TF_RETURN_IF_ERROR(CheckRank(x, "x", 3));
    TensorShape sums;
    for (int s = 0; s < r.states(); ++s) {
      const TensorShape& state = inputs[kStates + s].shape;
      TF_RETURN_IF_ERROR(CheckRank(state, s ? "c" : "h", 2));
      r.state_batch[s] = state.dim_size(0);
      r.units = state.dim_size(1);
      if (weights.dims() != 2 || weights.dim_size(0) != r.units ||
          weights.dim_size(1) != x.dim_size(2) || x.dim_size(2) % r.gates() ||
          x.dim_size(2) / r.gates() != r.units) {
        return Invalid("x ", x.DebugString(), ", weights ", weights.DebugString(), " and a state ",
                       state.DebugString(), " must be [steps, batch, ", r.gates(), " n], [n, ",
                       r.gates(), " n] and [batch, n]");
      }
    }
    TF_RETURN_IF_ERROR(ReadMatrixShape(TensorShape({r.units}), weights, &sums).status());
    r.steps = x.dim_size(0);
    r.x_batch = x.dim_size(1);
    if (operands_[kMask] != kAbsent) {
      const TensorShape& mask = inputs[operands_[kMask]].shape;
      if (mask.dims() != 2 || mask.dim_size(0) != r.steps) {
        return Invalid("mask must be [", r.steps, ", batch], but has shape ", mask.DebugString());
      }
      r.mask_batch = mask.dim_size(1);
    }
    for (const int64_t size : {r.x_batch, r.mask_batch, r.state_batch[0], r.state_batch[1]}) {
      TF_RETURN_IF_ERROR(JoinBatch(size, &r.batch));
    }
    if (r.steps > INT32_MAX) return Invalid("x has ", r.steps, " steps; the limit is ", INT32_MAX);
    TF_ASSIGN_OR_RETURN(r.scale, ReadPerChannel(inputs, {2, "scale"}, Channels(sums), work));
    TF_ASSIGN_OR_RETURN(r.bias, ReadPerChannel(inputs, {3, "bias"}, Channels(sums), work));
    work->operation = RecurrentOp{r};
    return TensorShape::BuildTensorShape({r.steps + r.states(), r.batch, r.units}, &work->shape);
  }

  Recurrence attrs_;
};

}  // namespace

ReaderTable FloatReaders() {
  return {{"OctetLayerNorm", Make<LayerNormReader>},
          {"OctetAttention", Make<AttentionReader<false>>},
          {"OctetCachedAttention", Make<AttentionReader<true>>},
          {"OctetRotary", Make<RotaryReader>},
          {"OctetFloatMul", Make<FloatMulReader>},
          {"OctetLSTM", Make<RecurrentReader<CellKind::kLstm>>},
          {"OctetGRU", Make<RecurrentReader<CellKind::kGru>>}};
}

}  // namespace octet
