// What the stock-compatible ops demand of their attributes and shapes. Shape functions and kernels
// both call these, since eager calls and unknown shapes get past the former.
#ifndef TF_OPS_OPS_STOCK_SHAPES_H_
#define TF_OPS_OPS_STOCK_SHAPES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tensorflow/core/framework/tensor_shape.h"
#include "tensorflow/core/platform/errors.h"
#include "tf_ops/core/base/types.h"

namespace octet::stock {

using Shape = tensorflow::PartialTensorShape;

absl::Status CheckScalar(absl::string_view name, const Shape& shape);

// DataFormatVecPermute's attributes.
class Formats {
 public:
  template <typename Context>
  absl::Status Init(Context* context) {
    TF_RETURN_IF_ERROR(context->GetAttr("src_format", &source_));
    TF_RETURN_IF_ERROR(context->GetAttr("dst_format", &destination_));
    return Check();
  }

  // For each row of the output, the row of `x` that it copies. Empty if their number is unknown.
  absl::StatusOr<std::vector<int>> SourceRows(const Shape& x) const;

 private:
  absl::Status Check() const;

  std::string source_, destination_;
};

// The shapes of QuantizedConv2DAndRelu's six inputs.
struct ConvShapes {
  Shape input, filter, min_input, max_input, min_filter, max_filter;
};

// A size that the shapes leave unknown is -1.
struct ConvGeometry {
  Window window;
  FilterShape filter;
  Shape range;  // of min_output and max_output

  std::vector<int64_t> output_dims() const {
    return {window.batch, window.y.output, window.x.output, filter.outputs};
  }
};

// QuantizedConv2DAndRelu's attributes.
class ConvAttrs {
 public:
  template <typename Context>
  absl::Status Init(Context* context) {
    std::string padding;
    TF_RETURN_IF_ERROR(context->GetAttr("padding", &padding));
    TF_RETURN_IF_ERROR(context->GetAttr("padding_list", &paddings_));
    TF_RETURN_IF_ERROR(context->GetAttr("strides", &strides_));
    TF_RETURN_IF_ERROR(context->GetAttr("dilations", &dilations_));
    same_ = padding == "SAME" && paddings_.empty();
    if (paddings_.empty()) paddings_.resize(8);
    return Check();
  }

  absl::StatusOr<ConvGeometry> Geometry(const ConvShapes& shapes) const;

 private:
  absl::Status Check() const;
  absl::StatusOr<Axis> Slide(int axis, int64_t input, int64_t kernel) const;

  std::vector<int64_t> strides_, dilations_, paddings_;
  bool same_ = false;
};

}  // namespace octet::stock

#endif  // TF_OPS_OPS_STOCK_SHAPES_H_
