// Turns the model ops' tensors and attributes into the core's structs, refusing bad ones. Eager
// calls and unknown shapes skip the shape functions, so nothing here relies on them.
#ifndef TF_OPS_KERNELS_MODEL_INPUTS_H_
#define TF_OPS_KERNELS_MODEL_INPUTS_H_

#include "tf_ops/core/weights.h"
#include "tf_ops/kernels/kernel_util.h"

namespace octet {

absl::Status ReadCode(OpKernelConstruction* context, const char* name, int* code);

Operand OperandOf(const Tensor& tensor, int zero_point);

// The last axis. A scalar has one channel.
int64_t Channels(const TensorShape& shape);

absl::Status CheckRank(const Tensor& tensor, const char* name, int rank);

absl::StatusOr<PerChannel> ReadPerChannel(const Tensor& tensor, const char* name, int64_t channels);

// These read the values, which must be in host memory.
absl::Status CheckFinite(PerChannel values, const char* name, int64_t channels);
absl::Status CheckFinite(const Epilogue& epilogue, int64_t channels);
absl::Status CheckSteps(PerChannel steps, int64_t channels);
absl::Status CheckSums(const Weights& weights);

// For a rank-4 `x`.
absl::StatusOr<Window> ReadWindow(const WindowAttrs& attrs, const Tensor& x, int64_t height,
                                  int64_t width);
absl::StatusOr<TensorShape> ImageShape(const Window& window, int64_t channels);

absl::StatusOr<FilterShape> ReadFilterShape(const Tensor& filter, int64_t channels, bool depthwise);
absl::StatusOr<FilterShape> ReadMatrixShape(const Tensor& x, const Tensor& weights,
                                            TensorShape* output);

absl::StatusOr<Broadcast> ReadBroadcast(const TensorShape& x, const TensorShape& y,
                                        TensorShape* output);

// The epilogue's attributes, and its inputs, which follow `leading` others.
class EpilogueInputs {
 public:
  absl::Status Init(OpKernelConstruction* context, int leading);

  int input_zero_point() const { return input_zero_point_; }

  // Null if the op has none.
  const Tensor* residual(OpKernelContext* context) const;

  absl::Status CheckResidualShape(OpKernelContext* context, const TensorShape& output) const;

  absl::StatusOr<Epilogue> Read(OpKernelContext* context, int64_t channels) const;

 private:
  Epilogue attrs_;
  int leading_ = 0, residuals_ = 0, input_zero_point_ = 0;
};

// OctetAttention's attributes and inputs.
class AttentionInputs {
 public:
  absl::Status Init(OpKernelConstruction* context);

  absl::StatusOr<Attention> Read(OpKernelContext* context, TensorShape* output) const;

 private:
  Attention attrs_;
  std::vector<int64_t> starts_;
};

}  // namespace octet

#endif  // TF_OPS_KERNELS_MODEL_INPUTS_H_
