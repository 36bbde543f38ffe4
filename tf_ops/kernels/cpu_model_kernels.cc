// Runs the model ops on the CPU core.
#include "tf_ops/core/attention.h"
#include "tf_ops/core/conv.h"
#include "tf_ops/core/elementwise.h"
#include "tf_ops/core/pooling.h"
#include "tf_ops/kernels/model_kernels.h"
#include "tf_ops/kernels/transformer_kernels.h"

namespace octet {
namespace {

struct Cpu {
  using Filter = octet::Filter;

  // Each kernel has one, to refuse bad values in its per-channel inputs.
  struct ValueChecks {
    static absl::Status Steps(OpKernelContext*, PerChannel steps, int64_t channels) {
      return CheckSteps(steps, channels);
    }
    static absl::Status Finite(OpKernelContext*, PerChannel values, const char* name,
                               int64_t channels) {
      return CheckFinite(values, name, channels);
    }
    static absl::Status Finite(OpKernelContext*, const Epilogue& epilogue, int64_t channels) {
      return CheckFinite(epilogue, channels);
    }
  };

  static absl::StatusOr<std::unique_ptr<Filter>> Pack(OpKernelContext*, const FilterShape& shape,
                                                      const Tensor& weights) {
    auto filter =
        std::make_unique<Filter>(ActiveFamily(), shape, static_cast<const int8_t*>(weights.data()));
    TF_RETURN_IF_ERROR(CheckSums(filter->weights()));
    return filter;
  }

  static absl::Status Convolve(OpKernelContext* context, const Window& window, const Operand& x,
                               const Filter& filter, const Epilogue& epilogue, void* out) {
    octet::Convolve(TfPool(context), window, x, filter, epilogue, out);
    return absl::OkStatus();
  }

  static absl::Status MaxPool(OpKernelContext* context, const Window& window, const uint8_t* x,
                              uint8_t padding_code, uint8_t* out) {
    octet::MaxPool(ActiveFamily(), TfPool(context), window, x, padding_code, out);
    return absl::OkStatus();
  }

  static absl::Status AveragePool(OpKernelContext* context, const Window& window, const Operand& x,
                                  bool count_padding, const Epilogue& epilogue, void* out) {
    octet::AveragePool(ActiveFamily(), TfPool(context), window, x, count_padding, epilogue, out);
    return absl::OkStatus();
  }

  static absl::Status Add(OpKernelContext* context, const Broadcast& shape, const Operand& x,
                          const Epilogue& epilogue, void* out) {
    octet::Add(ActiveFamily(), TfPool(context), shape, x, epilogue, out);
    return absl::OkStatus();
  }

  static absl::Status Multiply(OpKernelContext* context, const Broadcast& shape, const Operand& x,
                               const Operand& y, const Epilogue& epilogue, void* out) {
    octet::Multiply(ActiveFamily(), TfPool(context), shape, x, y, epilogue, out);
    return absl::OkStatus();
  }

  static absl::Status Quantize(OpKernelContext* context, int64_t count, int64_t channels,
                               const float* x, PerChannel step, int zero_point, uint8_t* out) {
    const bool valid =
        octet::Quantize(ActiveFamily(), TfPool(context), count, channels, x, step, zero_point, out);
    return valid ? absl::OkStatus() : Invalid("x holds NaN, which has no int8 form");
  }

  static absl::Status Dequantize(OpKernelContext* context, int64_t count, int64_t channels,
                                 const Operand& x, PerChannel step, float* out) {
    octet::Dequantize(ActiveFamily(), TfPool(context), count, channels, x, step, out);
    return absl::OkStatus();
  }

  static absl::Status Lookup(OpKernelContext* context, int64_t count, const uint8_t* x,
                             const uint8_t* table, uint8_t* out) {
    octet::Lookup(ActiveFamily(), TfPool(context), count, x, table, out);
    return absl::OkStatus();
  }

  static absl::Status DynamicMatMul(OpKernelContext* context, const FloatRows& x,
                                    const Filter& filter, const Epilogue& epilogue, void* out) {
    const bool finite = octet::DynamicMatMul(TfPool(context), x, filter, epilogue, out);
    if (finite || epilogue.type == Type::kFloat) return absl::OkStatus();
    return Invalid(
        "x * input_scale + input_bias has a row with NaN or an infinite range, "
        "which has no int8 form");
  }

  static absl::Status Normalize(OpKernelContext* context, const Normalization& norm, const float* x,
                                float* out) {
    octet::Normalize(ActiveFamily(), TfPool(context), norm, x, out);
    return absl::OkStatus();
  }

  static absl::Status Attend(OpKernelContext* context, const Attention& attention, float* out) {
    octet::Attend(ActiveFamily(), TfPool(context), attention, out);
    return absl::OkStatus();
  }
};

OCTET_REGISTER_MODEL_KERNELS(tensorflow::DEVICE_CPU, Cpu);
OCTET_REGISTER_TRANSFORMER_KERNELS(tensorflow::DEVICE_CPU, Cpu);

}  // namespace
}  // namespace octet
