// Turns the model ops' tensors into the core's structs, refusing bad ones. Eager calls and unknown
// shapes skip the shape functions, so nothing here relies on them.
#ifndef TF_OPS_KERNELS_MODEL_INPUTS_H_
#define TF_OPS_KERNELS_MODEL_INPUTS_H_

#include "tf_ops/core/conv/weights.h"
#include "tf_ops/kernels/kernel_util.h"

namespace octet {

// The last axis. A scalar has one channel.
int64_t Channels(const TensorShape& shape);

absl::Status CheckRank(const TensorShape& shape, const char* name, int rank);

absl::Status CheckValues(const Weights& weights);

// For a rank-4 `x`.
absl::StatusOr<Window> ReadWindow(const WindowAttrs& attrs, const TensorShape& x, int64_t height,
                                  int64_t width);
absl::StatusOr<TensorShape> ImageShape(const Window& window, int64_t channels);

absl::StatusOr<FilterShape> ReadFilterShape(const TensorShape& filter, int64_t channels,
                                            bool depthwise);
absl::StatusOr<FilterShape> ReadMatrixShape(const TensorShape& x, const TensorShape& weights,
                                            TensorShape* output);

// The same for 4-bit weights.
absl::StatusOr<FilterShape> ReadBlocksShape(const TensorShape& x, const TensorShape& weights,
                                            TensorShape* output);

absl::StatusOr<Broadcast> ReadBroadcast(const TensorShape& x, const TensorShape& y,
                                        TensorShape* output);

}  // namespace octet

#endif  // TF_OPS_KERNELS_MODEL_INPUTS_H_
