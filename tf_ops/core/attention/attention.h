// Attention on the CPU.
#ifndef TF_OPS_CORE_ATTENTION_ATTENTION_H_
#define TF_OPS_CORE_ATTENTION_ATTENTION_H_

#include "tf_ops/core/base/layer.h"

namespace octet {

// Throws std::bad_alloc.
std::unique_ptr<Layer> Prepare(const AttentionOp& op, const Target& target);

}  // namespace octet

#endif  // TF_OPS_CORE_ATTENTION_ATTENTION_H_
