#ifndef TF_OPS_KERNELS_OUTPUTS_H_
#define TF_OPS_KERNELS_OUTPUTS_H_

#include "tf_ops/kernels/kernel_util.h"

namespace octet {

// Allocates an output on the CPU and gives its data. A large one is a RecycledBlock.
absl::StatusOr<void*> AllocateOutput(OpKernelContext* context, int index, const TensorShape& shape);

}  // namespace octet

#endif  // TF_OPS_KERNELS_OUTPUTS_H_
