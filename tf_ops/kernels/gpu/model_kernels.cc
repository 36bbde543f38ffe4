// Runs the model ops on an NVIDIA GPU.
#include "tensorflow/core/framework/op_requires.h"
#include "tf_ops/kernels/filter_cache.h"
#include "tf_ops/kernels/gpu/stream.h"
#include "tf_ops/kernels/model_inputs.h"
#include "tf_ops/kernels/readers.h"

namespace octet {
namespace {

template <class T>
absl::StatusOr<std::unique_ptr<std::vector<T>>> Download(OpKernelContext* context,
                                                         const Tensor& tensor) {
  auto host = std::make_unique<std::vector<T>>(tensor.NumElements());
  TF_RETURN_IF_ERROR(OnStream(context, cuda::OctetCudaDownload, tensor.data(),
                              host->size() * sizeof(T), host->data()));
  return host;
}

struct GpuFilter {
  Tensor memory;
  cuda::PackedFilter packed;
};

absl::StatusOr<std::unique_ptr<GpuFilter>> Pack(OpKernelContext* context, const FilterShape& shape,
                                                const Tensor& weights) {
  constexpr int64_t kTermsThatAlwaysFit = INT32_MAX / (255 * 128);
  if (Depth(shape) > kTermsThatAlwaysFit || shape.bits == 4) {
    TF_ASSIGN_OR_RETURN(const auto host, Download<int8_t>(context, weights));
    TF_RETURN_IF_ERROR(CheckValues(Weights(shape, host->data())));
  }
  auto filter = std::make_unique<GpuFilter>();
  TF_RETURN_IF_ERROR(context->allocate_temp(
      tensorflow::DT_UINT8, TensorShape({cuda::OctetCudaPackedBytes(shape)}), &filter->memory));
  filter->packed = {shape, filter->memory.data()};
  TF_RETURN_IF_ERROR(OnStream(context, cuda::OctetCudaPack,
                              static_cast<const int8_t*>(weights.data()), filter->packed));
  return filter;
}

class GpuModelKernel : public Kernel {
 public:
  explicit GpuModelKernel(OpKernelConstruction* context)
      : Kernel(context), host_copies_(num_inputs()) {
    OP_REQUIRES_VALUE(reader_, context, Reader::Create(context->def()));
  }

 private:
  absl::Status Run(OpKernelContext* context) override {
    std::vector<NodeInput> inputs;
    for (int i = 0; i < num_inputs(); ++i) {
      inputs.push_back({context->input(i).shape(), context->input(i).data()});
    }
    TF_ASSIGN_OR_RETURN(const Work work, reader_->Read(inputs));
    for (const ValueCheck& check : work.checks) TF_RETURN_IF_ERROR(Check(context, check));
    Tensor* output;
    TF_RETURN_IF_ERROR(context->allocate_output(0, work.shape, &output));
    if (output->NumElements() == 0) return absl::OkStatus();
    Operands operands;
    operands.out = output->data();
    for (size_t i = 0; i < reader_->operands().size(); ++i) {
      const int input = reader_->operands()[i];
      if (input != Reader::kAbsent) operands.in[i] = inputs[input].data;
    }
    return Launch(context, work.operation, operands);
  }

  // Fetching a parameter waits for the stream, so it is done once for each buffer: for a model's
  // constants and variables, on the first call only.
  absl::Status Check(OpKernelContext* context, const ValueCheck& check) {
    const Tensor& tensor = context->input(check.input);
    const int64_t count = tensor.NumElements();
    if (count == 0) return absl::OkStatus();
    const auto fetch = [&] { return Download<float>(context, tensor); };
    TF_ASSIGN_OR_RETURN(const auto copy,
                        host_copies_[check.input].Get(tensor, {1, 1, 1, count}, fetch));
    return check.Run(copy->packed->data(), count);
  }

  auto FilterOf(OpKernelContext* context, const FilterShape& shape) {
    const Tensor& weights = context->input(Reader::kWeights);
    return filters_.Get(weights, shape, [&] { return Pack(context, shape, weights); });
  }

  absl::Status Recur(OpKernelContext* context, const RecurrentOp& op, const Operands& o) {
    TF_ASSIGN_OR_RETURN(const auto entry, FilterOf(context, op.recurrence.shape()));
    return OnStream(context, cuda::OctetCudaRecur, cuda::Method::kFastest, op.recurrence,
                    op.Inputs(o), entry->packed->packed, static_cast<float*>(o.out));
  }

  absl::Status Convolve(OpKernelContext* context, const ConvOp& op, const Operands& o) {
    TF_ASSIGN_OR_RETURN(const auto entry, FilterOf(context, op.shape));
    const cuda::PackedFilter& filter = entry->packed->packed;
    if (op.dynamic) {
      return OnStream(context, cuda::OctetCudaDynamicMatMul, cuda::Method::kFastest, op.Rows(o),
                      filter, op.EpilogueOf(o), o.out);
    }
    return OnStream(context, cuda::OctetCudaConvolve, cuda::Method::kFastest, op.window, op.X(o),
                    filter, op.EpilogueOf(o), o.out);
  }

  absl::Status Launch(OpKernelContext* context, const Operation& operation, const Operands& o) {
    const auto* const codes = o.get<uint8_t>(kX);
    const auto* const floats = o.get<float>(kX);
    auto* const out_codes = static_cast<uint8_t*>(o.out);
    auto* const out_floats = static_cast<float*>(o.out);
    const Overloaded launch_rows{
        [&](const LookupOp& op) {
          return OnStream(context, cuda::OctetCudaLookup, op.rows, codes, op.table, out_codes);
        },
        [&](const Normalization& op) {
          return OnStream(context, cuda::OctetCudaNormalize, op, floats, out_floats);
        },
        [&](const Rotation& op) {
          return OnStream(context, cuda::OctetCudaRotate, op, floats, o.get<float>(kCosines),
                          o.get<float>(kSines), out_floats);
        },
        [&](const FloatProductOp& op) {
          return OnStream(context, cuda::OctetCudaMultiplyFloats, op.rows, floats, o.get<float>(kY),
                          out_floats);
        }};
    const Overloaded launch{
        [&](const ConvOp& op) { return Convolve(context, op, o); },
        [&](const MaxPoolOp& op) {
          return OnStream(context, cuda::OctetCudaMaxPool, op.window, codes, op.padding_code,
                          out_codes);
        },
        [&](const AveragePoolOp& op) {
          return OnStream(context, cuda::OctetCudaAveragePool, op.window, op.X(o), op.count_padding,
                          op.EpilogueOf(o), o.out);
        },
        [&](const GroupNormOp& op) {
          return OnStream(context, cuda::OctetCudaNormalizeGroups, op.norm, op.X(o),
                          op.EpilogueOf(o), o.out);
        },
        [&](const ResizeOp& op) {
          return OnStream(context, cuda::OctetCudaResizeBilinear, op.resize, op.X(o),
                          op.EpilogueOf(o), o.out);
        },
        [&](const AddOp& op) {
          return OnStream(context, cuda::OctetCudaAdd, op.shape, op.X(o), op.EpilogueOf(o), o.out);
        },
        [&](const MultiplyOp& op) {
          return OnStream(context, cuda::OctetCudaMultiply, op.shape, op.X(o), op.Y(o),
                          op.EpilogueOf(o), o.out);
        },
        [&](const QuantizeOp& op) {
          return OnStream(context, cuda::OctetCudaQuantize, op.count, op.channels, floats, op.step,
                          op.zero_point, out_codes);
        },
        [&](const DequantizeOp& op) {
          return OnStream(context, cuda::OctetCudaDequantize, op.count, op.channels,
                          Operand{codes, Type::kUint8, op.zero_point}, op.step, out_floats);
        },
        [&](const RowOp& any) { return std::visit(launch_rows, any); },
        [&](const AttentionOp& op) {
          if (!op.Fits(o)) return Invalid(reader_->refusal());
          return OnStream(context, cuda::OctetCudaAttend, op.Of(o), out_floats);
        },
        [&](const RecurrentOp& op) { return Recur(context, op, o); },
        [](const ConcatOp&) { return absl::InternalError("no model op concatenates"); },
        [](const TransposeOp&) { return absl::InternalError("no model op transposes"); }};
    return std::visit(launch, operation);
  }

  std::unique_ptr<Reader> reader_;
  std::vector<FilterCache<std::vector<float>>> host_copies_;  // by input
  FilterCache<GpuFilter> filters_;
};

[[maybe_unused]] const bool registered = RegisterModelKernels(
    tensorflow::DEVICE_GPU, [](OpKernelConstruction* context) -> tensorflow::OpKernel* {
      return new GpuModelKernel(context);
    });

}  // namespace
}  // namespace octet
