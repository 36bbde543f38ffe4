#ifndef TF_OPS_KERNELS_OUTPUTS_H_
#define TF_OPS_KERNELS_OUTPUTS_H_

#include "tf_ops/kernels/kernel_util.h"

namespace octet {

// Allocates output 0 and gives its data. A large one on the CPU reuses the memory of an earlier
// one: malloc would return that to the system after each call, and faulting it in again is slow.
absl::StatusOr<void*> AllocateOutput(OpKernelContext* context, const TensorShape& shape);

}  // namespace octet

#endif  // TF_OPS_KERNELS_OUTPUTS_H_
