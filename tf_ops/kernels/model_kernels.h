// The model ops' kernels: each validates, allocates, and hands the arithmetic to a Device.
// cpu_model_kernels.cc shows what a Device supplies.
#ifndef TF_OPS_KERNELS_MODEL_KERNELS_H_
#define TF_OPS_KERNELS_MODEL_KERNELS_H_

#include "tf_ops/kernels/filter_cache.h"
#include "tf_ops/kernels/model_inputs.h"
#include "tf_ops/kernels/outputs.h"

namespace octet {

// Allocates the output and, unless it is empty, calls fill(its data).
template <class Fill>
absl::Status Produce(OpKernelContext* context, const TensorShape& shape, Fill fill) {
  TF_ASSIGN_OR_RETURN(void* const data, AllocateOutput(context, shape));
  return shape.num_elements() ? fill(data) : absl::OkStatus();
}

// OctetQuantize and OctetDequantize.
template <class Device>
class CastKernel : public Kernel {
 public:
  explicit CastKernel(OpKernelConstruction* context) : Kernel(context) {
    OP_REQUIRES_OK(context, ReadCode(context, "zero_point", &zero_point_));
  }

 private:
  absl::Status Run(OpKernelContext* context) override {
    const Tensor& x = context->input(0);
    const int64_t count = x.NumElements(), channels = Channels(x.shape());
    TF_ASSIGN_OR_RETURN(const PerChannel step, ReadPerChannel(context->input(1), "step", channels));
    TF_RETURN_IF_ERROR(checks_.Steps(context, step, channels));
    return Produce(context, x.shape(), [&](void* out) {
      return x.dtype() == tensorflow::DT_FLOAT
                 ? Device::Quantize(context, count, channels, static_cast<const float*>(x.data()),
                                    step, zero_point_, static_cast<uint8_t*>(out))
                 : Device::Dequantize(context, count, channels, OperandOf(x, zero_point_), step,
                                      static_cast<float*>(out));
    });
  }

  int zero_point_ = 0;
  typename Device::ValueChecks checks_;
};

template <class Device>
class LookupKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(OpKernelContext* context) override {
    const Tensor &x = context->input(0), &table = context->input(1);
    if (table.shape() != TensorShape({256})) {
      return Invalid("table must have shape [256], but has shape ", table.shape().DebugString());
    }
    return Produce(context, x.shape(), [&](void* out) {
      return Device::Lookup(context, x.NumElements(), static_cast<const uint8_t*>(x.data()),
                            static_cast<const uint8_t*>(table.data()), static_cast<uint8_t*>(out));
    });
  }
};

template <class Device>
class MaxPoolKernel : public Kernel {
 public:
  explicit MaxPoolKernel(OpKernelConstruction* context) : Kernel(context) {
    OP_REQUIRES_OK(context, attrs_.Read(context, WindowAttrs::kPooling));
    OP_REQUIRES_OK(context, ReadCode(context, "padding_code", &padding_code_));
  }

 private:
  absl::Status Run(OpKernelContext* context) override {
    const Tensor& x = context->input(0);
    TF_RETURN_IF_ERROR(CheckRank(x, "x", 4));
    TF_ASSIGN_OR_RETURN(const Window w, ReadWindow(attrs_, x, attrs_.ksize[0], attrs_.ksize[1]));
    TF_ASSIGN_OR_RETURN(const TensorShape shape, ImageShape(w, w.channels));
    return Produce(context, shape, [&](void* out) {
      return Device::MaxPool(context, w, static_cast<const uint8_t*>(x.data()), padding_code_,
                             static_cast<uint8_t*>(out));
    });
  }

  WindowAttrs attrs_;
  int padding_code_ = 0;
};

// The base of the ops that end in the epilogue.
template <class Device>
class EpilogueKernel : public Kernel {
 protected:
  EpilogueKernel(OpKernelConstruction* context, int leading_inputs) : Kernel(context) {
    OP_REQUIRES_OK(context, inputs_.Init(context, leading_inputs));
  }

  // Calls fill(x, epilogue, output's data) unless the output is empty.
  template <class Fill>
  absl::Status Finish(OpKernelContext* context, const TensorShape& shape, Fill fill,
                      bool residual_broadcasts = false) {
    if (!residual_broadcasts) TF_RETURN_IF_ERROR(inputs_.CheckResidualShape(context, shape));
    TF_ASSIGN_OR_RETURN(const Epilogue epilogue, inputs_.Read(context, Channels(shape)));
    TF_RETURN_IF_ERROR(checks_.Finite(context, epilogue, Channels(shape)));
    return Produce(context, shape, [&](void* out) {
      return fill(OperandOf(context->input(0), inputs_.input_zero_point()), epilogue, out);
    });
  }

  EpilogueInputs inputs_;

 private:
  typename Device::ValueChecks checks_;
};

// The base of the ops with weights.
template <class Device>
class WeightedKernel : public EpilogueKernel<Device> {
 protected:
  explicit WeightedKernel(OpKernelConstruction* context, int leading_inputs = 2)
      : EpilogueKernel<Device>(context, leading_inputs) {}

  // Calls multiply(x, packed weights, epilogue, output's data) unless the output is empty.
  template <class Multiply>
  absl::Status WithWeights(OpKernelContext* context, const FilterShape& filter,
                           const TensorShape& shape, Multiply multiply) {
    const auto fill = [&](const Operand& x, const Epilogue& epilogue, void* out) -> absl::Status {
      const Tensor& weights = context->input(1);
      const auto pack = [&] { return Device::Pack(context, filter, weights); };
      std::shared_ptr<const void> keep;
      TF_ASSIGN_OR_RETURN(const auto* packed, cache_.Get(weights, filter, pack, &keep));
      return multiply(x, *packed, epilogue, out);
    };
    return this->Finish(context, shape, fill);
  }

  absl::Status Convolve(OpKernelContext* context, const Window& window, const FilterShape& filter,
                        const TensorShape& shape) {
    const auto multiply = [&](const Operand& x, const auto& packed, const Epilogue& e, void* out) {
      return Device::Convolve(context, window, x, packed, e, out);
    };
    return WithWeights(context, filter, shape, multiply);
  }

 private:
  FilterCache<typename Device::Filter> cache_;
};

template <class Device, bool kDepthwise>
class ConvKernel : public WeightedKernel<Device> {
 public:
  explicit ConvKernel(OpKernelConstruction* context) : WeightedKernel<Device>(context) {
    OP_REQUIRES_OK(context, attrs_.Read(context, WindowAttrs::kConvolution));
  }

 private:
  absl::Status Run(OpKernelContext* context) override {
    const Tensor& x = context->input(0);
    TF_RETURN_IF_ERROR(CheckRank(x, "x", 4));
    TF_ASSIGN_OR_RETURN(const FilterShape filter,
                        ReadFilterShape(context->input(1), x.dim_size(3), kDepthwise));
    TF_ASSIGN_OR_RETURN(const Window window, ReadWindow(attrs_, x, filter.height, filter.width));
    TF_ASSIGN_OR_RETURN(const TensorShape shape, ImageShape(window, filter.outputs));
    return this->Convolve(context, window, filter, shape);
  }

  WindowAttrs attrs_;
};

template <class Device>
using Conv2DKernel = ConvKernel<Device, false>;
template <class Device>
using DepthwiseKernel = ConvKernel<Device, true>;

template <class Device>
class MatMulKernel : public WeightedKernel<Device> {
 public:
  explicit MatMulKernel(OpKernelConstruction* context) : WeightedKernel<Device>(context) {}

 private:
  absl::Status Run(OpKernelContext* context) override {
    const Tensor& x = context->input(0);
    TensorShape shape;
    TF_ASSIGN_OR_RETURN(const FilterShape filter, ReadMatrixShape(x, context->input(1), &shape));
    const Window window = MatrixWindow(x.NumElements() / filter.inputs, filter.inputs);
    return this->Convolve(context, window, filter, shape);
  }
};

template <class Device>
class AddKernel : public EpilogueKernel<Device> {
 public:
  explicit AddKernel(OpKernelConstruction* context) : EpilogueKernel<Device>(context, 1) {}

 private:
  absl::Status Run(OpKernelContext* context) override {
    const Tensor* const y = this->inputs_.residual(context);
    TensorShape shape;
    TF_ASSIGN_OR_RETURN(
        const Broadcast broadcast,
        ReadBroadcast(context->input(0).shape(), y ? y->shape() : TensorShape(), &shape));
    const auto fill = [&](const Operand& x, const Epilogue& epilogue, void* out) {
      return Device::Add(context, broadcast, x, epilogue, out);
    };
    return this->Finish(context, shape, fill, /*residual_broadcasts=*/true);
  }
};

template <class Device>
class MulKernel : public EpilogueKernel<Device> {
 public:
  explicit MulKernel(OpKernelConstruction* context) : EpilogueKernel<Device>(context, 2) {
    OP_REQUIRES_OK(context, ReadCode(context, "y_zero_point", &y_zero_point_));
  }

 private:
  absl::Status Run(OpKernelContext* context) override {
    const Tensor& y = context->input(1);
    TensorShape shape;
    TF_ASSIGN_OR_RETURN(const Broadcast broadcast,
                        ReadBroadcast(context->input(0).shape(), y.shape(), &shape));
    return this->Finish(context, shape, [&](const Operand& x, const Epilogue& epilogue, void* out) {
      return Device::Multiply(context, broadcast, x, OperandOf(y, y_zero_point_), epilogue, out);
    });
  }

  int y_zero_point_ = 0;
};

template <class Device>
class AvgPoolKernel : public EpilogueKernel<Device> {
 public:
  explicit AvgPoolKernel(OpKernelConstruction* context) : EpilogueKernel<Device>(context, 1) {
    OP_REQUIRES_OK(context, attrs_.Read(context, WindowAttrs::kPooling));
    OP_REQUIRES_OK(context, context->GetAttr("count_padding", &count_padding_));
  }

 private:
  absl::Status Run(OpKernelContext* context) override {
    const Tensor& image = context->input(0);
    TF_RETURN_IF_ERROR(CheckRank(image, "x", 4));
    TF_ASSIGN_OR_RETURN(const Window w,
                        ReadWindow(attrs_, image, attrs_.ksize[0], attrs_.ksize[1]));
    TF_ASSIGN_OR_RETURN(const TensorShape shape, ImageShape(w, w.channels));
    return this->Finish(context, shape, [&](const Operand& x, const Epilogue& epilogue, void* out) {
      return Device::AveragePool(context, w, x, count_padding_, epilogue, out);
    });
  }

  WindowAttrs attrs_;
  bool count_padding_ = false;
};

template <class Device>
class GlobalAvgPoolKernel : public EpilogueKernel<Device> {
 public:
  explicit GlobalAvgPoolKernel(OpKernelConstruction* context)
      : EpilogueKernel<Device>(context, 1) {}

 private:
  absl::Status Run(OpKernelContext* context) override {
    const Tensor& image = context->input(0);
    TF_RETURN_IF_ERROR(CheckRank(image, "x", 4));
    TF_ASSIGN_OR_RETURN(const Window w,
                        ReadWindow(WindowAttrs(), image, image.dim_size(1), image.dim_size(2)));
    const auto fill = [&](const Operand& x, const Epilogue& epilogue, void* out) {
      return Device::AveragePool(context, w, x, false, epilogue, out);
    };
    return this->Finish(context, TensorShape({w.batch, w.channels}), fill);
  }
};

}  // namespace octet

#define OCTET_REGISTER_MODEL_KERNELS(device_type, device)                                   \
  REGISTER_KERNEL_BUILDER(Name("OctetQuantize").Device(device_type), CastKernel<device>);   \
  REGISTER_KERNEL_BUILDER(Name("OctetDequantize").Device(device_type), CastKernel<device>); \
  REGISTER_KERNEL_BUILDER(Name("OctetLookup").Device(device_type), LookupKernel<device>);   \
  REGISTER_KERNEL_BUILDER(Name("OctetMaxPool").Device(device_type), MaxPoolKernel<device>); \
  REGISTER_KERNEL_BUILDER(Name("OctetConv2D").Device(device_type), Conv2DKernel<device>);   \
  REGISTER_KERNEL_BUILDER(Name("OctetDepthwiseConv2D").Device(device_type),                 \
                          DepthwiseKernel<device>);                                         \
  REGISTER_KERNEL_BUILDER(Name("OctetMatMul").Device(device_type), MatMulKernel<device>);   \
  REGISTER_KERNEL_BUILDER(Name("OctetAdd").Device(device_type), AddKernel<device>);         \
  REGISTER_KERNEL_BUILDER(Name("OctetMul").Device(device_type), MulKernel<device>);         \
  REGISTER_KERNEL_BUILDER(Name("OctetAvgPool").Device(device_type), AvgPoolKernel<device>); \
  REGISTER_KERNEL_BUILDER(Name("OctetGlobalAvgPool").Device(device_type),                   \
                          GlobalAvgPoolKernel<device>)

#endif  // TF_OPS_KERNELS_MODEL_KERNELS_H_
