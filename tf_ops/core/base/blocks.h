// 4-bit weights. A matrix is stored as [outputs][blocks][kBlockBytes], and each block stands for
// kBlockInputs int8 weights of one output. So it gives the bits of the int8 matrix that it spells.
//
// Byte i of a block holds the codes of inputs i and i + 16, the first in its low half. A multiplier
// and an offset follow. A weight is code * multiplier + offset.
#ifndef TF_OPS_CORE_BASE_BLOCKS_H_
#define TF_OPS_CORE_BASE_BLOCKS_H_

#include "tf_ops/core/base/activations.h"
#include "tf_ops/core/base/memory.h"

namespace octet {

constexpr int kBlockInputs = 32, kCodeBytes = kBlockInputs / 2;
constexpr int kMultiplierAt = kCodeBytes, kOffsetAt = kCodeBytes + 1, kBlockBytes = kCodeBytes + 2;

static constexpr int64_t StoredBytes(const FilterShape& s) {
  return s.outputs * (s.bits == 4 ? DivideUp(s.inputs, kBlockInputs) * kBlockBytes
                                  : s.height * s.width * s.inputs);
}

// Whether each of the 16 codes stands for an int8.
static constexpr bool IsValidBlock(const int8_t* block) {
  return block[kMultiplierAt] >= 0 && 15 * block[kMultiplierAt] + block[kOffsetAt] <= INT8_MAX;
}

// Weight k of the output whose blocks start at `blocks`.
OCTET_INLINE int BlockWeight(const int8_t* blocks, int64_t k) {
  const int8_t* const block = blocks + k / kBlockInputs * kBlockBytes;
  const uint8_t pair = block[k % kCodeBytes];
  const int code = k % kBlockInputs < kCodeBytes ? pair & 15 : pair >> 4;
  return code * block[kMultiplierAt] + block[kOffsetAt];
}

// Of a matrix that is stored in either way.
OCTET_INLINE int MatrixWeight(const FilterShape& s, const int8_t* data, int64_t k, int64_t n) {
  const int64_t blocks = (s.inputs + kBlockInputs - 1) / kBlockInputs;
  return s.bits == 4 ? BlockWeight(data + n * blocks * kBlockBytes, k) : data[k * s.outputs + n];
}

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_BLOCKS_H_
