// The kernels of the model ops that read floats. Like those of model_kernels.h, each validates,
// allocates, and hands the arithmetic to a Device.
#ifndef TF_OPS_KERNELS_TRANSFORMER_KERNELS_H_
#define TF_OPS_KERNELS_TRANSFORMER_KERNELS_H_

#include <cmath>

#include "tf_ops/kernels/model_kernels.h"

namespace octet {

// A per-channel input outside the epilogue.
template <class Device>
class FiniteInput {
 public:
  FiniteInput(int index, const char* name) : index_(index), name_(name) {}

  absl::StatusOr<PerChannel> Read(OpKernelContext* context, int64_t channels) {
    TF_ASSIGN_OR_RETURN(const PerChannel values,
                        ReadPerChannel(context->input(index_), name_, channels));
    TF_RETURN_IF_ERROR(checks_.Finite(context, values, name_, channels));
    return values;
  }

 private:
  const int index_;
  const char* const name_;
  typename Device::ValueChecks checks_;
};

template <class Device>
class DynamicMatMulKernel : public WeightedKernel<Device> {
 public:
  explicit DynamicMatMulKernel(OpKernelConstruction* context)
      : WeightedKernel<Device>(context, 4) {}

 private:
  absl::Status Run(OpKernelContext* context) override {
    const Tensor& x = context->input(0);
    TensorShape shape;
    TF_ASSIGN_OR_RETURN(const FilterShape filter, ReadMatrixShape(x, context->input(1), &shape));
    FloatRows rows{static_cast<const float*>(x.data()), x.NumElements() / filter.inputs, {}, {}};
    TF_ASSIGN_OR_RETURN(rows.scale, scale_.Read(context, filter.inputs));
    TF_ASSIGN_OR_RETURN(rows.bias, bias_.Read(context, filter.inputs));
    const auto multiply = [&](const Operand&, const auto& packed, const Epilogue& e, void* out) {
      return Device::DynamicMatMul(context, rows, packed, e, out);
    };
    return this->WithWeights(context, filter, shape, multiply);
  }

  FiniteInput<Device> scale_{2, "input_scale"}, bias_{3, "input_bias"};
};

template <class Device>
class LayerNormKernel : public Kernel {
 public:
  explicit LayerNormKernel(OpKernelConstruction* context) : Kernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("epsilon", &attrs_.epsilon));
    OP_REQUIRES_OK(context, context->GetAttr("center", &attrs_.centre));
    OP_REQUIRES(context, std::isfinite(attrs_.epsilon) && attrs_.epsilon >= 0,
                Invalid("epsilon must be finite and not negative, but is ", attrs_.epsilon));
  }

 private:
  absl::Status Run(OpKernelContext* context) override {
    const Tensor& x = context->input(0);
    if (x.dims() == 0) return Invalid("x must have at least one axis");
    Normalization norm = attrs_;
    norm.channels = Channels(x.shape());
    if (norm.channels > kMaxExtent) {
      return Invalid("x has ", norm.channels, " channels; the limit is ", kMaxExtent);
    }
    TF_ASSIGN_OR_RETURN(norm.scale, scale_.Read(context, norm.channels));
    TF_ASSIGN_OR_RETURN(norm.bias, bias_.Read(context, norm.channels));
    return Produce(context, x.shape(), [&](void* out) {
      norm.rows = x.NumElements() / norm.channels;
      return Device::Normalize(context, norm, static_cast<const float*>(x.data()),
                               static_cast<float*>(out));
    });
  }

  Normalization attrs_;
  FiniteInput<Device> scale_{1, "scale"}, bias_{2, "bias"};
};

template <class Device>
class AttentionKernel : public Kernel {
 public:
  explicit AttentionKernel(OpKernelConstruction* context) : Kernel(context) {
    OP_REQUIRES_OK(context, inputs_.Init(context));
  }

 private:
  absl::Status Run(OpKernelContext* context) override {
    TensorShape shape;
    TF_ASSIGN_OR_RETURN(const Attention attention, inputs_.Read(context, &shape));
    return Produce(context, shape, [&](void* out) {
      return Device::Attend(context, attention, static_cast<float*>(out));
    });
  }

  AttentionInputs inputs_;
};

}  // namespace octet

#define OCTET_REGISTER_TRANSFORMER_KERNELS(device_type, device)                                 \
  REGISTER_KERNEL_BUILDER(Name("OctetDynamicMatMul").Device(device_type),                       \
                          DynamicMatMulKernel<device>);                                         \
  REGISTER_KERNEL_BUILDER(Name("OctetLayerNorm").Device(device_type), LayerNormKernel<device>); \
  REGISTER_KERNEL_BUILDER(Name("OctetAttention").Device(device_type), AttentionKernel<device>)

#endif  // TF_OPS_KERNELS_TRANSFORMER_KERNELS_H_
