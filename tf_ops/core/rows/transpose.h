// Puts the axes of a tensor of codes into another order.
#ifndef TF_OPS_CORE_ROWS_TRANSPOSE_H_
#define TF_OPS_CORE_ROWS_TRANSPOSE_H_

#include "tf_ops/core/base/layer.h"

namespace octet {

std::unique_ptr<Layer> Prepare(const TransposeOp& op, const Target& target);

}  // namespace octet

#endif  // TF_OPS_CORE_ROWS_TRANSPOSE_H_
