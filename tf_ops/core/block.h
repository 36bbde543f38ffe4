#ifndef TF_OPS_CORE_BLOCK_H_
#define TF_OPS_CORE_BLOCK_H_

#include "tf_ops/core/family.h"
#include "tf_ops/core/memory.h"

namespace octet {

// `operand` from element `at` on.
static inline Operand Advance(const Operand& operand, int64_t at) {
  if (!operand.data) return operand;
  return {static_cast<const uint8_t*>(operand.data) + at * SizeOf(operand.type), operand.type,
          operand.zero_point};
}

// The block that takes `source` to `pixels` output pixels from `pixel` on.
static inline Block BlockAt(const Destination& to, const Operand& source, int64_t source_stride,
                            int64_t pixel, int64_t pixels, int64_t channel, int64_t channels) {
  const int64_t at = pixel * to.channels + channel;
  return {source,
          source_stride,
          pixels,
          channel,
          channels,
          Advance(to.epilogue->residual, at).data,
          static_cast<uint8_t*>(to.out) + at * SizeOf(to.epilogue->type),
          to.channels};
}

}  // namespace octet

#endif  // TF_OPS_CORE_BLOCK_H_
