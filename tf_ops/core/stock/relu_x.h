// The arithmetic of QuantizedReluX. Its docstring in ops/stock.py defines it.
#ifndef TF_OPS_CORE_STOCK_RELU_X_H_
#define TF_OPS_CORE_STOCK_RELU_X_H_

#include <cstdint>

#include "tf_ops/core/stock/affine.h"

namespace octet {

// A code c is first clamped to [low, high]. If the types differ it then becomes
// LowestCode(out_type) + round_half_even(clamp(c * ratio + offset, 0, CodeSpan(out_type))),
// computed in double with no fused multiply-add.
struct ReluXPlan {
  CodeType in_type, out_type;
  int64_t low, high;
  double ratio, offset;
  Range range;  // of the output; invalid if widening it overflowed
};

// Requires max_value >= 0.
ReluXPlan PlanReluX(const Affine& input, float max_value, CodeType out_type);

// Writes elements [begin, end) of `y`.
void ReluX(const ReluXPlan& plan, const void* x, void* y, int64_t begin, int64_t end);

}  // namespace octet

#endif  // TF_OPS_CORE_STOCK_RELU_X_H_
