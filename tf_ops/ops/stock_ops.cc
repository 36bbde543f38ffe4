// The stock-compatible ops. Each has the inputs, outputs and attributes of its namesake.
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow/core/platform/statusor.h"
#include "tf_ops/ops/stock_shapes.h"

namespace octet::stock {
namespace {

using tensorflow::shape_inference::InferenceContext;
using tensorflow::shape_inference::ShapeHandle;

Shape InputShape(InferenceContext* c, int index) {
  const ShapeHandle shape = c->input(index);
  if (!c->RankKnown(shape)) return Shape();
  std::vector<int64_t> dims;
  for (int axis = 0; axis < c->Rank(shape); ++axis) dims.push_back(c->Value(c->Dim(shape, axis)));
  Shape result;
  // Only a shape with more elements than int64 can count fails, and no tensor has one.
  return Shape::BuildPartialTensorShape(dims, &result).ok() ? result : Shape();
}

absl::Status ReluXShape(InferenceContext* c) {
  TF_RETURN_IF_ERROR(CheckScalar("max_value", InputShape(c, 1)));
  TF_RETURN_IF_ERROR(CheckScalar("min_features", InputShape(c, 2)));
  TF_RETURN_IF_ERROR(CheckScalar("max_features", InputShape(c, 3)));
  c->set_output(0, c->input(0));
  c->set_output(1, c->Scalar());
  c->set_output(2, c->Scalar());
  return absl::OkStatus();
}

absl::Status ConvShape(InferenceContext* c) {
  ConvAttrs attrs;
  TF_RETURN_IF_ERROR(attrs.Init(c));
  const ConvShapes shapes{InputShape(c, 0), InputShape(c, 1), InputShape(c, 2),
                          InputShape(c, 3), InputShape(c, 4), InputShape(c, 5)};
  TF_ASSIGN_OR_RETURN(const ConvGeometry geometry, attrs.Geometry(shapes));
  Shape dims;
  ShapeHandle output, range;
  TF_RETURN_IF_ERROR(Shape::BuildPartialTensorShape(geometry.output_dims(), &dims));
  TF_RETURN_IF_ERROR(c->MakeShapeFromPartialTensorShape(dims, &output));
  TF_RETURN_IF_ERROR(c->MakeShapeFromPartialTensorShape(geometry.range, &range));
  c->set_output(0, output);
  c->set_output(1, range);
  c->set_output(2, range);
  return absl::OkStatus();
}

absl::Status PermuteShape(InferenceContext* c) {
  Formats formats;
  TF_RETURN_IF_ERROR(formats.Init(c));
  c->set_output(0, c->input(0));
  return formats.SourceRows(InputShape(c, 0)).status();
}

REGISTER_OP("OctetQuantizedReluX")
    .Input("features: Tinput")
    .Input("max_value: float")
    .Input("min_features: float")
    .Input("max_features: float")
    .Output("activations: out_type")
    .Output("min_activations: float")
    .Output("max_activations: float")
    .Attr("Tinput: quantizedtype")
    .Attr("out_type: quantizedtype = DT_QUINT8")
    .SetShapeFn(ReluXShape)
    .Doc("Clamps the values of quantized `features` to `[0, max_value]`.");

REGISTER_OP("OctetQuantizedConv2DAndRelu")
    .Input("input: Tinput")
    .Input("filter: Tfilter")
    .Input("min_input: float")
    .Input("max_input: float")
    .Input("min_filter: float")
    .Input("max_filter: float")
    .Output("output: out_type")
    .Output("min_output: float")
    .Output("max_output: float")
    .Attr("Tinput: quantizedtype")
    .Attr("Tfilter: quantizedtype")
    .Attr("out_type: quantizedtype = DT_QINT32")
    .Attr("strides: list(int)")
    .Attr("padding: {'SAME', 'VALID'}")
    .Attr("dilations: list(int) = [1, 1, 1, 1]")
    .Attr("padding_list: list(int) = []")
    .SetShapeFn(ConvShape)
    .Doc("Convolves quantized NHWC `input` with a quantized HWIO `filter`, then applies ReLU.");

REGISTER_OP("OctetDataFormatVecPermute")
    .Input("x: T")
    .Output("y: T")
    .Attr("T: {int32, int64} = DT_INT32")
    .Attr("src_format: string = 'NHWC'")
    .Attr("dst_format: string = 'NCHW'")
    .SetShapeFn(PermuteShape)
    .Doc("Reorders the rows of `x`, one per axis or per spatial axis, into `dst_format`.");

REGISTER_OP("OctetMergeSummary")
    .Input("inputs: N * string")
    .Output("summary: string")
    .Attr("N: int >= 1")
    .SetShapeFn(tensorflow::shape_inference::ScalarShape)
    .Doc("Joins the values of serialized `Summary` protocol buffers. No tag may repeat.");

}  // namespace
}  // namespace octet::stock
