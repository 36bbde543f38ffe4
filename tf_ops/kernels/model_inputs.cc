#include "tf_ops/kernels/model_inputs.h"

#include "tf_ops/core/base/blocks.h"

namespace octet {
namespace {

absl::Status CheckFilterSize(const FilterShape& shape, const TensorShape& filter) {
  if (shape.outputs > kMaxExtent || filter.num_elements() / shape.outputs > kMaxTerms) {
    return Invalid("weights of shape ", filter.DebugString(), " exceed the limit of ", kMaxExtent,
                   " outputs or ", kMaxTerms, " products for each");
  }
  return absl::OkStatus();
}

absl::Status CheckWeights(const TensorShape& weights, const char* name, int rank) {
  TF_RETURN_IF_ERROR(CheckRank(weights, name, rank));
  if (weights.num_elements() > 0) return absl::OkStatus();
  return Invalid(name, " must not be empty, but has shape ", weights.DebugString());
}

}  // namespace

int64_t Channels(const TensorShape& shape) {
  return shape.dims() ? shape.dim_size(shape.dims() - 1) : 1;
}

absl::Status CheckRank(const TensorShape& shape, const char* name, int rank) {
  if (shape.dims() == rank) return absl::OkStatus();
  return Invalid(name, " must have rank ", rank, ", but has shape ", shape.DebugString());
}

absl::Status CheckValues(const Weights& weights) {
  if (!weights.has_valid_blocks) {
    return Invalid(
        "a block of the weights must have multiplier >= 0 and 15 * multiplier + offset <= 127");
  }
  for (int64_t channel = 0; channel < weights.shape.outputs; ++channel) {
    if (weights.magnitudes[channel] <= INT32_MAX / 255) continue;
    return Invalid("the sum of output channel ", channel,
                   " could overflow int32: 255 * sum(abs(weights)) must be below 2^31");
  }
  return absl::OkStatus();
}

absl::StatusOr<Window> ReadWindow(const WindowAttrs& attrs, const TensorShape& x, int64_t height,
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

absl::StatusOr<FilterShape> ReadFilterShape(const TensorShape& filter, int64_t channels,
                                            bool depthwise) {
  TF_RETURN_IF_ERROR(CheckWeights(filter, "filter", 4));
  FilterShape shape{filter.dim_size(0), filter.dim_size(1), filter.dim_size(2), filter.dim_size(3)};
  if (depthwise ? channels != shape.inputs : channels == 0 || channels % shape.inputs) {
    return Invalid("x has ", channels, " channels, which does not suit a filter of shape ",
                   filter.DebugString());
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

absl::StatusOr<FilterShape> ReadMatrixShape(const TensorShape& x, const TensorShape& weights,
                                            TensorShape* output) {
  if (x.dims() == 0) return Invalid("x must have at least one axis");
  const int64_t depth = Channels(x);
  TF_RETURN_IF_ERROR(CheckWeights(weights, "weights", 2));
  if (weights.dim_size(0) != depth) {
    return Invalid("the last axis of x has size ", depth, ", but weights has shape ",
                   weights.DebugString());
  }
  const FilterShape shape{1, 1, depth, weights.dim_size(1)};
  TF_RETURN_IF_ERROR(CheckFilterSize(shape, weights));
  *output = x;
  TF_RETURN_IF_ERROR(output->SetDimWithStatus(x.dims() - 1, shape.outputs));
  return shape;
}

absl::StatusOr<FilterShape> ReadBlocksShape(const TensorShape& x, const TensorShape& weights,
                                            TensorShape* output) {
  if (x.dims() == 0) return Invalid("x must have at least one axis");
  TF_RETURN_IF_ERROR(CheckWeights(weights, "weights", 3));
  const FilterShape shape{.inputs = Channels(x), .outputs = weights.dim_size(0), .bits = 4};
  TF_RETURN_IF_ERROR(CheckFilterSize(shape, weights));
  if (shape.inputs > kMaxTerms || weights.dim_size(1) != DivideUp(shape.inputs, kBlockInputs) ||
      weights.dim_size(2) != kBlockBytes) {
    return Invalid("the last axis of x has size ", shape.inputs, ", but weights has shape ",
                   weights.DebugString(), ". It needs ", kBlockBytes, " bytes for each ",
                   kBlockInputs, " inputs, of at most ", kMaxTerms);
  }
  *output = x;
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

}  // namespace octet
