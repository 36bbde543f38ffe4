// The model ops of docs/reference/model-ops.md. Saved models outlive releases, so a signature here
// may gain an attribute with a default, and change in no other way.
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tf_ops/ops/window_attrs.h"

namespace octet {
namespace {

using tensorflow::shape_inference::DimensionHandle;
using tensorflow::shape_inference::InferenceContext;
using tensorflow::shape_inference::ShapeHandle;

// For an op whose output may outgrow its inputs. TensorFlow's graph optimizer aborts on a shape
// whose sizes overflow when multiplied.
template <absl::Status (*kInfer)(InferenceContext*)>
absl::Status Countable(InferenceContext* c) {
  TF_RETURN_IF_ERROR(kInfer(c));
  const ShapeHandle output = c->output(0);
  std::vector<int64_t> dims;
  for (int axis = 0; axis < c->Rank(output); ++axis) dims.push_back(c->Value(c->Dim(output, axis)));
  tensorflow::PartialTensorShape shape;
  if (tensorflow::PartialTensorShape::BuildPartialTensorShape(dims, &shape).ok()) {
    return absl::OkStatus();
  }
  return Invalid("an output of shape ", c->DebugString(output), " is too large to count in int64");
}

// An unknown size is -1.
absl::Status SetImageShape(InferenceContext* c, const WindowAttrs& attrs, ShapeHandle x,
                           const std::vector<int64_t>& kernel, DimensionHandle channels) {
  DimensionHandle sides[2] = {c->UnknownDim(), c->UnknownDim()};
  for (int i = 0; i < 2; ++i) {
    const int64_t input = c->Value(c->Dim(x, 1 + i));
    if (input < 0 || kernel[i] < 0) continue;
    Axis axis;
    TF_RETURN_IF_ERROR(attrs.Slide(i, input, kernel[i], &axis));
    sides[i] = c->MakeDim(axis.output);
  }
  c->set_output(0, c->MakeShape({c->Dim(x, 0), sides[0], sides[1], channels}));
  return absl::OkStatus();
}

template <bool kDepthwise>
absl::Status ConvShape(InferenceContext* c) {
  WindowAttrs attrs;
  ShapeHandle x, filter;
  TF_RETURN_IF_ERROR(attrs.Read(c, WindowAttrs::kConvolution));
  TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 4, &x));
  TF_RETURN_IF_ERROR(c->WithRank(c->input(1), 4, &filter));
  DimensionHandle inputs = c->Dim(filter, 2), outputs = c->Dim(filter, 3);
  const int64_t channels = c->Value(c->Dim(x, 3));
  if (kDepthwise) {
    TF_RETURN_IF_ERROR(c->Merge(inputs, c->Dim(x, 3), &inputs));
    TF_RETURN_IF_ERROR(c->Multiply(inputs, outputs, &outputs));
  } else if (channels >= 0 && c->Value(inputs) > 0 && channels % c->Value(inputs)) {
    return Invalid("x has ", channels, " channels, which is no multiple of the filter's ",
                   c->Value(inputs), " inputs");
  }
  return SetImageShape(c, attrs, x, {c->Value(c->Dim(filter, 0)), c->Value(c->Dim(filter, 1))},
                       outputs);
}

absl::Status PoolShape(InferenceContext* c) {
  WindowAttrs attrs;
  ShapeHandle x;
  TF_RETURN_IF_ERROR(attrs.Read(c, WindowAttrs::kPooling));
  TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 4, &x));
  return SetImageShape(c, attrs, x, attrs.ksize, c->Dim(x, 3));
}

absl::Status GlobalPoolShape(InferenceContext* c) {
  ShapeHandle x;
  TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 4, &x));
  c->set_output(0, c->Matrix(c->Dim(x, 0), c->Dim(x, 3)));
  return absl::OkStatus();
}

absl::Status ResizeShape(InferenceContext* c) {
  ShapeHandle x, size;
  TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 4, &x));
  TF_RETURN_IF_ERROR(c->WithRank(c->input(1), 1, &size));
  TF_RETURN_IF_ERROR(c->Merge(size, c->Vector(2), &size));
  TF_RETURN_IF_ERROR(c->MakeShapeFromShapeTensor(1, &size));
  c->set_output(0, c->MakeShape({c->Dim(x, 0), c->Dim(size, 0), c->Dim(size, 1), c->Dim(x, 3)}));
  return absl::OkStatus();
}

absl::Status MatMulShape(InferenceContext* c) {
  ShapeHandle x, weights, output;
  DimensionHandle depth;
  TF_RETURN_IF_ERROR(c->WithRankAtLeast(c->input(0), 1, &x));
  TF_RETURN_IF_ERROR(c->WithRank(c->input(1), 2, &weights));
  TF_RETURN_IF_ERROR(c->Merge(c->Dim(x, -1), c->Dim(weights, 0), &depth));
  TF_RETURN_IF_ERROR(c->ReplaceDim(x, -1, c->Dim(weights, 1), &output));
  c->set_output(0, output);
  return absl::OkStatus();
}

absl::Status DynamicMatMulShape(InferenceContext* c) {
  int bits;
  TF_RETURN_IF_ERROR(c->GetAttr("weight_bits", &bits));
  if (bits != 4) return octet::MatMulShape(c);
  ShapeHandle x, blocks, output;
  TF_RETURN_IF_ERROR(c->WithRankAtLeast(c->input(0), 1, &x));
  TF_RETURN_IF_ERROR(c->WithRank(c->input(1), 3, &blocks));
  TF_RETURN_IF_ERROR(c->ReplaceDim(x, -1, c->Dim(blocks, 0), &output));
  c->set_output(0, output);
  return absl::OkStatus();
}

absl::Status AddShape(InferenceContext* c) {
  std::vector<ShapeHandle> residual;
  TF_RETURN_IF_ERROR(c->input("residual", &residual));
  if (residual.empty()) return tensorflow::shape_inference::UnchangedShape(c);
  ShapeHandle output;
  TF_RETURN_IF_ERROR(tensorflow::shape_inference::BroadcastBinaryOpOutputShapeFnHelper(
      c, c->input(0), residual[0], /*incompatible_shape_error=*/true, &output));
  c->set_output(0, output);
  return absl::OkStatus();
}

absl::Status AttentionShape(InferenceContext* c) {
  int64_t heads, value_size;
  TF_RETURN_IF_ERROR(c->GetAttr("heads", &heads));
  TF_RETURN_IF_ERROR(c->GetAttr("value_size", &value_size));
  ShapeHandle inputs[3];
  for (int i = 0; i < 3; ++i) TF_RETURN_IF_ERROR(c->WithRank(c->input(i), 3, &inputs[i]));
  // The batch axes broadcast. A cache has one, and so has a bias if its rank is 4.
  DimensionHandle batch = c->MakeDim(1), channels;
  for (int i = 0; i < c->num_inputs(); ++i) {
    const ShapeHandle input = i < 3 ? inputs[i] : c->input(i);
    if (i >= 3 && c->RankKnown(input) && c->Rank(input) != 4) continue;
    const DimensionHandle size = c->Dim(input, 0);
    const int64_t so_far = c->Value(batch), own = c->Value(size);
    if (own == 1) continue;
    if (so_far == 1 || so_far < 0) {
      batch = own < 0 ? c->UnknownDim() : size;
    } else if (own >= 0 && own != so_far) {
      return Invalid("batch sizes ", so_far, " and ", own, " do not broadcast");
    }
  }
  TF_RETURN_IF_ERROR(c->Multiply(c->MakeDim(heads), value_size, &channels));
  c->set_output(0, c->MakeShape({batch, c->Dim(inputs[0], 1), channels}));
  return absl::OkStatus();
}

// clang-format off
#define OCTET_WINDOW                                          \
  Attr("strides: list(int) = [1, 1]")                         \
  .Attr("padding: {'VALID', 'SAME', 'EXPLICIT'} = 'VALID'")   \
  .Attr("explicit_paddings: list(int) = []")

#define OCTET_EPILOGUE_TENSORS                                                               \
  Input("scale: float")                                                                      \
  .Input("bias: float")                                                                      \
  .Input("residual: Tresidual")                                                              \
  .Input("residual_scale: float")                                                            \
  .Input("activation_scale: float")                                                          \
  .Output("output: out_type")                                                                \
  .Attr("Tresidual: list({uint8, float}) >= 0")                                              \
  .Attr("out_type: {uint8, float} = DT_UINT8")

#define OCTET_EPILOGUE_OPTIONS                                                               \
  Attr("residual_zero_point: int = 0")                                                      \
  .Attr("output_zero_point: int = 0")                                                        \
  .Attr("activation: {'none', 'leaky_relu', 'hard_swish', 'hard_sigmoid', 'sigmoid', "       \
        "'swish', 'tanh', 'gelu', 'gelu_tanh', 'prelu', 'swish_fast', 'gelu_fast'} "         \
        "= 'none'")                                                                          \
  .Attr("alpha: float = 0")                                                                  \
  .Attr("output_min: float = -inf")                                                          \
  .Attr("output_max: float = inf")

#define OCTET_EPILOGUE \
  OCTET_EPILOGUE_TENSORS.Attr("input_zero_point: int = 0").OCTET_EPILOGUE_OPTIONS
// clang-format on

REGISTER_OP("OctetQuantize")
    .Input("x: float")
    .Input("step: float")
    .Output("output: uint8")
    .Attr("zero_point: int = 0")
    .SetShapeFn(tensorflow::shape_inference::UnchangedShape);

REGISTER_OP("OctetDequantize")
    .Input("x: uint8")
    .Input("step: float")
    .Output("output: float")
    .Attr("zero_point: int = 0")
    .SetShapeFn(tensorflow::shape_inference::UnchangedShape);

REGISTER_OP("OctetLookup")
    .Input("x: uint8")
    .Input("table: uint8")
    .Output("output: uint8")
    .SetShapeFn(tensorflow::shape_inference::UnchangedShape);

REGISTER_OP("OctetMaxPool")
    .Input("x: uint8")
    .Output("output: uint8")
    .Attr("ksize: list(int)")
    .OCTET_WINDOW.Attr("padding_code: int = 0")
    .SetShapeFn(Countable<PoolShape>);

REGISTER_OP("OctetConv2D")
    .Input("x: uint8")
    .Input("filter: int8")
    .OCTET_EPILOGUE.OCTET_WINDOW.Attr("dilations: list(int) = [1, 1]")
    .SetShapeFn(Countable<ConvShape<false>>);

REGISTER_OP("OctetDepthwiseConv2D")
    .Input("x: uint8")
    .Input("filter: int8")
    .OCTET_EPILOGUE.OCTET_WINDOW.Attr("dilations: list(int) = [1, 1]")
    .SetShapeFn(Countable<ConvShape<true>>);

REGISTER_OP("OctetMatMul")
    .Input("x: uint8")
    .Input("weights: int8")
    .OCTET_EPILOGUE.SetShapeFn(Countable<MatMulShape>);

REGISTER_OP("OctetAdd").Input("x: uint8").OCTET_EPILOGUE.SetShapeFn(Countable<AddShape>);

REGISTER_OP("OctetAffine")
    .Input("x: float")
    .OCTET_EPILOGUE_TENSORS.OCTET_EPILOGUE_OPTIONS.SetShapeFn(Countable<AddShape>);

REGISTER_OP("OctetMul")
    .Input("x: uint8")
    .Input("y: Ty")
    .OCTET_EPILOGUE.Attr("Ty: {uint8, float}")
    .Attr("y_zero_point: int = 0")
    .SetShapeFn(Countable<tensorflow::shape_inference::BroadcastBinaryOpShapeFn>);

REGISTER_OP("OctetAvgPool")
    .Input("x: uint8")
    .Attr("ksize: list(int)")
    .OCTET_EPILOGUE.OCTET_WINDOW.Attr("count_padding: bool = false")
    .SetShapeFn(Countable<PoolShape>);

REGISTER_OP("OctetGlobalAvgPool")
    .Input("x: uint8")
    .OCTET_EPILOGUE.SetShapeFn(Countable<GlobalPoolShape>);

REGISTER_OP("OctetGroupNorm")
    .Input("x: uint8")
    .Input("step: float")
    .OCTET_EPILOGUE.Attr("groups: int >= 1")
    .Attr("epsilon: float")
    .SetShapeFn(tensorflow::shape_inference::UnchangedShape);

REGISTER_OP("OctetResizeBilinear")
    .Input("x: uint8")
    .Input("size: int32")
    .OCTET_EPILOGUE.Attr("align_corners: bool = false")
    .Attr("half_pixel_centers: bool = false")
    .SetShapeFn(Countable<ResizeShape>);

REGISTER_OP("OctetDynamicMatMul")
    .Input("x: float")
    .Input("weights: int8")
    .Input("input_scale: float")
    .Input("input_bias: float")
    .OCTET_EPILOGUE_TENSORS.OCTET_EPILOGUE_OPTIONS.Attr("weight_bits: int = 8")
    .SetShapeFn(Countable<DynamicMatMulShape>);

REGISTER_OP("OctetLayerNorm")
    .Input("x: float")
    .Input("scale: float")
    .Input("bias: float")
    .Output("output: float")
    .Attr("epsilon: float")
    .Attr("center: bool = true")
    .SetShapeFn(tensorflow::shape_inference::UnchangedShape);

REGISTER_OP("OctetAttention")
    .Input("query: float")
    .Input("key: float")
    .Input("value: float")
    .Input("bias: Tbias")
    .Output("output: float")
    .Attr("Tbias: list({float}) >= 0")
    .Attr("heads: int >= 1")
    .Attr("key_size: int >= 1")
    .Attr("value_size: int >= 1")
    .Attr("scale: float = 1")
    .Attr("starts: list(int) = [0, 0, 0]")
    .Attr("gated: bool = false")
    .Attr("quantized: bool = false")
    .Attr("group_size: int >= 1 = 1")
    .SetShapeFn(Countable<AttentionShape>);

REGISTER_OP("OctetCachedAttention")
    .Input("query: float")
    .Input("key: float")
    .Input("value: float")
    .Input("cache: float")
    .Input("length: int32")
    .Input("bias: Tbias")
    .Output("output: float")
    .Attr("Tbias: list({float}) >= 0")
    .Attr("heads: int >= 1")
    .Attr("key_size: int >= 1")
    .Attr("value_size: int >= 1")
    .Attr("scale: float = 1")
    .Attr("starts: list(int) = [0, 0, 0]")
    .Attr("gated: bool = false")
    .Attr("group_size: int >= 1 = 1")
    .Attr("slot: int >= 0 = 0")
    .SetShapeFn(Countable<AttentionShape>);

REGISTER_OP("OctetRotary")
    .Input("x: float")
    .Input("cos: float")
    .Input("sin: float")
    .Output("output: float")
    .Attr("heads: int >= 1")
    .SetShapeFn(tensorflow::shape_inference::UnchangedShape);

REGISTER_OP("OctetFloatMul")
    .Input("x: float")
    .Input("y: float")
    .Output("output: float")
    .SetShapeFn(tensorflow::shape_inference::MergeBothInputsShapeFn);

template <int kStates>
absl::Status RecurrentShape(InferenceContext* c) {
  constexpr int kFirstState = 4;
  ShapeHandle x, weights, part;
  TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 3, &x));
  TF_RETURN_IF_ERROR(c->WithRank(c->input(1), 2, &weights));
  ShapeHandle batch = c->Vector(c->Dim(x, 1));
  for (int i = kFirstState; i < c->num_inputs(); ++i) {
    TF_RETURN_IF_ERROR(c->WithRank(c->input(i), 2, &part));
    const ShapeHandle own = c->Vector(c->Dim(part, i >= kFirstState + kStates));
    TF_RETURN_IF_ERROR(BroadcastBinaryOpOutputShapeFnHelper(c, batch, own, true, &batch));
  }
  DimensionHandle rows;
  TF_RETURN_IF_ERROR(c->Add(c->Dim(x, 0), kStates, &rows));
  c->set_output(0, c->MakeShape({rows, c->Dim(batch, 0), c->Dim(weights, 0)}));
  return absl::OkStatus();
}

REGISTER_OP("OctetLSTM")
    .Input("x: float")
    .Input("weights: int8")
    .Input("scale: float")
    .Input("bias: float")
    .Input("h: float")
    .Input("c: float")
    .Input("mask: Tmask")
    .Output("output: float")
    .Attr("Tmask: list({uint8}) >= 0")
    .SetShapeFn(Countable<RecurrentShape<2>>);

REGISTER_OP("OctetGRU")
    .Input("x: float")
    .Input("weights: int8")
    .Input("scale: float")
    .Input("bias: float")
    .Input("h: float")
    .Input("mask: Tmask")
    .Output("output: float")
    .Attr("Tmask: list({uint8}) >= 0")
    .SetShapeFn(Countable<RecurrentShape<1>>);

// Several model ops as one node. kernels/chain_pass.cc makes it when a graph is loaded, so it is in
// no saved model and may change freely. Its values are numbered: the inputs, the constants, and the
// output of each node. An input that is a variable's handle stands for the variable's value.
REGISTER_OP("_OctetChain")
    .Input("inputs: Tin")
    .Output("outputs: Tout")
    .Attr("Tin: list(type) >= 0")
    .Attr("Tout: list(type) >= 0")
    .Attr("value_types: list(type) >= 0")  // of the inputs, once read
    .Attr("constants: list(tensor)")
    .Attr("nodes: list(string)")  // NodeDefs in order, with the numbers of values as inputs
    .Attr("results: list(int)")   // the values that are the outputs
    .SetShapeFn(tensorflow::shape_inference::UnknownShape);

}  // namespace
}  // namespace octet
