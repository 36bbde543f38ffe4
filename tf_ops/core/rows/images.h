// Group normalization and resizing on the CPU. Preparing may throw std::bad_alloc.
#ifndef TF_OPS_CORE_ROWS_IMAGES_H_
#define TF_OPS_CORE_ROWS_IMAGES_H_

#include "tf_ops/core/base/layer.h"

namespace octet {

std::unique_ptr<Layer> Prepare(const GroupNormOp& op, const Target& target);
std::unique_ptr<Layer> Prepare(const ResizeOp& op, const Target& target);

}  // namespace octet

#endif  // TF_OPS_CORE_ROWS_IMAGES_H_
