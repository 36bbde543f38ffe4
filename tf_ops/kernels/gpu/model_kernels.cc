// Runs the model ops on an NVIDIA GPU.
#include "tf_ops/kernels/model_kernels.h"

#include "tf_ops/kernels/gpu/stream.h"
#include "tf_ops/kernels/transformer_kernels.h"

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

// Lets the host read a per-channel input. Fetching one waits for the stream, so it is done once for
// each buffer: for a model's constants and variables, on the first call only.
class HostCopies {
 public:
  // Points `values` at the copy, which lasts while `keep` does.
  absl::Status Redirect(OpKernelContext* context, int64_t channels, PerChannel* values,
                        std::shared_ptr<const void>* keep) {
    const int64_t count = values->stride ? channels : 1;
    for (int i = 0; i < context->num_inputs() && count > 0; ++i) {
      const Tensor& tensor = context->input(i);
      if (tensor.data() != values->data || tensor.dtype() != tensorflow::DT_FLOAT ||
          tensor.NumElements() != count) {
        continue;
      }
      const auto fetch = [&] { return Download<float>(context, tensor); };
      TF_ASSIGN_OR_RETURN(const auto* copy, cache_.Get(tensor, {1, 1, 1, count}, fetch, keep));
      values->data = copy->data();
      return absl::OkStatus();
    }
    values->data = nullptr;  // there are no channels
    return absl::OkStatus();
  }

 private:
  FilterCache<std::vector<float>> cache_;
};

struct Gpu {
  struct Filter {
    Tensor memory;
    cuda::PackedFilter packed;
  };

  class ValueChecks {
   public:
    absl::Status Steps(OpKernelContext* context, PerChannel steps, int64_t channels) {
      std::shared_ptr<const void> keep;
      TF_RETURN_IF_ERROR(copies_[0].Redirect(context, channels, &steps, &keep));
      return CheckSteps(steps, channels);
    }

    absl::Status Finite(OpKernelContext* context, PerChannel values, const char* name,
                        int64_t channels) {
      std::shared_ptr<const void> keep;
      TF_RETURN_IF_ERROR(copies_[0].Redirect(context, channels, &values, &keep));
      return CheckFinite(values, name, channels);
    }

    absl::Status Finite(OpKernelContext* context, Epilogue e, int64_t channels) {
      PerChannel* const inputs[kInputs] = {&e.scale, &e.bias, &e.residual_scale,
                                           &e.activation_scale};
      std::shared_ptr<const void> keep[kInputs];
      for (int i = 0; i < kInputs; ++i) {
        TF_RETURN_IF_ERROR(copies_[i].Redirect(context, channels, inputs[i], &keep[i]));
      }
      return CheckFinite(e, channels);
    }

   private:
    static constexpr int kInputs = 4;
    HostCopies copies_[kInputs];
  };

  static absl::StatusOr<std::unique_ptr<Filter>> Pack(OpKernelContext* context,
                                                      const FilterShape& shape,
                                                      const Tensor& weights) {
    constexpr int64_t kTermsThatAlwaysFit = INT32_MAX / (255 * 128);
    if (weights.NumElements() / shape.outputs > kTermsThatAlwaysFit) {
      TF_ASSIGN_OR_RETURN(const auto host, Download<int8_t>(context, weights));
      TF_RETURN_IF_ERROR(CheckSums(Weights(shape, host->data())));
    }
    auto filter = std::make_unique<Filter>();
    TF_RETURN_IF_ERROR(context->allocate_temp(
        tensorflow::DT_UINT8, TensorShape({cuda::OctetCudaPackedBytes(shape)}), &filter->memory));
    filter->packed = {shape, filter->memory.data()};
    TF_RETURN_IF_ERROR(OnStream(context, cuda::OctetCudaPack,
                                static_cast<const int8_t*>(weights.data()), filter->packed));
    return filter;
  }

  static absl::Status Convolve(OpKernelContext* context, const Window& window, const Operand& x,
                               const Filter& filter, const Epilogue& epilogue, void* out) {
    return OnStream(context, cuda::OctetCudaConvolve, cuda::Method::kFastest, window, x,
                    filter.packed, epilogue, out);
  }

  static absl::Status DynamicMatMul(OpKernelContext* context, const FloatRows& x,
                                    const Filter& filter, const Epilogue& epilogue, void* out) {
    return OnStream(context, cuda::OctetCudaDynamicMatMul, cuda::Method::kFastest, x, filter.packed,
                    epilogue, out);
  }

  // The other ops take the same arguments on both sides.
  template <auto kFunction>
  static constexpr auto kForward = [](OpKernelContext* context, const auto&... arguments) {
    return OnStream(context, kFunction, arguments...);
  };
  static constexpr auto MaxPool = kForward<cuda::OctetCudaMaxPool>;
  static constexpr auto AveragePool = kForward<cuda::OctetCudaAveragePool>;
  static constexpr auto Add = kForward<cuda::OctetCudaAdd>;
  static constexpr auto Multiply = kForward<cuda::OctetCudaMultiply>;
  static constexpr auto Quantize = kForward<cuda::OctetCudaQuantize>;
  static constexpr auto Dequantize = kForward<cuda::OctetCudaDequantize>;
  static constexpr auto Lookup = kForward<cuda::OctetCudaLookup>;
  static constexpr auto Normalize = kForward<cuda::OctetCudaNormalize>;
  static constexpr auto Attend = kForward<cuda::OctetCudaAttend>;
};

OCTET_REGISTER_MODEL_KERNELS(tensorflow::DEVICE_GPU, Gpu);
OCTET_REGISTER_TRANSFORMER_KERNELS(tensorflow::DEVICE_GPU, Gpu);

}  // namespace
}  // namespace octet
