#include "tf_ops/kernels/readers.h"

#include <cmath>
#include <map>

#include "absl/strings/match.h"
#include "tf_ops/kernels/model_inputs.h"
#include "tf_ops/kernels/reader_table.h"

namespace octet {
namespace {

absl::Status ReadCode(const Reader::Attrs& attrs, const char* name, int* code) {
  TF_RETURN_IF_ERROR(attrs.GetAttr(name, code));
  if (*code < 0 || *code > 255) return Invalid(name, " must be from 0 to 255, but is ", *code);
  return absl::OkStatus();
}

Type TypeOf(tensorflow::DataType type) {
  return type == tensorflow::DT_FLOAT ? Type::kFloat : Type::kUint8;
}

template <class Op>
class CastReader : public Reader {
  absl::Status Init(const Attrs& attrs) override {
    return ReadCode(attrs, "zero_point", &op_.zero_point);
  }

  absl::Status Describe(Inputs inputs, Work* work) const override {
    Op& op = work->operation.emplace<Op>(op_);
    work->shape = inputs[0].shape;
    op.count = work->shape.num_elements();
    op.channels = Channels(work->shape);
    TF_ASSIGN_OR_RETURN(op.step, ReadPerChannel(inputs, {1, "step", true}, op.channels, work));
    return absl::OkStatus();
  }

  Op op_;
};

class LookupReader : public Reader {
  absl::Status Describe(Inputs inputs, Work* work) const override {
    const auto& [shape, table] = inputs[1];
    if (shape != TensorShape({256})) {
      return Invalid("table must have shape [256], but has shape ", shape.DebugString());
    }
    work->shape = inputs[0].shape;
    work->operation = LookupOp{work->shape.num_elements(), static_cast<const uint8_t*>(table)};
    return absl::OkStatus();
  }
};

absl::StatusOr<Window> ReadPooling(const WindowAttrs& attrs, const TensorShape& x, Work* work) {
  TF_RETURN_IF_ERROR(CheckRank(x, "x", 4));
  TF_ASSIGN_OR_RETURN(const Window window, ReadWindow(attrs, x, attrs.ksize[0], attrs.ksize[1]));
  TF_ASSIGN_OR_RETURN(work->shape, ImageShape(window, window.channels));
  return window;
}

class MaxPoolReader : public Reader {
  absl::Status Init(const Attrs& attrs) override {
    TF_RETURN_IF_ERROR(window_.Read(&attrs, WindowAttrs::kPooling));
    return ReadCode(attrs, "padding_code", &padding_code_);
  }

  absl::Status Describe(Inputs inputs, Work* work) const override {
    TF_ASSIGN_OR_RETURN(const Window window, ReadPooling(window_, inputs[0].shape, work));
    work->operation = MaxPoolOp{window, padding_code_};
    return absl::OkStatus();
  }

  WindowAttrs window_;
  int padding_code_ = 0;
};

// The base of the ops that end in the epilogue. Its inputs follow `leading` others.
class EpilogueReader : public Reader {
 protected:
  explicit EpilogueReader(int leading) : leading_(leading) {}

  absl::Status Init(const Attrs& attrs) override {
    Epilogue& e = op_.epilogue;
    static const auto& kActivations =
        *new std::map<std::string, Activation>{{"none", Activation::kNone},
                                               {"leaky_relu", Activation::kLeakyRelu},
                                               {"hard_swish", Activation::kHardSwish},
                                               {"hard_sigmoid", Activation::kHardSigmoid},
                                               {"sigmoid", Activation::kSigmoid},
                                               {"swish", Activation::kSwish},
                                               {"tanh", Activation::kTanh},
                                               {"gelu", Activation::kGelu},
                                               {"gelu_tanh", Activation::kGeluTanh},
                                               {"swish_fast", Activation::kSwishFast},
                                               {"gelu_fast", Activation::kGeluFast},
                                               {"prelu", Activation::kPrelu}};
    std::string activation;
    TF_RETURN_IF_ERROR(attrs.GetAttr("activation", &activation));
    const auto found = kActivations.find(activation);
    if (found == kActivations.end()) return Invalid("there is no activation named ", activation);
    e.activation = found->second;
    e.type = TypeOf(output_type());
    if (input_types()[0] == tensorflow::DT_UINT8) {
      TF_RETURN_IF_ERROR(ReadCode(attrs, "input_zero_point", &op_.zero_point));
    }
    TF_RETURN_IF_ERROR(ReadCode(attrs, "residual_zero_point", &e.residual.zero_point));
    TF_RETURN_IF_ERROR(ReadCode(attrs, "output_zero_point", &e.zero_point));
    TF_RETURN_IF_ERROR(attrs.GetAttr("alpha", &e.alpha));
    TF_RETURN_IF_ERROR(attrs.GetAttr("output_min", &e.min));
    TF_RETURN_IF_ERROR(attrs.GetAttr("output_max", &e.max));
    if (!std::isfinite(e.alpha)) return Invalid("alpha must be finite, but is ", e.alpha);
    if (!(e.min <= e.max)) {
      return Invalid("output_min (", e.min, ") must be at most output_max (", e.max, ")");
    }
    constexpr int kPerChannelInputs = 4;
    const int residuals = input_types().size() - leading_ - kPerChannelInputs;
    if (residuals > 1) return Invalid("residual must hold at most 1 tensor, not ", residuals);
    op_.has_residual = residuals;
    operands_.push_back(residuals ? leading_ + 2 : kAbsent);
    if (residuals) e.residual.type = TypeOf(input_types()[operands_[kResidual]]);
    return absl::OkStatus();
  }

  // Null if the op has none.
  const TensorShape* ResidualShape(Inputs inputs) const {
    return op_.has_residual ? &inputs[operands_[kResidual]].shape : nullptr;
  }

  // Adds the epilogue to `op`, which becomes the work's. The output's shape is known by now.
  template <class Op>
  absl::Status Finish(Op op, Inputs inputs, Work* work) const {
    const TensorShape* const residual = ResidualShape(inputs);
    if (!std::is_same_v<Op, AddOp> && residual && *residual != work->shape) {
      return Invalid("residual must have the output's shape ", work->shape.DebugString(),
                     ", but has shape ", residual->DebugString());
    }
    const auto read = [&](int index, const char* name) {
      return ReadPerChannel(inputs, {leading_ + index, name}, Channels(work->shape), work);
    };
    static_cast<EpilogueOp&>(op) = op_;
    Epilogue& e = op.epilogue;
    TF_ASSIGN_OR_RETURN(e.scale, read(0, "scale"));
    TF_ASSIGN_OR_RETURN(e.bias, read(1, "bias"));
    TF_ASSIGN_OR_RETURN(e.residual_scale, read(2 + op.has_residual, "residual_scale"));
    TF_ASSIGN_OR_RETURN(e.activation_scale, read(3 + op.has_residual, "activation_scale"));
    work->operation = op;
    return absl::OkStatus();
  }

 private:
  const int leading_;
  EpilogueOp op_;
};

template <bool kDepthwise>
class ConvReader : public EpilogueReader {
 public:
  ConvReader() : EpilogueReader(2) {}

 private:
  absl::Status Init(const Attrs& attrs) override {
    TF_RETURN_IF_ERROR(EpilogueReader::Init(attrs));
    return window_.Read(&attrs, WindowAttrs::kConvolution);
  }

  absl::Status Describe(Inputs inputs, Work* work) const override {
    const TensorShape& x = inputs[0].shape;
    TF_RETURN_IF_ERROR(CheckRank(x, "x", 4));
    ConvOp op;
    TF_ASSIGN_OR_RETURN(op.shape,
                        ReadFilterShape(inputs[kWeights].shape, x.dim_size(3), kDepthwise));
    TF_ASSIGN_OR_RETURN(op.window, ReadWindow(window_, x, op.shape.height, op.shape.width));
    TF_ASSIGN_OR_RETURN(work->shape, ImageShape(op.window, op.shape.outputs));
    return Finish(op, inputs, work);
  }

  WindowAttrs window_;
};

template <bool kDynamic>
class MatMulReader : public EpilogueReader {
 public:
  MatMulReader() : EpilogueReader(kDynamic ? 4 : 2) {}

  const char* refusal() const override {
    return "x * input_scale + input_bias has a row with NaN or an infinite range, "
           "which has no int8 form";
  }

 private:
  absl::Status Init(const Attrs& attrs) override {
    if (kDynamic) TF_RETURN_IF_ERROR(attrs.GetAttr("weight_bits", &bits_));
    if (bits_ != 4 && bits_ != 8) return Invalid("weight_bits must be 4 or 8, but is ", bits_);
    return EpilogueReader::Init(attrs);
  }

  absl::Status Describe(Inputs inputs, Work* work) const override {
    const TensorShape& x = inputs[0].shape;
    const auto read_shape = bits_ == 4 ? ReadBlocksShape : ReadMatrixShape;
    ConvOp op;
    TF_ASSIGN_OR_RETURN(op.shape, read_shape(x, inputs[kWeights].shape, &work->shape));
    const int64_t depth = op.shape.inputs;
    op.window = MatrixWindow(x.num_elements() / depth, depth);
    if (kDynamic) {
      ConvOp::RowScaling& scaling = op.dynamic.emplace(ConvOp::RowScaling{});
      TF_ASSIGN_OR_RETURN(scaling.scale, ReadPerChannel(inputs, {2, "input_scale"}, depth, work));
      TF_ASSIGN_OR_RETURN(scaling.bias, ReadPerChannel(inputs, {3, "input_bias"}, depth, work));
    }
    return Finish(op, inputs, work);
  }

  int bits_ = 8;
};

class AddReader : public EpilogueReader {
 public:
  AddReader() : EpilogueReader(1) {}

 private:
  absl::Status Describe(Inputs inputs, Work* work) const override {
    const TensorShape* const y = ResidualShape(inputs);
    AddOp op;
    op.x_type = TypeOf(input_types()[0]);
    TF_ASSIGN_OR_RETURN(op.shape,
                        ReadBroadcast(inputs[0].shape, y ? *y : TensorShape(), &work->shape));
    return Finish(op, inputs, work);
  }
};

class MulReader : public EpilogueReader {
 public:
  MulReader() : EpilogueReader(2) {}

 private:
  absl::Status Init(const Attrs& attrs) override {
    TF_RETURN_IF_ERROR(EpilogueReader::Init(attrs));
    operands_.push_back(1);
    op_.y_type = TypeOf(input_types()[1]);
    return ReadCode(attrs, "y_zero_point", &op_.y_zero_point);
  }

  absl::Status Describe(Inputs inputs, Work* work) const override {
    MultiplyOp op = op_;
    TF_ASSIGN_OR_RETURN(op.shape, ReadBroadcast(inputs[0].shape, inputs[1].shape, &work->shape));
    return Finish(op, inputs, work);
  }

  MultiplyOp op_;
};

class AvgPoolReader : public EpilogueReader {
 public:
  AvgPoolReader() : EpilogueReader(1) {}

 private:
  absl::Status Init(const Attrs& attrs) override {
    TF_RETURN_IF_ERROR(EpilogueReader::Init(attrs));
    TF_RETURN_IF_ERROR(window_.Read(&attrs, WindowAttrs::kPooling));
    return attrs.GetAttr("count_padding", &op_.count_padding);
  }

  absl::Status Describe(Inputs inputs, Work* work) const override {
    AveragePoolOp op = op_;
    TF_ASSIGN_OR_RETURN(op.window, ReadPooling(window_, inputs[0].shape, work));
    return Finish(op, inputs, work);
  }

  WindowAttrs window_;
  AveragePoolOp op_;
};

class GlobalAvgPoolReader : public EpilogueReader {
 public:
  GlobalAvgPoolReader() : EpilogueReader(1) {}

 private:
  absl::Status Describe(Inputs inputs, Work* work) const override {
    const TensorShape& x = inputs[0].shape;
    TF_RETURN_IF_ERROR(CheckRank(x, "x", 4));
    AveragePoolOp op;
    TF_ASSIGN_OR_RETURN(op.window, ReadWindow(WindowAttrs(), x, x.dim_size(1), x.dim_size(2)));
    work->shape = TensorShape({op.window.batch, op.window.channels});
    return Finish(op, inputs, work);
  }
};

class GroupNormReader : public EpilogueReader {
 public:
  GroupNormReader() : EpilogueReader(2) {}

 private:
  absl::Status Init(const Attrs& attrs) override {
    TF_RETURN_IF_ERROR(EpilogueReader::Init(attrs));
    TF_RETURN_IF_ERROR(attrs.GetAttr("groups", &norm_.groups));
    TF_RETURN_IF_ERROR(attrs.GetAttr("epsilon", &norm_.epsilon));
    if (std::isnormal(norm_.epsilon) && norm_.epsilon > 0) return absl::OkStatus();
    return Invalid("epsilon must be finite and at least 2^-126, but is ", norm_.epsilon);
  }

  absl::Status Describe(Inputs inputs, Work* work) const override {
    const TensorShape& x = work->shape = inputs[0].shape;
    if (x.dims() < 2)
      return Invalid("x must have at least two axes, but has shape ", x.DebugString());
    GroupNormOp op;
    GroupNorm& norm = op.norm = norm_;
    norm.batch = x.dim_size(0);
    norm.channels = Channels(x);
    if (norm.channels > kMaxExtent || norm.channels % norm.groups) {
      return Invalid("x has ", norm.channels, " channels, but needs a multiple of the ",
                     norm.groups, " groups, up to ", kMaxExtent);
    }
    norm.pixels = x.num_elements() ? x.num_elements() / norm.batch / norm.channels : 0;
    TF_ASSIGN_OR_RETURN(norm.step, ReadPerChannel(inputs, {1, "step", true}, norm.channels, work));
    return Finish(op, inputs, work);
  }

  GroupNorm norm_;
};

class ResizeReader : public EpilogueReader {
 public:
  ResizeReader() : EpilogueReader(2) {}

 private:
  absl::Status Init(const Attrs& attrs) override {
    TF_RETURN_IF_ERROR(EpilogueReader::Init(attrs));
    TF_RETURN_IF_ERROR(attrs.GetAttr("align_corners", &axis_.align_corners));
    TF_RETURN_IF_ERROR(attrs.GetAttr("half_pixel_centers", &axis_.half_pixel_centers));
    if (!axis_.align_corners || !axis_.half_pixel_centers) return absl::OkStatus();
    return Invalid("align_corners and half_pixel_centers exclude each other");
  }

  absl::Status Describe(Inputs inputs, Work* work) const override {
    const TensorShape& x = inputs[0].shape;
    TF_RETURN_IF_ERROR(CheckRank(x, "x", 4));
    if (inputs[1].shape != TensorShape({2})) {
      return Invalid("size must have shape [2], but has shape ", inputs[1].shape.DebugString());
    }
    const auto* const size = static_cast<const int32_t*>(inputs[1].data);
    ResizeOp op;
    Resize& r =
        op.resize = {.batch = x.dim_size(0), .y = axis_, .x = axis_, .channels = x.dim_size(3)};
    for (const int i : {0, 1}) {
      Stretch& axis = i ? r.x : r.y;
      axis.input = x.dim_size(1 + i);
      axis.output = size[i];
      if (std::min(axis.input, axis.output) < 1 ||
          std::max({axis.input, axis.output, r.channels}) > kMaxExtent) {
        return Invalid("cannot resize ", x.DebugString(), " to ", size[0], " x ", size[1],
                       ": a side must be at least 1, and sides and channels at most ", kMaxExtent);
      }
    }
    const Window output{r.batch, {r.y.input, r.y.output}, {r.x.input, r.x.output}};
    TF_ASSIGN_OR_RETURN(work->shape, ImageShape(output, r.channels));
    return Finish(op, inputs, work);
  }

  Stretch axis_;
};

ReaderTable AllReaders() {
  ReaderTable table = {{"OctetQuantize", Make<CastReader<QuantizeOp>>},
                       {"OctetDequantize", Make<CastReader<DequantizeOp>>},
                       {"OctetLookup", Make<LookupReader>},
                       {"OctetMaxPool", Make<MaxPoolReader>},
                       {"OctetConv2D", Make<ConvReader<false>>},
                       {"OctetDepthwiseConv2D", Make<ConvReader<true>>},
                       {"OctetMatMul", Make<MatMulReader<false>>},
                       {"OctetDynamicMatMul", Make<MatMulReader<true>>},
                       {"OctetAdd", Make<AddReader>},
                       {"OctetAffine", Make<AddReader>},
                       {"OctetMul", Make<MulReader>},
                       {"OctetAvgPool", Make<AvgPoolReader>},
                       {"OctetGlobalAvgPool", Make<GlobalAvgPoolReader>},
                       {"OctetGroupNorm", Make<GroupNormReader>},
                       {"OctetResizeBilinear", Make<ResizeReader>}};
  table.merge(FloatReaders());
  table.merge(MoveReaders());
  return table;
}

const ReaderTable& Makers() {
  static const auto& makers = *new ReaderTable(AllReaders());
  return makers;
}

}  // namespace

absl::StatusOr<PerChannel> ReadPerChannel(Inputs inputs, const ValueCheck& which, int64_t channels,
                                          Work* work) {
  const auto& [shape, data] = inputs[which.input];
  if (shape.dims() > 1 || (shape.dims() == 1 && shape.dim_size(0) != channels)) {
    return Invalid(which.name, " must be a scalar or hold one value for each of the ", channels,
                   " channels, but has shape ", shape.DebugString());
  }
  work->checks.push_back(which);
  return PerChannel{static_cast<const float*>(data), shape.dims()};
}

bool HasReader(const std::string& op) { return Makers().count(op); }
bool IsModelOp(const std::string& op) { return absl::StartsWith(op, "Octet") && HasReader(op); }

bool RegisterModelKernels(const char* device,
                          tensorflow::OpKernel* (*create)(OpKernelConstruction*)) {
  for (const auto& [op, make] : Makers()) {
    if (!IsModelOp(op)) continue;
    tensorflow::KernelDefBuilder kernel(op.c_str());
    kernel.Device(device);
    if (op == "OctetResizeBilinear") kernel.HostMemory("size");  // Its reader needs the values.
    if (op == "OctetCachedAttention") kernel.HostMemory("length");
    const tensorflow::kernel_factory::OpKernelRegistrar registrar(kernel.Build(),
                                                                  "OctetModelKernel", create);
  }
  return true;
}

absl::Status ValueCheck::Run(const float* values, int64_t count) const {
  const float high = steps ? 0x1p126f : std::numeric_limits<float>::max();
  const float low = steps ? 0x1p-126f : -high;
  int within = 1;  // There is no early exit, so that the loop vectorizes.
  for (int64_t i = 0; i < count; ++i) within &= (values[i] >= low) & (values[i] <= high);
  if (within) return absl::OkStatus();
  return Invalid(name,
                 steps ? " must be positive and finite, from 2^-126 to 2^126" : " must be finite");
}

absl::StatusOr<std::unique_ptr<Reader>> Reader::Create(const tensorflow::NodeDef& node) {
  const auto found = Makers().find(node.op());
  if (found == Makers().end()) return Invalid(node.op(), " is not a model op");
  const tensorflow::OpDef* definition;
  TF_RETURN_IF_ERROR(tensorflow::OpRegistry::Global()->LookUpOpDef(node.op(), &definition));
  TF_RETURN_IF_ERROR(tensorflow::ValidateNodeDef(node, *definition));
  std::unique_ptr<Reader> reader = found->second();
  TF_RETURN_IF_ERROR(tensorflow::InputTypesForNode(node, *definition, &reader->input_types_));
  TF_RETURN_IF_ERROR(tensorflow::OutputTypeForNode(node, *definition, 0, &reader->output_type_));
  TF_RETURN_IF_ERROR(reader->Init({node}));
  return reader;
}

absl::StatusOr<Work> Reader::Read(Inputs inputs) const {
  Work work;
  TF_RETURN_IF_ERROR(Describe(inputs, &work));
  return work;
}

}  // namespace octet
