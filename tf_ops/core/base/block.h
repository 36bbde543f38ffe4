#ifndef TF_OPS_CORE_BASE_BLOCK_H_
#define TF_OPS_CORE_BASE_BLOCK_H_

#include "tf_ops/core/base/family.h"
#include "tf_ops/core/base/memory.h"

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
  return {.source = source,
          .source_stride = source_stride,
          .rows = pixels,
          .channel = channel,
          .channels = channels,
          .residual = Advance({to.residual, to.epilogue->residual.type}, at).data,
          .out = static_cast<uint8_t*>(to.out) + at * SizeOf(to.epilogue->type),
          .stride = to.channels};
}

static inline void PrefetchToWrite(const uint8_t* line) {
#if defined(__x86_64__)
  asm volatile("prefetchw %0" : : "m"(*line));  // which older CPUs ignore
#else
  __builtin_prefetch(line, 1);
#endif
}

// Asks for the lines that the epilogue will write and read, while the sums are still being made.
static inline void Prefetch(const Epilogue& e, const Block& b) {
  const auto each_line = [&](const void* data, int64_t size, auto fetch) {
    const auto* row = static_cast<const uint8_t*>(data);
    for (int64_t r = 0; r < b.rows; ++r, row += b.stride * size) {
      for (int64_t at = 0; at < b.channels * size; at += kCacheLine) fetch(row + at);
    }
  };
  each_line(b.out, SizeOf(e.type), PrefetchToWrite);
  if (!b.residual) return;
  each_line(b.residual, SizeOf(e.residual.type),
            [](const uint8_t* line) { __builtin_prefetch(line); });
}

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_BLOCK_H_
