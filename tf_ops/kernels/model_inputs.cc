#include "tf_ops/kernels/model_inputs.h"

#include <cmath>
#include <map>

#include "absl/strings/str_join.h"

namespace octet {
namespace {

// Whether all lie in [low, high]. It has no early exit, so that it vectorizes.
bool AllWithin(PerChannel values, int64_t channels, float low, float high) {
  const int64_t count = !values.data ? 0 : values.stride ? channels : 1;
  int within = 1;
  for (int64_t c = 0; c < count; ++c) within &= (values.data[c] >= low) & (values.data[c] <= high);
  return within;
}

absl::Status CheckFilterSize(const FilterShape& shape, const Tensor& filter) {
  if (shape.outputs > kMaxExtent || filter.NumElements() / shape.outputs > kMaxTerms) {
    return Invalid("weights of shape ", filter.shape().DebugString(), " exceed the limit of ",
                   kMaxExtent, " outputs or ", kMaxTerms, " products for each");
  }
  return absl::OkStatus();
}

absl::Status CheckWeights(const Tensor& weights, const char* name, int rank) {
  TF_RETURN_IF_ERROR(CheckRank(weights, name, rank));
  if (weights.NumElements() > 0) return absl::OkStatus();
  return Invalid(name, " must not be empty, but has shape ", weights.shape().DebugString());
}

}  // namespace

absl::Status ReadCode(OpKernelConstruction* context, const char* name, int* code) {
  TF_RETURN_IF_ERROR(context->GetAttr(name, code));
  if (*code < 0 || *code > 255) return Invalid(name, " must be from 0 to 255, but is ", *code);
  return absl::OkStatus();
}

Operand OperandOf(const Tensor& tensor, int zero_point) {
  return {tensor.data(), tensor.dtype() == tensorflow::DT_FLOAT ? Type::kFloat : Type::kUint8,
          zero_point};
}

int64_t Channels(const TensorShape& shape) {
  return shape.dims() ? shape.dim_size(shape.dims() - 1) : 1;
}

absl::Status CheckRank(const Tensor& tensor, const char* name, int rank) {
  if (tensor.dims() == rank) return absl::OkStatus();
  return Invalid(name, " must have rank ", rank, ", but has shape ", tensor.shape().DebugString());
}

absl::StatusOr<PerChannel> ReadPerChannel(const Tensor& tensor, const char* name,
                                          int64_t channels) {
  if (tensor.dims() > 1 || (tensor.dims() == 1 && tensor.dim_size(0) != channels)) {
    return Invalid(name, " must be a scalar or hold one value for each of the ", channels,
                   " channels, but has shape ", tensor.shape().DebugString());
  }
  return PerChannel{static_cast<const float*>(tensor.data()), tensor.dims()};
}

absl::Status CheckFinite(PerChannel values, const char* name, int64_t channels) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  if (AllWithin(values, channels, -kLargest, kLargest)) return absl::OkStatus();
  return Invalid(name, " must be finite");
}

absl::Status CheckFinite(const Epilogue& e, int64_t channels) {
  for (const auto& [name, values] : {std::pair("scale", e.scale), std::pair("bias", e.bias),
                                     std::pair("residual_scale", e.residual_scale),
                                     std::pair("activation_scale", e.activation_scale)}) {
    TF_RETURN_IF_ERROR(CheckFinite(values, name, channels));
  }
  return absl::OkStatus();
}

absl::Status CheckSteps(PerChannel steps, int64_t channels) {
  if (AllWithin(steps, channels, 0x1p-126f, 0x1p126f)) return absl::OkStatus();
  return Invalid("step must be positive and finite, from 2^-126 to 2^126");
}

absl::Status CheckSums(const Weights& weights) {
  for (int64_t channel = 0; channel < weights.shape.outputs; ++channel) {
    if (weights.magnitudes[channel] <= INT32_MAX / 255) continue;
    return Invalid("the sum of output channel ", channel,
                   " could overflow int32: 255 * sum(abs(weights)) must be below 2^31");
  }
  return absl::OkStatus();
}

absl::StatusOr<Window> ReadWindow(const WindowAttrs& attrs, const Tensor& x, int64_t height,
                                  int64_t width) {
  Window window;
  window.batch = x.dim_size(0);
  window.channels = x.dim_size(3);
  TF_RETURN_IF_ERROR(attrs.Slide(0, x.dim_size(1), height, &window.y));
  TF_RETURN_IF_ERROR(attrs.Slide(1, x.dim_size(2), width, &window.x));
  if (window.channels > kMaxExtent || height * width > kMaxTerms) {
    return Invalid(window.channels, " channels under a ", height, " x ", width,
                   " window exceed the limit of ", kMaxExtent, " channels or ", kMaxTerms,
                   " cells");
  }
  return window;
}

absl::StatusOr<TensorShape> ImageShape(const Window& window, int64_t channels) {
  // An allocator would refuse far less, but TensorFlow's count of the bytes must not overflow.
  if (1.0 * window.batch * window.y.output * window.x.output * std::max<int64_t>(channels, 1) >
      0x1p56) {
    return Invalid("an output of shape [", window.batch, ",", window.y.output, ",", window.x.output,
                   ",", channels, "] exceeds the limit of 2^56 elements");
  }
  return TensorShape({window.batch, window.y.output, window.x.output, channels});
}

absl::StatusOr<FilterShape> ReadFilterShape(const Tensor& filter, int64_t channels,
                                            bool depthwise) {
  TF_RETURN_IF_ERROR(CheckWeights(filter, "filter", 4));
  FilterShape shape{filter.dim_size(0), filter.dim_size(1), filter.dim_size(2), filter.dim_size(3)};
  if (depthwise ? channels != shape.inputs : channels == 0 || channels % shape.inputs) {
    return Invalid("x has ", channels, " channels, which does not suit a filter of shape ",
                   filter.shape().DebugString());
  }
  if (depthwise) shape = {shape.height, shape.width, 1, channels * shape.outputs};
  shape.groups = channels / shape.inputs;
  if (shape.outputs % shape.groups) {
    return Invalid("the filter's ", shape.outputs, " outputs do not divide into ", shape.groups,
                   " groups");
  }
  TF_RETURN_IF_ERROR(CheckFilterSize(shape, filter));
  return shape;
}

absl::StatusOr<FilterShape> ReadMatrixShape(const Tensor& x, const Tensor& weights,
                                            TensorShape* output) {
  if (x.dims() == 0) return Invalid("x must have at least one axis");
  const int64_t depth = Channels(x.shape());
  TF_RETURN_IF_ERROR(CheckWeights(weights, "weights", 2));
  if (weights.dim_size(0) != depth) {
    return Invalid("the last axis of x has size ", depth, ", but weights has shape ",
                   weights.shape().DebugString());
  }
  const FilterShape shape{1, 1, depth, weights.dim_size(1)};
  TF_RETURN_IF_ERROR(CheckFilterSize(shape, weights));
  *output = x.shape();
  TF_RETURN_IF_ERROR(output->SetDimWithStatus(x.dims() - 1, shape.outputs));
  return shape;
}

absl::StatusOr<Broadcast> ReadBroadcast(const TensorShape& x, const TensorShape& y,
                                        TensorShape* output) {
  const int rank = std::max(x.dims(), y.dims());
  if (rank > kMaxRank) return Invalid("an operand has ", rank, " axes; the limit is ", kMaxRank);
  Broadcast shape;
  shape.rank = std::max(rank, 1);
  int64_t x_stride = 1, y_stride = 1;
  for (int back = 1; back <= shape.rank; ++back) {
    const int64_t a = back <= x.dims() ? x.dim_size(x.dims() - back) : 1;
    const int64_t b = back <= y.dims() ? y.dim_size(y.dims() - back) : 1;
    if (a != b && a != 1 && b != 1) {
      return Invalid("shapes ", x.DebugString(), " and ", y.DebugString(), " do not broadcast");
    }
    const int axis = shape.rank - back;
    shape.dims[axis] = a == 1 ? b : a;
    shape.x_strides[axis] = a == 1 ? 0 : x_stride;
    shape.y_strides[axis] = b == 1 ? 0 : y_stride;
    x_stride *= x.num_elements() ? a : 1;  // an empty tensor's other sizes could overflow
    y_stride *= y.num_elements() ? b : 1;
  }
  TF_RETURN_IF_ERROR(
      TensorShape::BuildTensorShape(absl::Span<const int64_t>(shape.dims, rank), output));
  return shape;
}

absl::Status EpilogueInputs::Init(OpKernelConstruction* context, int leading) {
  static const auto& kActivations =
      *new std::map<std::string, Activation>{{"none", Activation::kNone},
                                             {"leaky_relu", Activation::kLeakyRelu},
                                             {"hard_swish", Activation::kHardSwish},
                                             {"hard_sigmoid", Activation::kHardSigmoid},
                                             {"sigmoid", Activation::kSigmoid},
                                             {"swish", Activation::kSwish},
                                             {"tanh", Activation::kTanh},
                                             {"gelu", Activation::kGelu},
                                             {"gelu_tanh", Activation::kGeluTanh}};
  std::string activation;
  TF_RETURN_IF_ERROR(context->GetAttr("activation", &activation));
  const auto found = kActivations.find(activation);
  if (found == kActivations.end()) return Invalid("there is no activation named ", activation);
  attrs_.activation = found->second;
  attrs_.type = context->output_type(0) == tensorflow::DT_FLOAT ? Type::kFloat : Type::kUint8;

  if (context->input_type(0) == tensorflow::DT_UINT8) {
    TF_RETURN_IF_ERROR(ReadCode(context, "input_zero_point", &input_zero_point_));
  }
  TF_RETURN_IF_ERROR(ReadCode(context, "residual_zero_point", &attrs_.residual.zero_point));
  TF_RETURN_IF_ERROR(ReadCode(context, "output_zero_point", &attrs_.zero_point));
  TF_RETURN_IF_ERROR(context->GetAttr("alpha", &attrs_.alpha));
  TF_RETURN_IF_ERROR(context->GetAttr("output_min", &attrs_.min));
  TF_RETURN_IF_ERROR(context->GetAttr("output_max", &attrs_.max));
  if (!std::isfinite(attrs_.alpha)) return Invalid("alpha must be finite, but is ", attrs_.alpha);
  if (!(attrs_.min <= attrs_.max)) {
    return Invalid("output_min (", attrs_.min, ") must be at most output_max (", attrs_.max, ")");
  }
  constexpr int kPerChannelInputs = 4;
  leading_ = leading;
  residuals_ = context->num_inputs() - leading - kPerChannelInputs;
  if (residuals_ > 1) return Invalid("residual must hold at most 1 tensor, not ", residuals_);
  return absl::OkStatus();
}

const Tensor* EpilogueInputs::residual(OpKernelContext* context) const {
  return residuals_ ? &context->input(leading_ + 2) : nullptr;
}

absl::Status EpilogueInputs::CheckResidualShape(OpKernelContext* context,
                                                const TensorShape& output) const {
  const Tensor* const tensor = residual(context);
  if (!tensor || tensor->shape() == output) return absl::OkStatus();
  return Invalid("residual must have the output's shape ", output.DebugString(), ", but has shape ",
                 tensor->shape().DebugString());
}

absl::StatusOr<Epilogue> EpilogueInputs::Read(OpKernelContext* context, int64_t channels) const {
  const auto read = [&](int index, const char* name) {
    return ReadPerChannel(context->input(leading_ + index), name, channels);
  };
  Epilogue e = attrs_;
  TF_ASSIGN_OR_RETURN(e.scale, read(0, "scale"));
  TF_ASSIGN_OR_RETURN(e.bias, read(1, "bias"));
  TF_ASSIGN_OR_RETURN(e.residual_scale, read(2 + residuals_, "residual_scale"));
  TF_ASSIGN_OR_RETURN(e.activation_scale, read(3 + residuals_, "activation_scale"));
  if (residuals_) e.residual = OperandOf(*residual(context), e.residual.zero_point);
  return e;
}

absl::Status AttentionInputs::Init(OpKernelConstruction* context) {
  TF_RETURN_IF_ERROR(context->GetAttr("heads", &attrs_.heads));
  TF_RETURN_IF_ERROR(context->GetAttr("key_size", &attrs_.key.size));
  TF_RETURN_IF_ERROR(context->GetAttr("value_size", &attrs_.value.size));
  TF_RETURN_IF_ERROR(context->GetAttr("scale", &attrs_.scale));
  TF_RETURN_IF_ERROR(context->GetAttr("starts", &starts_));
  attrs_.query.size = attrs_.key.size;
  if (1.0 * attrs_.heads * std::max(attrs_.key.size, attrs_.value.size) > kMaxExtent) {
    return Invalid("heads times key_size or value_size exceeds the limit of ", kMaxExtent);
  }
  if (!std::isfinite(attrs_.scale)) return Invalid("scale must be finite, but is ", attrs_.scale);
  const auto outside = [](int64_t start) { return start < 0 || start > kMaxExtent; };
  if (starts_.size() != 3 || std::any_of(starts_.begin(), starts_.end(), outside)) {
    return Invalid("starts must hold 3 channels from 0 to ", kMaxExtent);
  }
  if (context->num_inputs() > 4) return Invalid("bias must hold at most 1 tensor");
  return absl::OkStatus();
}

absl::StatusOr<Attention> AttentionInputs::Read(OpKernelContext* context,
                                                TensorShape* output) const {
  Attention a = attrs_;
  const auto join_batch = [&](int64_t size) {
    if (a.batch == 1) a.batch = size;
    if (size == 1 || size == a.batch) return absl::OkStatus();
    return Invalid("batch sizes ", a.batch, " and ", size, " do not broadcast");
  };
  const std::pair<const char*, Tokens*> operands[] = {
      {"query", &a.query}, {"key", &a.key}, {"value", &a.value}};
  for (int i = 0; i < 3; ++i) {
    const auto [name, tokens] = operands[i];
    const Tensor& x = context->input(i);
    TF_RETURN_IF_ERROR(CheckRank(x, name, 3));
    const int64_t count = x.dim_size(1), channels = x.dim_size(2);
    if (count > kMaxExtent || channels > kMaxExtent) {
      return Invalid(name, " has shape ", x.shape().DebugString(), "; the limit is ", kMaxExtent,
                     " tokens and channels");
    }
    if (const int64_t end = starts_[i] + a.heads * tokens->size; end > channels) {
      return Invalid(name, " has ", channels, " channels, but its heads end at ", end);
    }
    TF_RETURN_IF_ERROR(join_batch(x.dim_size(0)));
    if (x.NumElements()) tokens->data = static_cast<const float*>(x.data()) + starts_[i];
    tokens->token_stride = channels;
    tokens->batch_stride = x.dim_size(0) == 1 ? 0 : count * channels;
  }
  a.queries = context->input(0).dim_size(1);
  a.keys = context->input(1).dim_size(1);
  if (const int64_t values = context->input(2).dim_size(1); values != a.keys) {
    return Invalid("there are ", a.keys, " keys but ", values, " values");
  }
  if (context->num_inputs() > 3) {
    const Tensor& bias = context->input(3);
    if (bias.dims() == 4) TF_RETURN_IF_ERROR(join_batch(bias.dim_size(0)));
    const int64_t full[] = {a.batch, a.heads, a.queries, a.keys};
    int64_t stride = 1;
    for (int axis = 3, own = bias.dims() - 1; own >= 0; --axis, --own) {
      const int64_t size = bias.dim_size(own);
      if (axis < 0 || (size != 1 && size != full[axis])) {
        return Invalid("bias has shape ", bias.shape().DebugString(),
                       ", which does not broadcast to [", absl::StrJoin(full, ","), "]");
      }
      a.bias_strides[axis] = size == 1 ? 0 : stride;
      stride *= bias.NumElements() ? size : 1;  // an empty tensor's other sizes could overflow
    }
    if (bias.NumElements()) a.bias = static_cast<const float*>(bias.data());
  }
  const Window window{a.batch, {}, {a.queries, a.queries}};
  TF_RETURN_IF_ERROR(ImageShape(window, a.heads * a.value.size).status());
  *output = TensorShape({a.batch, a.queries, a.heads * a.value.size});
  return a;
}

}  // namespace octet
