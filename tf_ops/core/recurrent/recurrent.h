// LSTM and GRU layers on the CPU.
#ifndef TF_OPS_CORE_RECURRENT_RECURRENT_H_
#define TF_OPS_CORE_RECURRENT_RECURRENT_H_

#include "tf_ops/core/base/layer.h"

namespace octet {

// The target's family is that of the filter. Throws std::bad_alloc.
std::unique_ptr<Layer> Prepare(const RecurrentOp& op, const Target& target);

// As Observe in conv/methods.h. The product's inputs are the states in a finished output.
bool Observe(const RecurrentOp& op, const float* out);

}  // namespace octet

#endif  // TF_OPS_CORE_RECURRENT_RECURRENT_H_
