// Attention on the CPU.
#ifndef TF_OPS_CORE_ATTENTION_H_
#define TF_OPS_CORE_ATTENTION_H_

#include "tf_ops/core/family.h"
#include "tf_ops/core/workers.h"

namespace octet {

// A bias's stride for keys is 0 or 1. Throws std::bad_alloc.
void Attend(const Family& family, const Pool& pool, const Attention& attention, float* out);

}  // namespace octet

#endif  // TF_OPS_CORE_ATTENTION_H_
