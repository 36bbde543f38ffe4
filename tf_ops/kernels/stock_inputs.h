// Reads and checks the inputs of the quantized stock-compatible ops, for kernels on any device.
// The float inputs must be in host memory.
#ifndef TF_OPS_KERNELS_STOCK_INPUTS_H_
#define TF_OPS_KERNELS_STOCK_INPUTS_H_

#include <vector>

#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"
#include "tf_ops/core/stock/affine_conv.h"
#include "tf_ops/core/stock/relu_x.h"
#include "tf_ops/ops/stock_shapes.h"
#include "tf_ops/ops/window_attrs.h"

namespace octet::stock {

inline CodeType ToCodeType(tensorflow::DataType type) {
  switch (type) {
    case tensorflow::DT_QINT8:
      return CodeType::kInt8;
    case tensorflow::DT_QUINT8:
      return CodeType::kUint8;
    case tensorflow::DT_QINT16:
      return CodeType::kInt16;
    case tensorflow::DT_QUINT16:
      return CodeType::kUint16;
    default:  // The ops admit only the five quantized types.
      return CodeType::kInt32;
  }
}

inline absl::Status BadRange(absl::string_view name, Range range, absl::string_view rule) {
  return Invalid("[min_", name, ", max_", name, "] must ", rule, ", got [", range.min, ", ",
                 range.max, "]");
}

// Entry `index` of the range in inputs `min_at` and `min_at + 1`, for the codes in input
// `codes_at`.
inline absl::StatusOr<Affine> ReadAffine(tensorflow::OpKernelContext* ctx, absl::string_view name,
                                         int codes_at, int min_at, int64_t index = 0) {
  const Range range{ctx->input(min_at).flat<float>()(index),
                    ctx->input(min_at + 1).flat<float>()(index)};
  if (!range.valid()) return BadRange(name, range, "be finite, in order and of finite width");
  return Affine{ToCodeType(ctx->input(codes_at).dtype()), range};
}

inline absl::StatusOr<ReluXPlan> ReadReluX(tensorflow::OpKernelContext* ctx) {
  TF_RETURN_IF_ERROR(CheckScalar("max_value", ctx->input(1).shape()));
  TF_RETURN_IF_ERROR(CheckScalar("min_features", ctx->input(2).shape()));
  TF_RETURN_IF_ERROR(CheckScalar("max_features", ctx->input(3).shape()));
  const float max_value = ctx->input(1).scalar<float>()();
  if (!(max_value >= 0)) {
    return Invalid("max_value must be at least 0, got ", max_value);
  }
  TF_ASSIGN_OR_RETURN(const Affine features, ReadAffine(ctx, "features", 0, 2));
  return PlanReluX(features, max_value, ToCodeType(ctx->expected_output_dtype(0)));
}

// With no step, a range can only stand for zeros in a product.
inline absl::StatusOr<Affine> ReadFactor(tensorflow::OpKernelContext* ctx, absl::string_view name,
                                         int codes_at, int min_at, int64_t index = 0) {
  TF_ASSIGN_OR_RETURN(const Affine factor, ReadAffine(ctx, name, codes_at, min_at, index));
  if (factor.range.width() == 0 && factor.range.min != 0) {
    return BadRange(name, factor.range, "have a width, unless it is [0, 0]");
  }
  return factor;
}

inline absl::StatusOr<AffineConv> ReadConv(tensorflow::OpKernelContext* ctx,
                                           const ConvAttrs& attrs) {
  const auto shape = [ctx](int index) { return Shape(ctx->input(index).shape()); };
  const ConvShapes shapes{shape(0), shape(1), shape(2), shape(3), shape(4), shape(5)};
  TF_ASSIGN_OR_RETURN(const ConvGeometry geometry, attrs.Geometry(shapes));
  TF_ASSIGN_OR_RETURN(const Affine input, ReadFactor(ctx, "input", 0, 2));
  std::vector<Affine> filter(geometry.range.num_elements());
  for (size_t c = 0; c < filter.size(); ++c) {
    TF_ASSIGN_OR_RETURN(filter[c], ReadFactor(ctx, "filter", 1, 4, c));
  }
  const CodeType out_type = ToCodeType(ctx->expected_output_dtype(0));
  return AffineConv{geometry.window, geometry.filter, input, std::move(filter), out_type};
}

inline absl::StatusOr<tensorflow::Tensor*> AllocateConvOutput(tensorflow::OpKernelContext* ctx,
                                                              const AffineConv& conv) {
  const ConvGeometry geometry{conv.window, conv.shape, {}};
  tensorflow::TensorShape shape;
  TF_RETURN_IF_ERROR(tensorflow::TensorShape::BuildTensorShape(geometry.output_dims(), &shape));
  // Keeps sizes in bytes far from overflow.
  if (shape.num_elements() > kMaxExtent * kMaxExtent) {
    return Invalid("output is too large: ", shape.DebugString());
  }
  tensorflow::Tensor* output;
  TF_RETURN_IF_ERROR(ctx->allocate_output(0, shape, &output));
  return output;
}

// Sets outputs 1 and 2, in host memory.
inline absl::Status WriteRanges(tensorflow::OpKernelContext* ctx,
                                const tensorflow::TensorShape& shape,
                                const std::vector<Range>& ranges) {
  tensorflow::Tensor *min, *max;
  TF_RETURN_IF_ERROR(ctx->allocate_output(1, shape, &min));
  TF_RETURN_IF_ERROR(ctx->allocate_output(2, shape, &max));
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (!ranges[i].valid()) {
      return Invalid("the ranges are so wide that the output's overflows float32");
    }
    min->flat<float>()(i) = ranges[i].min;
    max->flat<float>()(i) = ranges[i].max;
  }
  return absl::OkStatus();
}

}  // namespace octet::stock

#endif  // TF_OPS_KERNELS_STOCK_INPUTS_H_
