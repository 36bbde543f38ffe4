// The product with 4-bit weights, which stay 4 bits in memory.
//
// For each block of inputs, a panel holds four rows of codes, [channel][4 bytes] each, then every
// channel's multiplier, and then every channel's offset. The bytes are those of the stored block. A
// family that multiplies int16 has each four in the order 0, 2, 1, 3, so that a mask or a shift
// leaves neighbouring inputs in the two halves of a lane.
#ifndef TF_OPS_CORE_CONV_BLOCKS_H_
#define TF_OPS_CORE_CONV_BLOCKS_H_

#include "tf_ops/core/base/blocks.h"
#include "tf_ops/core/conv/method.h"

namespace octet {

// Up to this many rows are multiplied with the codes themselves. For more, a panel is expanded.
constexpr int64_t kFewRows = 3;

// Each of those few rows is followed by this, once for each block.
struct StagedBlock {
  uint8_t inputs[kBlockInputs];  // in the order of the codes
  int32_t sum;
};

extern const ConvMethod kBlocks;

}  // namespace octet

#endif  // TF_OPS_CORE_CONV_BLOCKS_H_
